"""Collectives that autograd can follow, among the workers that share out a replica's tokens, heads or words."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional

# Selective recomputation keeps the results of these sums. Their Python wrappers have other names in each release.
_ops = torch.ops._c10d_functional


class Group:
    """With no process group it has one worker, and changes nothing. A dimension that is cut must divide evenly."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self._group: Any = group
        self.size, self.rank = (group.size(), group.rank()) if group else (1, 0)

    def gather(self, part: Tensor, dim: int) -> Tensor:
        """For a whole of which each worker gets a partial gradient."""
        return _joined(self._run(part[None], self._gather, self._scatter_sum), dim)

    def join(self, part: Tensor, dim: int) -> Tensor:
        """For a whole of which each worker gets all the gradient."""
        return _joined(self._run(part[None], self._gather, self._own), dim)

    def split(self, whole: Tensor, dim: int) -> Tensor:
        """The reverse of join."""
        return self._run(self._cut(whole, dim), self._own, self._gather).squeeze(0)

    def scatter_sum(self, partial: Tensor, dim: int) -> Tensor:
        return self._run(self._cut(partial, dim), self._scatter_sum, self._gather).squeeze(0)

    def sum(self, partial: Tensor) -> Tensor:
        return self._run(partial, self._sum, Tensor.detach)

    def sum_gradient(self, whole: Tensor) -> Tensor:
        return self._run(whole, Tensor.detach, self._sum)

    def exchange(self, tensor: Tensor, cut: int, join: int) -> Tensor:
        """Turn a part along the dimension `join` into a part along `cut`."""
        if self.size == 1:
            return tensor
        # Stacking always copies. Selective recomputation would not keep a result that went into the collective itself.
        return _joined(self._run(torch.stack(tensor.chunk(self.size, cut)), self._exchange, self._exchange), join)

    def begin_gather(self, part: Tensor, dim: int) -> Callable[[], Tensor]:
        """Return what waits for the whole. Autograd does not follow this."""
        parts = _ops.all_gather_into_tensor(part[None].contiguous(), self.size, self._group.group_name)
        return lambda: _joined(_ops.wait_tensor(parts), dim)

    def _run(self, tensor: Tensor, forward: Callable[[Tensor], Tensor], backward: Callable[[Tensor], Tensor]) -> Tensor:
        return tensor if self.size == 1 else _Collective.apply(tensor, forward, backward)  # type: ignore[no-untyped-call]

    def _cut(self, whole: Tensor, dim: int) -> Tensor:
        return torch.unflatten(whole, dim, (self.size, whole.shape[dim] // self.size)).movedim(dim, 0)

    def _own(self, parts: Tensor) -> Tensor:
        return parts[self.rank, None].clone(memory_format=torch.contiguous_format)

    def _gather(self, part: Tensor) -> Any:
        return _ops.wait_tensor(_ops.all_gather_into_tensor(part.contiguous(), self.size, self._group.group_name))

    def _scatter_sum(self, parts: Tensor) -> Any:
        own = _ops.reduce_scatter_tensor(parts.contiguous(), "sum", self.size, self._group.group_name)
        return _ops.wait_tensor(own)

    def _sum(self, partial: Tensor) -> Any:
        return _ops.wait_tensor(_ops.all_reduce(partial.contiguous(), "sum", self._group.group_name))

    def _exchange(self, parts: Tensor) -> Tensor:
        """Not the functional form, whose result selective recomputation would keep beside the values that went in."""
        received = torch.empty_like(parts, memory_format=torch.contiguous_format)
        dist.all_to_all_single(received, parts.contiguous(), group=self._group)
        return received


class _Collective(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, forward: Any, backward: Any) -> Any:
        ctx.reversed = backward, forward
        return forward(tensor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _Collective.apply(gradient, *ctx.reversed), None, None  # type: ignore[no-untyped-call]


def _joined(parts: Tensor, dim: int) -> Tensor:
    return parts.movedim(0, dim).flatten(dim, dim + 1)


def window(tensor: Tensor, dim: int, start: int, length: int) -> Tensor:
    """As narrow, with zeros beyond the tensor's end."""
    size = tensor.shape[dim]
    if start or length < size:
        tensor = tensor.narrow(dim, min(start, size), max(0, min(length, size - start)))
    missing = length - tensor.shape[dim]
    return functional.pad(tensor, [0, 0] * (tensor.ndim - 1 - dim) + [0, missing]) if missing else tensor


def as_autocast(tensor: Tensor) -> Tensor:
    """Cast a product's input as autocast is about to, which halves what is sent."""
    device = tensor.device.type
    is_cast = torch.is_autocast_enabled(device) and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype(device)) if is_cast else tensor
