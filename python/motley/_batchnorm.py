"""Batch normalisation over the samples of all replicas. PyTorch's SyncBatchNorm needs GPUs, and equal weights."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from motley._patch import patched

_SIGNATURE = inspect.signature(functional.batch_norm)

# The number of values in a channel, and each channel's mean and variance.
Statistics = tuple[Tensor, Tensor, Tensor]


class BatchNorms:
    """A model's batch-norm layers. Outside the blocks below, they work as they always do."""

    def __init__(self, model: nn.Module) -> None:
        self._layers = [module for module in model.modules() if isinstance(module, _BatchNorm)]
        self._is_patched = False
        # Whether the present pass's samples are the batch's. Otherwise they only keep this replica in step.
        self.counts = True
        # Whether all passes call the same layers, without which they cannot be synchronised.
        self.are_regular = True

    def active(self) -> set[nn.Module]:
        """Return the layers that take statistics from their input."""
        return {layer for layer in self._layers if layer.training or layer.running_mean is None}

    def synchronised(self, replicas: int, group: Any = None) -> AbstractContextManager[None]:
        """The block must hold the backward passes too, as they may compute a layer again."""
        is_needed = self._layers and replicas > 1 and self.are_regular
        return self._taking(partial(self._over_replicas, group)) if is_needed else nullcontext()

    @contextmanager
    def held_still(self) -> Iterator[list[nn.Module]]:
        """Each layer keeps its first statistics, so that no sample bears on another. This yields the calls made."""
        first: dict[nn.Module, Statistics] = {}
        calls: list[nn.Module] = []

        def statistics(layer: nn.Module, values: Tensor) -> Statistics:
            calls.append(layer)
            return first.setdefault(layer, _of_pass(values.detach()))

        with self._taking(statistics):
            yield calls

    @contextmanager
    def _taking(self, statistics: Callable[[nn.Module, Tensor], Statistics]) -> Iterator[None]:
        """Of nested blocks, the outermost counts."""
        with ExitStack() as undo:
            if not self._is_patched:
                undo.enter_context(patched(self, _is_patched=True))
                for layer in self._layers:
                    own = partial(_BatchNorm.forward, layer) if isinstance(layer, nn.SyncBatchNorm) else layer.forward
                    undo.enter_context(patched(layer, forward=partial(_forward, partial(statistics, layer), own)))
            yield

    def _over_replicas(self, group: Any, _layer: nn.Module, values: Tensor) -> Statistics:
        count, mean, variance = _of_pass(values)
        count = count * self.counts
        # In 64 bits, the difference of two moments loses nothing that matters.
        moments = torch.stack([torch.ones_like(mean).double(), mean.double(), variance + mean.double().square()])
        count, first, second = _add_up(moments * count, group)
        mean, square = first / count.clamp(min=1), second / count.clamp(min=1)
        return count[0].detach(), mean, (square - mean.square()).clamp(min=0)


@torch._disable_dynamo
def _forward(statistics: Callable[[Tensor], Statistics], own: Callable[..., Any], /, *args: Any) -> Any:
    with _Replacing(statistics):
        return own(*args)


class _Replacing(TorchFunctionMode):
    """Subclasses, such as those with an activation, keep their own forward method."""

    def __init__(self, statistics: Callable[[Tensor], Statistics]) -> None:
        super().__init__()
        self._statistics = statistics

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.batch_norm:
            given = _SIGNATURE.bind(*args, **kwargs or {})
            given.apply_defaults()
            if given.arguments["training"]:
                return _normalise(self._statistics(given.arguments["input"]), given.arguments)
        return func(*args, **kwargs or {})


class _AddUp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, group: Any) -> Tensor:
        context.group, total = group, values.contiguous().clone()
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _add_up(gradient, context.group), None


_add_up: Callable[[Tensor, Any], Tensor] = _AddUp.apply


def _of_pass(values: Tensor) -> Statistics:
    wide, others = values.to(torch.promote_types(values.dtype, torch.float32)), [0, *range(2, values.ndim)]
    # A layer may be given a part of the batch, of which this pass has none.
    variance, mean = torch.var_mean(wide, others, correction=0) if values.numel() else (wide.sum(others),) * 2
    return mean.new_full((), values.numel() // len(mean), dtype=torch.float64), mean, variance


def _normalise(statistics: Statistics, given: dict[str, Any]) -> Tensor:
    count, mean, variance = statistics
    values: Tensor = given["input"]
    if given["running_mean"] is not None:
        with torch.no_grad():
            unbiased = variance * count / (count - 1).clamp(min=1)
            for name, latest in (("running_mean", mean), ("running_var", unbiased)):
                running = given[name]
                running.lerp_(torch.where(count > 0, latest.to(running.dtype), running), given["momentum"])
    scale: Tensor = (variance + given["eps"]).rsqrt() * (1 if given["weight"] is None else given["weight"])
    shift: Tensor = (0 if given["bias"] is None else given["bias"]) - mean * scale
    dtype, shape = torch.promote_types(values.dtype, torch.float32), (-1, *[1] * (values.ndim - 2))
    return (values * scale.to(dtype).view(shape) + shift.to(dtype).view(shape)).to(values.dtype)
