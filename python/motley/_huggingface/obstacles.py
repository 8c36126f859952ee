"""Why a transformers.Trainer cannot run a plan. What is offered and what is refused both come from here."""

from collections.abc import Iterator
from typing import Any

from accelerate.optimizer import AcceleratedOptimizer
from torch import nn
from torch.jit import ScriptModule
from transformers.training_args import OptimizerNames

from motley._engines.blocks import listed_layers
from motley._engines.obstacles import kinds_of
from motley._engines.parallel.sparse import has_sparse_gradients
from motley._engines.probe import habits_of
from motley._plan import Plan, PlanError, with_dependent_kinds
from motley._weights.sizes import weight_sizes

_ELEMENT_WISE = ("adamw_torch", "adamw_torch_fused", "adagrad", "rmsprop", "sgd")


def abilities(trainer: Any) -> dict[str, Any]:
    """Return the model's part of the hello. It may change once the Trainer has made its optimiser."""
    found, tensors = obstacles(trainer), (*trainer.model.parameters(), *trainer.model.buffers())
    return {
        "plans": [name for name in found if not found[name]],
        "obstacles": {name: found[name] for name in found if found[name]},
        "tp_degrees": [],
        "blocks": len(blocks_of(trainer)),
        "whole_logits": True,
        "frozen_fp32": weight_sizes(trainer.model, "fp32")["frozen_fp32"],
        # Under DDP the Trainer has moved them to the GPU already.
        "host_bytes": sum(one.numel() * one.element_size() for one in tensors if not nn.parameter.is_lazy(one)),
    }


def obstacles(trainer: Any) -> dict[str, str]:
    """Return each kind of plan, with the cause and fix if the script cannot run it."""
    blocks, found = blocks_of(trainer), dict.fromkeys(("ddp", "zero1", "fsdp", "recompute", "selective"), "")
    found["fsdp"] = next(_against_shards(trainer, blocks), "")
    if not hasattr(trainer, "_prepare_for_training"):
        found["fsdp"] = found["recompute"] = "this release of transformers is too old; use 5.27"
    if not any(list(block.parameters()) for block in blocks):
        found["fsdp"] = found["recompute"] = "the model has no list of layers; keep them in a ModuleList"
    if any(isinstance(module, ScriptModule) for module in trainer.model.modules()):
        found["fsdp"] = found["recompute"] = "PyTorch cannot do that inside TorchScript; leave out torch.jit.script"
    return with_dependent_kinds(found)


def check_plan(trainer: Any, plan: Plan, batch: int, workers: int) -> None:
    plain = Plan()
    for name in ("tp", "sp", "cp", "ep", "pp", "chunks", "offload", "growth", "copy", "program"):
        if (value := getattr(plan, name)) != getattr(plain, name):
            raise PlanError(f"a transformers.Trainer runs only under DDP and FSDP, not with {name}={value}")
    if batch % workers or len(set(plan.shares)) > 1:
        raise PlanError(f"a transformers.Trainer needs its batch of {batch} divided evenly among {workers} workers")
    for name, obstacle in obstacles(trainer).items():
        if obstacle and name in kinds_of(plan, workers):
            raise PlanError(f"this script cannot run {name}: {obstacle}")


def blocks_of(trainer: Any) -> list[nn.Module]:
    return list(dict.fromkeys(listed_layers(trainer.model)))


def optimizer_of(trainer: Any) -> Any:
    return trainer.optimizer.optimizer if isinstance(trainer.optimizer, AcceleratedOptimizer) else trainer.optimizer


def _against_shards(trainer: Any, blocks: list[nn.Module]) -> Iterator[str]:
    model, args = trainer.model, trainer.args
    parameters = list(model.parameters())
    if getattr(model, "is_quantized", False) or any(type(one) is not nn.Parameter for one in parameters):
        yield "its weights are quantised or split already; load them as they are"
    if getattr(model, "hf_device_map", None) or any(one.is_meta for one in parameters):
        yield "it has placed its weights itself; load them without device_map"
    if has_sparse_gradients(model):
        yield "sparse gradients cannot be split; set sparse=False"
    if any(one._backward_hooks or one._post_accumulate_grad_hooks for one in parameters):
        yield "the hooks on its weights would not reach their shards; leave them out"
    if any(getattr(module, "layerdrop", 0) for module in (*model.modules(), *_configs(model))):
        yield "workers that skip different layers would wait for each other; set layerdrop to 0"
    if any(hasattr(config, name) for config in _configs(model) for name in ("vision_config", "audio_config")):
        yield "a worker whose batch has no image or sound would leave the others waiting; train the text model alone"
    if args.fp16_full_eval or args.bf16_full_eval:
        yield "an evaluation would round the shards; leave out fp16_full_eval and bf16_full_eval"
    if args.fp16 and any(one.requires_grad and not one.ndim for one in parameters):
        yield "PyTorch cannot unscale a scalar's gradient together with shards; use bf16"
    if _trains_in_two_types(model, blocks):
        yield "the weights that it trains differ in type; convert them to one"
    yield from _against_optimizer(trainer)


def _against_optimizer(trainer: Any) -> Iterator[str]:
    """Making one to look at could put hooks on the model. Other libraries' may read the weights as they like."""
    optimizer, name = optimizer_of(trainer), OptimizerNames(trainer.args.optim).value
    if optimizer is None:
        is_fit = name in _ELEMENT_WISE or trainer.optimizer_cls_and_kwargs
    else:
        name, known = type(optimizer).__name__, set(trainer.model.parameters())
        is_fit = type(optimizer).__module__.startswith("torch.optim") and habits_of(optimizer).element_wise
        if any(one not in known for group in optimizer.param_groups for one in group["params"]):
            yield "its optimiser has parameters that are not in the model; put all that trains in the model"
    if not is_fit:
        yield f"{name} is not one of PyTorch's element-wise optimisers, so shards may change its result; use AdamW"


def _configs(model: nn.Module) -> list[Any]:
    return [vars(module)["config"] for module in model.modules() if "config" in vars(module)]


def _trains_in_two_types(model: nn.Module, blocks: list[nn.Module]) -> bool:
    """FSDP wants one in each unit. The blocks' norms may go with what lies outside the blocks."""
    inside = {one for block in blocks for one in block.parameters() if one.ndim > 1}
    units = [*(block.parameters() for block in blocks), (one for one in model.parameters() if one not in inside)]
    return any(len({one.dtype for one in unit if one.requires_grad}) > 1 for unit in units)
