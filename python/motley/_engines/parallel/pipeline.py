"""Runs passes through this stage's pieces of the model.

For each piece, the stage runs the script's own loss_of. Earlier pieces' blocks only hand back what they returned
there, and the run ends after this piece's last block. torch.distributed.pipelining is not used: it wants one shape for
all passes, as many passes as stages, and a model that has been rewritten as a chain of modules.
"""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from motley._data import mix
from motley._engines.blocks import BufferCopies, copy_buffers, with_buffers
from motley._engines.casts import sharing_casts
from motley._engines.grid import Grid
from motley._engines.guards import CALLED_A_STAGE
from motley._engines.parallel.absent import Absent
from motley._engines.parallel.draws import HostDraws, draw_alike
from motley._engines.parallel.links import Inlet, Links, Outlet, Shape, Tensors, outline, shapes_in
from motley._engines.parallel.rehearsal import order_error
from motley._engines.parallel.schedule import Run, schedule
from motley._engines.parallel.stages import chunks_of
from motley._patch import home_of, patched
from motley._plan import PlanError
from motley._random import seed_all
from motley._tensors import tensors_in

_NOT_RUNNING = -1


@dataclass
class _InFlight:
    """A pass in one piece, from when its input is on the way until its gradients are."""

    # What each block so far has returned, with shapes for tensors.
    results: list[Any] = field(default_factory=list)
    # Those that need a gradient.
    inputs: list[Shape] = field(default_factory=list)
    outputs: list[Shape] = field(default_factory=list)
    input_gradients: Tensors = field(default_factory=list)
    output_gradients: Tensors = field(default_factory=list)
    # What to differentiate, if anything.
    ends: Tensors = field(default_factory=list)


class _EndOfStage(BaseException):
    """Not an Exception, which the script might catch."""


class Pipeline:
    def __init__(self, grid: Grid, blocks: Sequence[nn.Module], own: Sequence[int], model: nn.Module) -> None:
        self._grid, self._blocks, self._links = grid, blocks, Links(grid)
        self._pieces = {chunk * grid.stages + grid.stage: numbers for chunk, numbers in enumerate(chunks_of(own))}
        self._draws = None if draw_alike(grid) else HostDraws()
        self._flights: dict[tuple[int, int], _InFlight] = {}
        inside = {part for block in blocks for part in block.modules()}
        self._buffered = [part for part in model.modules() if part._buffers and part not in inside]
        # By pass, as they were before its first chunk.
        self._buffers: dict[int, BufferCopies] = {}
        self._repetition = ExitStack()
        # Of the present run: its blocks' results, what it received, and the next block.
        self._run, self._results, self._received = Run(0, grid.stage), list[Any](), list[torch.Tensor]()
        self._turn, self._seed = _NOT_RUNNING, 0
        self.is_final_backward = False
        for number, block in enumerate(blocks):
            if number in own:
                block.register_forward_pre_hook(partial(self._enter, number), with_kwargs=True)
                block.register_forward_hook(partial(self._leave, number))
            else:
                block.forward = partial(self._stand_in, number)

    @property
    def is_last(self) -> bool:
        """Whether the present run is of the last piece, which reaches the loss."""
        return self._own.stop == len(self._blocks)

    def repeat(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Yield the batch of each forward run. Every piece gets it afresh, as loss_of may change it."""
        kept: dict[int, Any] = {}
        while True:
            number, piece, _ = self._run
            if piece == min(self._pieces):
                kept[number] = next(batches)
            yield kept.pop(number) if piece == max(self._pieces) else copy.deepcopy(kept[number])

    def run(
        self,
        passes: int,
        forward: Callable[[int], Any],
        backward: Callable[[int, Tensors, Tensors | None], None] | None,
    ) -> None:
        """Both are called for each pass and piece. forward returns the loss, or else what until_end_of_stage does."""
        grid, seed = self._grid, torch.initial_seed()
        actions = schedule(grid.stages, len(self._pieces), passes, backward is not None)[grid.stage]
        final = Run(passes - 1, grid.stage, is_backward=True)
        made: Tensors = []
        with sharing_casts():
            for kind, run in actions:
                if kind == "receive":
                    self._receive(run)
                elif kind == "send":
                    self._send(run, made)
                    made = []
                else:
                    self._run, self._seed, self.is_final_backward = run, mix(seed, run.number), run == final
                    made = self._backward(backward) if backward and run.is_backward else self._forward(forward)
                    self._links.finish_sends()
        self._links.finish_sends()
        self._flights.clear()
        self._turn = _NOT_RUNNING
        self._reseed("end")

    def until_end_of_stage(self, loss: Callable[[], torch.Tensor]) -> Any:
        try:
            with ExitStack() as stack:
                self._pass_earlier_chunks(stack)
                if self._draws:
                    stack.enter_context(self._draws.until_stopped())
                result = loss()
        except _EndOfStage as end:
            return end.args[0]
        if not self.is_last or self._turn != self._own.stop:
            raise order_error(self._turn)
        return result

    @property
    def _own(self) -> range:
        return self._pieces[self._run.piece]

    def _flight(self, run: Run) -> _InFlight:
        return self._flights.setdefault((run.number, run.piece), _InFlight())

    def _receive(self, run: Run) -> None:
        flight = self._flight(run)
        if not run.is_backward:
            flight.results = self._links.receive_header(run)
        self._links.receive(run, flight.outputs if run.is_backward else shapes_in(flight.results[-1]))

    def _send(self, run: Run, tensors: Tensors) -> None:
        if not run.is_backward:
            self._links.send_header(run, self._results)
        self._links.send(run, tensors)

    def _forward(self, forward: Callable[[int], Any]) -> Tensors:
        """Return what is to be sent."""
        flight = self._flight(self._run)
        self._results, self._received, self._turn = flight.results, self._links.take(self._run), 0
        shapes = shapes_in(flight.results[-1:])
        flight.inputs = [shape for shape in shapes if shape.requires_grad]
        if trained := [one for one, shape in zip(self._received, shapes, strict=True) if shape.requires_grad]:
            Inlet.apply(trained[0].new_zeros((), requires_grad=True), trained, flight.input_gradients)  # type: ignore[no-untyped-call]
        self._reseed("before")
        made = _real(forward(self._run.number))
        self._received = []
        trained = [one for one in made if one.requires_grad]
        if self.is_last:
            flight.ends = trained
            return []
        flight.outputs = outline(trained)
        flight.ends = [Outlet.apply(flight.output_gradients, *trained)] if trained else []  # type: ignore[no-untyped-call]
        return made

    def _backward(self, backward: Callable[[int, Tensors, Tensors | None], None]) -> Tensors:
        flight = self._flights.pop((self._run.number, self._run.piece))
        flight.output_gradients += self._links.take(self._run)
        backward(self._run.number, flight.ends, None)
        return flight.input_gradients[:] or [shape.empty(self._grid.device).zero_() for shape in flight.inputs]

    def _take_turn(self, number: int) -> None:
        if self._turn == _NOT_RUNNING:
            raise PlanError(CALLED_A_STAGE)
        if number != self._turn:
            raise order_error(number)
        self._turn += 1

    def _pass_earlier_chunks(self, stack: ExitStack) -> None:
        """What lies around their blocks runs again, from the buffers that it had then, and must not update them."""
        number, piece, _ = self._run
        earlier = [block for other, blocks in self._pieces.items() if other < piece for block in blocks]
        for block in earlier:
            stack.enter_context(self._standing_in(block))
        if earlier:
            before = self._buffers.pop(number) if piece == max(self._pieces) else self._buffers[number]
            stack.enter_context(self._repetition).enter_context(
                with_buffers(tree_map_only(torch.Tensor, torch.clone, before))
            )
        elif len(self._pieces) > 1:
            self._buffers[number] = copy_buffers(self._buffered)

    def _standing_in(self, number: int) -> Any:
        """The script's hooks still run, as on another stage's blocks. Those that would gather its weights do not."""
        block = self._blocks[number]
        hooks = {
            kind: OrderedDict((key, hook) for key, hook in vars(block)[kind].items() if not _is_of_plan(hook))
            for kind in ("_forward_pre_hooks", "_forward_hooks")
        }
        return patched(block, forward=partial(self._stand_in, number), **hooks)

    @torch._disable_dynamo
    def _stand_in(self, number: int, /, *_args: Any, **_kwargs: Any) -> Any:
        self._take_turn(number)
        if (previous := self._pieces.get(self._run.piece - self._grid.stages)) and number == previous[-1]:
            self._repetition.close()
        shapes = self._results[number]
        if number < self._own.start - 1:
            return tree_map_only(Shape, lambda one: Absent(one.empty("meta"), self._grid.device), shapes)
        return tree_map_only(Shape, lambda _: self._received.pop(0), shapes)

    @torch._disable_dynamo
    def _enter(self, number: int, _block: nn.Module, args: Any, kwargs: Any) -> None:
        self._take_turn(number)
        _real((args, kwargs))
        if number == self._own.start:
            self._reseed(self._run.piece)
            if self._draws:
                self._draws.stop()

    @torch._disable_dynamo
    def _leave(self, number: int, _block: nn.Module, _args: Any, result: Any) -> None:
        if not self.is_last:
            self._results.append(outline(result))
            if number == self._own[-1]:
                raise _EndOfStage(tensors_in(result))

    def _reseed(self, part: object) -> None:
        """Pieces must draw alike before the blocks, as for noise that the loss is to predict, and apart inside them."""
        seed_all(mix(self._seed, part), self._grid.device)


def _is_of_plan(hook: Any) -> bool:
    return home_of(hook).startswith(("motley.", "torch.distributed."))


def _real(value: Any) -> Tensors:
    tensors = tensors_in(value)
    if any(isinstance(tensor, Absent) for tensor in tensors):
        raise PlanError(
            "this batch needs a value that only another pipeline stage has, which the dataset's first sample did not; "
            "send every batch through the same layers, or run the job without pp"
        )
    return tensors
