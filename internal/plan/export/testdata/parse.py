"""Hands launch settings to each framework's own parser, and prints what it made of them.

Each folder has one framework's files, and `argv`: the command that its launch.sh ran, an argument a line.
There is no GPU here, so this shows that the settings are accepted and mean the plan, not that they train.
"""

import contextlib
import dataclasses
import importlib.util
import json
import os
import sys
import types
from pathlib import Path
from typing import Any
from unittest import mock

Reading = dict[str, Any]


def torchrun(argv: list[str]) -> Any:
    from torch.distributed.run import get_args_parser

    return get_args_parser().parse_args(argv)


def megatron(folder: Path, argv: list[str], gpus: int) -> Reading:
    from megatron.training import arguments

    given = [*torchrun(argv).training_script_args, "--vocab-size", "32000", "--tokenizer-type", "NullTokenizer"]
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    with (
        mock.patch.object(sys, "argv", ["", *given]),
        mock.patch.object(arguments, "get_device_arch_version", return_value=9),
        mock.patch("torch.cuda.get_device_capability", return_value=(9, 0)),
    ):
        args = arguments.parse_args()
        arguments.validate_args(args)
    if args.pipeline_model_parallel_layout:
        from megatron.core.transformer.pipeline_parallel_layer_layout import PipelineParallelLayerLayout

        layout = PipelineParallelLayerLayout.from_str(
            args.pipeline_model_parallel_layout, args.pipeline_model_parallel_size
        )
        layout.validate_layer_layout(args.num_layers, None)
    return {
        "dp": args.data_parallel_size,
        "tp": args.tensor_model_parallel_size,
        "pp": args.pipeline_model_parallel_size,
        "chunks": args.virtual_pipeline_model_parallel_size or 1,
        "zero": int(args.use_distributed_optimizer),
        "batch": args.global_batch_size,
    }


def deepspeed(folder: Path, argv: list[str], gpus: int) -> Reading:
    from deepspeed.runtime import config

    path = torchrun(argv).training_script_args[-1]
    with mock.patch.object(config.dist, "get_rank", int), mock.patch.object(config.dist, "get_world_size") as size:
        size.return_value = gpus
        parsed = config.DeepSpeedConfig(path)
    return {"dp": parsed.world_size, "zero": int(parsed.zero_config.stage), "batch": parsed.train_batch_size}


def accelerate(folder: Path, argv: list[str], gpus: int) -> Reading:
    from accelerate.commands.launch import _validate_launch_command, launch_command_parser

    args, _, _ = _validate_launch_command(launch_command_parser().parse_args(argv[1:]))
    sharded = args.use_fsdp and (3 if str(args.fsdp_reshard_after_forward).lower() == "true" else 2)
    return {"dp": args.num_processes, "zero": int(sharded)}


def torchtitan(folder: Path, argv: list[str], gpus: int) -> Reading:
    """Its trainer needs a newer PyTorch to import, so a small recipe holds its real configuration classes."""
    from torchtitan.config import TrainingConfig
    from torchtitan.config.loader import ConfigLoader
    from torchtitan.config.parallelism import ParallelismConfig

    @dataclasses.dataclass
    class Recipe:
        parallelism: ParallelismConfig
        training: TrainingConfig
        activation_remat: Any = None

    args = ConfigLoader._parser().parse_args(torchrun(argv).training_script_args)
    base: Any = types.ModuleType("base")
    base.recipe = lambda seq_len: Recipe(ParallelismConfig(), TrainingConfig(max_context_length=seq_len))
    sys.modules["base"], os.environ["RECIPE"] = base, "base:recipe"
    spec: Any = importlib.util.spec_from_file_location(args.module, folder / f"{args.module}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    config = getattr(module, args.config)()
    p = config.parallelism
    return {
        "dp": p.data_parallel_replicate_degree * p.data_parallel_shard_degree,
        "tp": p.tensor_parallel_degree,
        "pp": p.pipeline_parallel_degree,
        "chunks": len(p.pipeline_parallel_module_fqns_per_model_part or [[]]) // p.pipeline_parallel_degree,
        "zero": 3 if p.data_parallel_shard_degree > 1 else 0,
        "batch": config.training.num_tokens_per_train_step // config.training.max_context_length,
    }


def main(framework: str, folders: list[str]) -> None:
    if framework in ("megatron", "torchtitan"):
        sys.path.append(str(Path(sys.prefix) / "frameworks"))
    read = {f.__name__: f for f in (megatron, deepspeed, accelerate, torchtitan)}[framework]
    with contextlib.redirect_stdout(sys.stderr):
        readings = []
        for folder in map(Path, folders):
            gpus = int((folder / "gpus").read_text())
            if framework == "megatron":
                os.environ["WORLD_SIZE"] = str(gpus)
            print("reading", (folder / "launch.sh").read_text())
            readings.append(read(folder, (folder / "argv").read_text().splitlines(), gpus))
    print(json.dumps(readings))


main(sys.argv[1], sys.argv[2:])
