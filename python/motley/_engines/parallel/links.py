"""Carries activations to the next piece of a pipeline, and their gradients back."""

import pickle
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map_only

from motley._engines.grid import Grid
from motley._engines.parallel.schedule import Run

Tensors = list[torch.Tensor]
_HEADER_TAG = 1


@dataclass(frozen=True)
class Shape:
    size: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool

    def empty(self, device: torch.device | str) -> torch.Tensor:
        return torch.empty(self.size, dtype=self.dtype, device=device)


def outline(value: Any) -> Any:
    """Return the value with a Shape for each tensor."""
    return tree_map_only(torch.Tensor, lambda one: Shape(one.shape, one.dtype, one.requires_grad), value)


def shapes_in(value: Any) -> list[Shape]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Shape)]


class Links:
    """Nothing waits for a tensor until it is needed. Under NCCL, each pair of workers has a stream of its own."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._group, self._host_group = grid, grid.mesh.get_group("pp"), grid.host_group
        self._sending: list[tuple[Any, torch.Tensor]] = []
        self._arriving: dict[Run, list[tuple[Any, torch.Tensor]]] = {}

    def send_header(self, run: Run, value: Any) -> None:
        """Passes differ in shape, and the receiver's host has to know them without waiting for its GPU."""
        header = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
        for part in (torch.tensor([len(header)], device="cpu"), header):
            self._sending.append((dist.isend(part, self._rank_of(run.receiver), self._host_group, _HEADER_TAG), part))

    def receive_header(self, run: Run) -> Any:
        size = torch.empty(1, dtype=torch.int64, device="cpu")
        dist.recv(size, self._rank_of(run.sender), self._host_group, _HEADER_TAG)
        header = torch.empty(int(size), dtype=torch.uint8, device="cpu")
        dist.recv(header, self._rank_of(run.sender), self._host_group, _HEADER_TAG)
        return pickle.loads(header.numpy().tobytes())

    def send(self, run: Run, tensors: Tensors) -> None:
        for tensor in tensors:
            part = tensor.detach().contiguous()
            self._sending.append((dist.isend(part, self._rank_of(run.receiver), self._group), part))

    def receive(self, run: Run, shapes: list[Shape]) -> None:
        parts = [shape.empty(self._grid.device) for shape in shapes]
        self._arriving[run] = [(dist.irecv(part, self._rank_of(run.sender), self._group), part) for part in parts]

    def take(self, run: Run) -> Tensors:
        """Return what was received for a run, if anything."""
        return _awaited(self._arriving.pop(run, []))

    def finish_sends(self) -> None:
        """This frees what was sent."""
        _awaited(self._sending)
        self._sending = []

    def _rank_of(self, run: Run) -> int:
        return self._grid.rank_in(run.piece % self._grid.stages)


def _awaited(transfers: list[tuple[Any, torch.Tensor]]) -> Tensors:
    for work, _ in transfers:
        work.wait()
    return [tensor for _, tensor in transfers]


class Inlet(torch.autograd.Function):
    """Begins a piece's graph at what it received, and leaves the gradients in a list.

    A leaf would stay until the backward pass, and need a copy for a block that changes its input in place.
    """

    @staticmethod
    def forward(ctx: Any, _anchor: torch.Tensor, received: Tensors, gradients: Tensors) -> tuple[torch.Tensor, ...]:
        ctx.gradients = gradients
        return tuple(received)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[None, None, None]:
        ctx.gradients[:] = gradients
        return None, None, None


class Outlet(torch.autograd.Function):
    """Ends a piece's graph in a scalar, which keeps none of what is sent. Fill the list before differentiating it."""

    @staticmethod
    def forward(ctx: Any, gradients: Tensors, *sent: torch.Tensor) -> torch.Tensor:
        ctx.gradients = gradients
        return sent[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, *_: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gradients = list(ctx.gradients)
        ctx.gradients.clear()
        return None, *gradients
