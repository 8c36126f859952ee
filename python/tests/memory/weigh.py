"""Weighs a training script under the real Trainer, at full size and with no GPU.

    python weigh.py < cases.jsonl

Each case has a Hugging Face `config`, `seq_len`, `gpus`, the workers' `plan` and, for LoRA, its rank as `lora`.
`with_check` says whether to weigh the check that the loss splits, which nearly doubles the time. For each
case, a line of JSON gives the most bytes that tensors take on each stage's device, in each phase. That leaves out the
allocator's cache, kernels' workspaces, and NCCL's buffers.
"""

import json
import os
import pickle
import sys
import tempfile
from contextlib import ExitStack, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

sys.path.append(str(Path(__file__).parents[1]))

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from forked import in_gang, set_plan
from hollow import Scale
from peers import Peers
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers import AutoConfig, AutoModelForCausalLM

import motley
from motley._engines.parallel.ddp import DDP


def build(case):
    config = AutoConfig.for_model(**case["config"])
    with torch.device("meta"):
        if not case.get("lora"):
            return AutoModelForCausalLM.from_config(config, dtype=torch.float32)
        from peft import LoraConfig, get_peft_model

        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        return get_peft_model(model, LoraConfig(r=case["lora"], target_modules="all-linear"))


def train(case, folder):
    """Yield the name of each phase as it ends."""
    model, plan, resumes = build(case), case["plan"], (folder / "checkpoints").exists()
    optimizer = torch.optim.AdamW(one for one in model.parameters() if one.requires_grad)
    tokens = torch.arange(case["seq_len"]) % 1000
    data = [{"input_ids": tokens, "labels": tokens}] * plan["batch"]
    options = {"max_grad_norm": 1, "checkpoints": folder / "checkpoints"}
    trainer = motley.Trainer(model, optimizer, data, lambda model, batch: model(**batch).loss, steps=10, **options)
    yield "load" if resumes else "set_up"
    if resumes:
        return
    # Adam has its state from the second step on, and DDP its final buckets from the third.
    is_ddp = not plan.get("zero") and all(plan.get(degree, 1) == 1 for degree in ("tp", "cp", "ep", "pp"))
    for step, _ in trainer:
        optimizer.step()
        if step == (3 if is_ddp else 2):
            break
    yield "step"
    trainer.save()
    yield "save"


def as_on_gpus(case, folder):
    """Return the patches that make the CPU choose as a GPU would, and keep hollow tensors off the disk."""
    keys, new_group = folder / f"keys-{dist.get_rank()}", dist.new_group

    def save(state, **_):
        keys.write_bytes(pickle.dumps([f"{part}.{key}" for part in state for key in state[part]]))

    def read_metadata(_):
        saved = [key for path in folder.glob("keys-*") for key in pickle.loads(path.read_bytes())]
        return SimpleNamespace(state_dict_metadata=dict.fromkeys(saved))

    return [
        mock.patch.multiple(dcp, save=save, load=lambda *_, **__: None),
        mock.patch.object(dcp.FileSystemReader, "read_metadata", read_metadata),
        mock.patch.object(
            dist, "new_group", lambda *ranks, **options: new_group(*ranks, **options | {"backend": None})
        ),
        # The check that the loss splits has only made-up values to compare.
        mock.patch("motley._losses.check._differs", return_value=False),
        nullcontext() if case["with_check"] else mock.patch("motley._stepper.Stepper.check"),
        # Workers that are not there fill in no rows of their own in a sum.
        mock.patch("motley._engines.parallel.fsdp.Sharding.route", return_value=""),
        mock.patch.object(DDP, "send", autospec=True, side_effect=DDP.send),
        mock.patch.object(DDP, "receive", lambda ddp: [[one] * case["gpus"] for one in ddp.send.call_args.args[1]]),
        mock.patch("torch.optim.optimizer._get_foreach_kernels_supported_devices", lambda: ["cpu"]),
    ]


def work(case, folder):
    stage, stages = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    width, peaks = case["gpus"] // stages, {}
    set_plan(case["plan"] | {"device": "cpu"})
    os.environ.update(RANK=str(stage * width), WORLD_SIZE=str(case["gpus"]))
    dist.init_process_group("fake", store=FakeStore(), rank=stage * width, world_size=case["gpus"])
    scale = Scale(Peers(dist.FileStore(str(folder / f"messages-{case['start']}")), width).communicate)
    if case["plan"].get("offload"):  # what an offloaded step makes is on the host
        register_optimizer_step_pre_hook(lambda *_: setattr(scale, "on_device", False))
        register_optimizer_step_post_hook(lambda *_: setattr(scale, "on_device", True))
    with ExitStack() as stack:
        for context in (*as_on_gpus(case, folder), scale.weighing()):
            stack.enter_context(context)
        for phase in train(case, folder):
            peaks[phase] = scale.take_peak()
    dist.destroy_process_group()
    return peaks


def weigh(case):
    with tempfile.TemporaryDirectory() as folder:
        fresh, resumed = (in_gang(case["plan"].get("pp", 1), work, case | {"start": at}, Path(folder)) for at in (1, 2))
    return [first | second for first, second in zip(fresh, resumed, strict=True)]


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(weigh(json.loads(line))), flush=True)
