"""Runs passes through the stages, one forward and one backward in turn (1F1B).

Every stage runs the script's own loss_of. Earlier stages' blocks only hand back what they returned there, and the
run ends after this stage's last block. torch.distributed.pipelining is not used: it wants one shape for all passes,
as many passes as stages, and a model that has been rewritten as a chain of modules.
"""

import pickle
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

from motley._data import mix
from motley._engines.grid import Grid
from motley._engines.guards import CALLED_A_STAGE
from motley._engines.parallel.absent import Absent
from motley._engines.parallel.rehearsal import order_error
from motley._plan import PlanError
from motley._random import seed_all
from motley._tensors import tensors_in

Tensors = list[torch.Tensor]
_HEADER_TAG = 1
_NOT_RUNNING = -1


@dataclass(frozen=True)
class _Shape:
    size: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool

    def empty(self, device: torch.device | str) -> torch.Tensor:
        return torch.empty(self.size, dtype=self.dtype, device=device)


class _EndOfStage(BaseException):
    """Not an Exception, which the script might catch."""


class Pipeline:
    def __init__(self, grid: Grid, blocks: Sequence[nn.Module], own: range) -> None:
        self._grid, self._own, self._group = grid, own, grid.mesh.get_group("pp")
        self._is_first, self.is_last = grid.stage == 0, grid.stage == grid.stages - 1
        self._before, self._after = grid.rank_in(grid.stage - 1), grid.rank_in(grid.stage + 1)
        # NCCL lets two workers talk alone only once their whole group has.
        dist.all_reduce(torch.zeros(1, device=grid.device), group=self._group)
        # Of the present pass: each block's result with shapes for tensors, what was received, and the next block.
        self._results: list[Any] = []
        self._received: Tensors = []
        self._turn, self._seed = _NOT_RUNNING, 0
        for number, block in enumerate(blocks):
            if number in own:
                block.register_forward_pre_hook(partial(self._enter, number), with_kwargs=True)
                block.register_forward_hook(partial(self._leave, number))
            else:
                block.forward = partial(self._stand_in, number)

    def run(
        self,
        passes: int,
        forward: Callable[[int], Any],
        backward: Callable[[int, Tensors, Tensors | None], None] | None,
    ) -> None:
        """forward returns the loss on the last stage, and elsewhere what until_end_of_stage does."""
        seed, pending = torch.initial_seed(), deque[tuple[Tensors, Tensors]]()
        ahead = min(self._grid.stages - 1 - self._grid.stage, passes) if backward else passes
        returning: Tensors = []
        # A send goes with the opposite receive, so that neighbours never wait for each other.
        for tick in range(passes + ahead):
            sending: Tensors = []
            self._trade_with_previous(returning, receive=tick < passes)
            returning = []
            if tick < passes:
                self._seed, self._turn = mix(seed, tick), 0
                self._reseed("before")
                sending = _real(forward(tick))
                if backward:
                    pending.append((_trained(self._received), _trained(sending)))
            inputs, outputs = pending.popleft() if backward and tick >= ahead else ([], [])
            gradients = None if self.is_last else self._trade_with_next(sending if tick < passes else None, outputs)
            if backward and tick >= ahead:
                backward(tick - ahead, outputs, gradients)
                returning = [torch.zeros_like(one) if one.grad is None else one.grad for one in inputs]
        self._trade_with_previous(returning, receive=False)
        self._turn = _NOT_RUNNING
        self._reseed("end")

    def until_end_of_stage(self, loss: Callable[[], torch.Tensor]) -> Any:
        try:
            result = loss()
        except _EndOfStage as end:
            return end.args[0]
        if not self.is_last or self._turn != self._own.stop:
            raise order_error(self._turn)
        return result

    def _take_turn(self, number: int) -> None:
        if self._turn == _NOT_RUNNING:
            raise PlanError(CALLED_A_STAGE)
        if number != self._turn:
            raise order_error(number)
        self._turn += 1

    @torch._disable_dynamo
    def _stand_in(self, number: int, /, *_args: Any, **_kwargs: Any) -> Any:
        self._take_turn(number)
        shapes = self._results[number]
        if number < self._own.start - 1:
            return tree_map_only(_Shape, lambda one: Absent(one.empty("meta"), self._grid.device), shapes)
        received = iter(self._received)
        # Copies, as a leaf cannot be changed in place.
        return tree_map_only(_Shape, lambda _: next(received).clone(), shapes)

    @torch._disable_dynamo
    def _enter(self, number: int, _block: nn.Module, args: Any, kwargs: Any) -> None:
        self._take_turn(number)
        _real((args, kwargs))
        if number == self._own.start:
            self._reseed(self._grid.stage)

    @torch._disable_dynamo
    def _leave(self, number: int, _block: nn.Module, _args: Any, result: Any) -> None:
        if not self.is_last:
            shapes = tree_map_only(torch.Tensor, lambda one: _Shape(one.shape, one.dtype, one.requires_grad), result)
            self._results.append(shapes)
            if number == self._own[-1]:
                raise _EndOfStage(tensors_in(result))

    def _reseed(self, part: object) -> None:
        """Stages must draw alike before the blocks, as for noise that the loss is to predict, and apart inside them."""
        seed_all(mix(self._seed, part), self._grid.device)

    def _trade_with_previous(self, gradients: Tensors, receive: bool) -> None:
        self._results, self._received = [], []
        shapes: list[_Shape] = []
        if receive and not self._is_first:
            size = torch.empty(1, dtype=torch.int64)
            dist.recv(size, self._before, self._grid.host_group, _HEADER_TAG)
            header = torch.empty(int(size), dtype=torch.uint8)
            dist.recv(header, self._before, self._grid.host_group, _HEADER_TAG)
            self._results = pickle.loads(header.numpy().tobytes())
            shapes = [leaf for leaf in tree_leaves(self._results[-1]) if isinstance(leaf, _Shape)]
        tensors = self._trade(self._before, gradients, [shape.empty(self._grid.device) for shape in shapes])
        self._received = [one.requires_grad_(shape.requires_grad) for one, shape in zip(tensors, shapes, strict=True)]

    def _trade_with_next(self, activations: Tensors | None, outputs: Tensors) -> Tensors:
        """Return the gradients of an earlier pass's outputs."""
        parts = []
        if activations is not None:
            header = torch.frombuffer(bytearray(pickle.dumps(self._results)), dtype=torch.uint8)
            parts = [torch.tensor([len(header)]), header]
        sends = [dist.isend(part, self._after, self._grid.host_group, _HEADER_TAG) for part in parts]
        gradients = self._trade(self._after, activations or [], [one.new_empty(one.shape) for one in outputs])
        for send in filter(None, sends):
            send.wait()
        return gradients

    def _trade(self, peer: int, sent: Tensors, received: Tensors) -> Tensors:
        operations = [dist.P2POp(dist.isend, one.detach().contiguous(), peer, self._group) for one in sent]
        operations += [dist.P2POp(dist.irecv, one, peer, self._group) for one in received]
        for work in dist.batch_isend_irecv(operations) if operations else ():
            work.wait()
        return received


def _trained(tensors: Tensors) -> Tensors:
    return [tensor for tensor in tensors if tensor.requires_grad]


def _real(value: Any) -> Tensors:
    tensors = tensors_in(value)
    if any(isinstance(tensor, Absent) for tensor in tensors):
        raise PlanError(
            "this batch needs a value that only another pipeline stage has, which the dataset's first sample did not; "
            "send every batch through the same layers, or run the job without pp"
        )
    return tensors
