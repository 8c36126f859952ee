"""Decides which stages hold each parameter and buffer, and takes the rest out of this worker's model."""

import warnings
from collections.abc import Callable, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import torch
from torch import nn

from motley._engines.parallel.absent import Absent
from motley._engines.parallel.rehearsal import Made, Sources, rehearse
from motley._passes import cut
from motley._plan import Plan, PlanError

# By a tensor's first name.
Holders = dict[str, tuple[int, ...]]


def first_names(model: nn.Module) -> dict[torch.Tensor, str]:
    return {tensor: name for name, tensor in (*model.named_parameters(), *model.named_buffers())}


def stage_ranges(plan: Plan, blocks: int) -> list[list[int]]:
    """Return the numbers of each stage's blocks. The stages take their chunks in turn, the larger ones first."""
    even = [len(part) for part in cut(range(blocks), plan.pp)]
    sizes = plan.stages or even
    if sum(sizes) != blocks:
        # A refusal would cost the job every pipeline plan, though it can run them.
        warnings.warn(
            f"the plan is for a model of {sum(sizes)} blocks and this one has {blocks}, so its stages are made even; "
            "check that the job's `model` is the one that the script trains",
            stacklevel=1,
        )
        sizes = even
    if len(sizes) != plan.pp or min(sizes) < plan.chunks:
        least = "one" if plan.chunks == 1 else f"{plan.chunks}, one for each chunk"
        raise PlanError(
            f"{plan.pp} stages cannot have {sizes} of the model's {blocks} blocks; give each at least {least}"
        )
    lengths = [len(cut(range(size), plan.chunks)[chunk]) for chunk in range(plan.chunks) for size in sizes]
    pieces = [range(start, stop) for start, stop in pairwise([0, *accumulate(lengths)])]
    return [list(chain(*pieces[stage :: plan.pp])) for stage in range(plan.pp)]


def chunks_of(numbers: Sequence[int]) -> list[range]:
    """Cut a stage's blocks where another stage's come between."""
    starts = [number for number in numbers if number - 1 not in numbers]
    ends = [number for number in numbers if number + 1 not in numbers]
    return [range(start, end + 1) for start, end in zip(starts, ends, strict=True)]


def find_holders(
    model: nn.Module,
    blocks: Sequence[nn.Module],
    ranges: Sequence[Sequence[int]],
    loss: Callable[[], Any],
    device: torch.device,
) -> Holders:
    names = first_names(model)
    needs = rehearse(model, blocks, names, loss, device)
    stages: dict[str, set[int]] = {name: set() for name in names.values()}
    for stage, numbers in ((stage, chunk) for stage, own in enumerate(ranges) for chunk in chunks_of(own)):
        for number in (*numbers, *([len(blocks)] if numbers.stop == len(blocks) else [])):
            _check_flow(needs[number], numbers, "the loss" if number == len(blocks) else f"block {number}")
            for source in needs[number]:
                if isinstance(source, str):
                    stages[source].add(stage)
        for number in numbers:
            for tensor in first_names(blocks[number]):
                stages[names[tensor]].add(stage)
    # What one sample did not use, another may, and there is no telling where.
    return {name: tuple(sorted(found or range(len(ranges)))) for name, found in stages.items()}


def _check_flow(sources: Sources, own: range, user: str) -> None:
    for made in sorted((source for source in sources if isinstance(source, Made)), reverse=True):
        if made.block not in own and made != Made(own.start - 1, returned=True):
            raise PlanError(
                f"{user} uses a value from block {made.block}, but a stage receives only what block {own.start - 1} "
                "returns; pass skip connections and auxiliary losses on through each block's result, keep residual "
                "sums inside the blocks, or run the job without pp"
            )


def drop_others(model: nn.Module, holders: Holders, stage: int, device: torch.device) -> None:
    """The modules stay, so that names and the model's own forward method are as they were."""
    names = first_names(model)
    for module in model.modules():
        for held in (module._parameters, module._buffers):
            for key, tensor in list(held.items()):
                if tensor is not None and stage not in holders[names[tensor]]:
                    del held[key]
                    vars(module)[key] = Absent(tensor, device)
