"""Spreads a model and its optimiser over the workers."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_model_state_dict,
    get_state_dict,
    set_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

from motley._engine import Engine, Script
from motley._launch import Gang
from motley._plan import Plan

_BY_NAME = StateDictOptions(flatten_optimizer_state_dict=True)


def abilities(script: Script) -> dict[str, Any]:
    """Return the plans, tp_degrees and blocks of the hello report."""
    return {"plans": ["ddp", "fsdp", "uneven"], "tp_degrees": [], "blocks": len(list(_blocks(script.model)))}


def spread(script: Script, plan: Plan, gang: Gang) -> Engine:
    return DataParallel(script, plan, gang)


class DataParallel:
    def __init__(self, script: Script, plan: Plan, gang: Gang) -> None:
        self.replica, self.replicas = gang.rank, gang.size
        self._model, self._optimizer, self._busy_s = script.model, script.optimizer, 0.0
        loss, strategy = Loss(script.model, script.loss_of), "fsdp" if plan.zero else "ddp"
        self._loss = parallelize(loss, script.optimizer, gang, strategy, script.find_unused_parameters)

    def compute_gradients(self, batches: Iterator[Any], weights: Sequence[float]) -> float:
        self._model.zero_grad()
        parts, self._busy_s = [], 0.0
        for number, weight in enumerate(weights, start=1):
            ddp = self._loss if isinstance(self._loss, DistributedDataParallel) else None
            with ddp.no_sync() if ddp and number < len(weights) else nullcontext():
                started = time.monotonic()
                loss = self._loss(next(batches))
                self._busy_s += time.monotonic() - started
                # DDP and FSDP average over workers, whatever their shares. Scaling up makes that a weighted sum.
                (loss * (weight * self.replicas)).backward()
            parts.append(loss.detach().reshape(()) * weight)
        return torch.stack(parts).sum().item()

    def busy_s(self) -> float:
        return self._busy_s

    def clip_gradients(self, max_norm: float) -> None:
        nn.utils.clip_grad_norm_(self._model.parameters(), max_norm)

    def evaluate(self, batches: Iterator[Any], weights: Sequence[float]) -> float:
        with torch.no_grad():
            return sum(float(self._loss(next(batches))) * weight for weight in weights)

    def state(self) -> dict[str, Any]:
        model, optimizer = get_state_dict(self._model, self._optimizer, options=_BY_NAME)
        return {"model": model, "optimizer": optimizer}

    def load_state(self, state: dict[str, Any]) -> None:
        model, optimizer = state["model"], state["optimizer"]
        set_state_dict(
            self._model, self._optimizer, model_state_dict=model, optim_state_dict=optimizer, options=_BY_NAME
        )

    def whole_model(self) -> dict[str, Any]:
        return get_model_state_dict(self._model, options=StateDictOptions(full_state_dict=True, cpu_offload=True))


class Loss(nn.Module):
    """DDP wraps this rather than the model, so that loss_of sees the user's own model at every size."""

    def __init__(self, model: nn.Module, loss_of: Callable[[Any, Any], torch.Tensor]) -> None:
        super().__init__()
        self.model = model
        self._loss_of = (loss_of,)  # in a tuple, so that a loss that is a module does not become a child

    def forward(self, batch: Any) -> torch.Tensor:
        loss = self._loss_of[0](self.model, batch)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise TypeError("loss_of must return one number as a tensor: the mean loss over its batch")
        return loss


def parallelize(
    loss: Loss, optimizer: torch.optim.Optimizer, gang: Gang, strategy: str, find_unused_parameters: bool
) -> nn.Module:
    """Return the module to call. The model and the optimiser are changed in place, and stay the user's handles."""
    model = loss.model
    names = {parameter: name for name, parameter in model.named_parameters()}
    if any(parameter not in names for group in optimizer.param_groups for parameter in group["params"]):
        raise ValueError("the optimiser has parameters that are not in the model; put all that trains in one module")
    sharded = gang.size > 1 and strategy == "fsdp"
    if sharded:
        _shard(model, gang)
    else:
        model.to(gang.device)
    current = dict(model.named_parameters())
    _repoint(optimizer, {old: current[name] for old, name in names.items()})
    if sharded or gang.size == 1:
        return loss
    return DistributedDataParallel(loss, find_unused_parameters=find_unused_parameters, gradient_as_bucket_view=True)


def _shard(model: nn.Module, gang: Gang) -> None:
    # Unlike DDP, FSDP does not make the workers start alike. One tensor at a time, as the whole may not fit.
    with torch.no_grad():
        for tensor in [*model.parameters(), *model.buffers()]:
            staged = tensor.detach().to(gang.device).contiguous()
            dist.broadcast(staged, src=0)
            tensor.copy_(staged)
    mesh = init_device_mesh(gang.device.type, (gang.size,))
    uses = _parameter_uses(model)
    for block in list(_blocks(model)):
        own = _parameter_uses(block)
        # A weight that is shared with the outside has to be sharded with the root.
        if own and all(uses[key] == count for key, count in own.items()):
            fully_shard(block, mesh=mesh)
    # By default the root stays gathered after a forward pass, so one without a backward would hide its shards.
    fully_shard(model, mesh=mesh, reshard_after_forward=True)


def _parameter_uses(module: nn.Module) -> Counter[int]:
    return Counter(id(parameter) for _, parameter in module.named_parameters(remove_duplicate=False))


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the members of the outermost lists of layers. Those are gathered one at a time."""
    for child in module.children():
        callable_child = not isinstance(child, nn.ModuleList | nn.ModuleDict)
        if isinstance(module, nn.ModuleList | nn.Sequential) and callable_child:
            yield child
        else:
            yield from _blocks(child)


def _repoint(optimizer: torch.optim.Optimizer, replacements: dict[Any, nn.Parameter]) -> None:
    """Sharding replaces parameters. Keeping the optimiser object keeps the user's schedule attached to it."""
    for group in optimizer.param_groups:
        group["params"] = [replacements[old] for old in group["params"]]
    for old in list(optimizer.state):
        new = replacements[old]
        optimizer.state[new] = {key: _placed_like(new, value) for key, value in optimizer.state.pop(old).items()}


def _placed_like(parameter: torch.Tensor, value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or value.shape != parameter.shape:
        return value
    if isinstance(parameter, DTensor):
        return distribute_tensor(value, parameter.device_mesh, parameter.placements)
    return value.to(parameter.device)
