"""Averages gradients over the peers beside the step's last backward pass, under plans without DDP or FSDP."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor

from motley._engines.grid import Grid
from motley._tensors import local, placed_like, tensors_in

# Smaller gradients are joined after the pass, as each collective has a latency.
LEAST_BYTES = 1 << 20


class Overlap:
    """When the backward pass reaches a block, the sums begin for the weights that the model lists after that block.

    So all peers issue the same collectives at the same points, as NCCL needs, whichever weights their batches used.
    A sum takes its gradient away from the parameter, so a part that arrives later is kept apart.
    """

    def __init__(self, model: nn.Module, blocks: Sequence[nn.Module], names: Iterable[str], grid: Grid) -> None:
        self._grid = grid
        places = {parameter: place for place, parameter in enumerate(model.parameters())}
        named = ((name, model.get_parameter(name)) for name in names)
        self._weights = {name: (places[one], one) for name, one in named if _is_large_and_contiguous(one)}
        for block in blocks:
            if own := [places[parameter] for parameter in block.parameters()]:
                block.register_forward_hook(partial(self._watch, max(own)), prepend=True)
        self._waiting: list[tuple[int, str]] = []
        self._begun: dict[str, tuple[torch.Tensor, Any]] = {}
        self._unused: set[str] = set()

    def begin_last_pass(self) -> None:
        """Call it before that pass's backward pass, or before each of them."""
        self._waiting = sorted((place, name) for name, (place, _) in self._weights.items() if name not in self._begun)

    def finish(self) -> tuple[set[str], set[str]]:
        """Put the gradients back. Return those that are averaged now, and of them those that were not used here."""
        self._begin_after(-1)
        averaged = set()
        for name, (gradient, work) in self._begun.items():
            work.wait()
            _, parameter = self._weights[name]
            if parameter.grad is None:
                averaged.add(name)
            else:
                # Averaging it once more leaves what is averaged already as it is.
                local(gradient).add_(local(settled(parameter)))
            parameter.grad = gradient
        unused, self._begun, self._unused = self._unused & averaged, {}, set()
        return averaged, unused

    def leave_out(self, is_left_out: Callable[[str], bool]) -> None:
        """All peers must leave out the same."""
        self._weights = {name: entry for name, entry in self._weights.items() if not is_left_out(name)}

    @torch._disable_dynamo
    def _watch(self, place: int, _block: nn.Module, _args: Any, result: Any) -> None:
        for tensor in tensors_in(result):
            if tensor.grad_fn:
                tensor.register_hook(partial(self._begin_after, place))

    def _begin_after(self, place: int, *_hook_arguments: object) -> None:
        while self._waiting and self._waiting[-1][0] > place:
            _, name = self._waiting.pop()
            _, parameter = self._weights[name]
            if parameter.grad is None:
                self._unused.add(name)
                parameter.grad = torch.zeros_like(parameter)
            part = local(settled(parameter)).contiguous()
            parameter.grad = None
            group = self._grid.group_holding(parameter)
            work = dist.all_reduce(part.div_(dist.get_world_size(group)), group=group, async_op=True)
            self._begun[name] = placed_like(parameter, part) if isinstance(parameter, DTensor) else part, work


def settled(parameter: Any) -> torch.Tensor:
    """Return the gradient, placed as the parameter is. Tensor parallelism may leave it a partial sum."""
    gradient: torch.Tensor = parameter.grad
    if isinstance(gradient, DTensor) and gradient.placements != parameter.placements:
        return gradient.redistribute(placements=parameter.placements)
    return gradient


def _is_large_and_contiguous(parameter: torch.Tensor) -> bool:
    return parameter.numel() * parameter.element_size() >= LEAST_BYTES and local(parameter).is_contiguous()
