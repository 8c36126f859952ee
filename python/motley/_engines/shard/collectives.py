"""Collectives on uneven shards, which turn one form of a tensor into another."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
import torch.distributed as dist

from motley._engines.shard.program import Form


def own_slice(x: torch.Tensor, form: Form, rank: int) -> torch.Tensor:
    lengths = form.lengths(tuple(x.shape))
    return x.narrow(form.dim, sum(lengths[:rank]), lengths[rank])


def convert(x: torch.Tensor, shape: tuple[int, ...], source: Form, target: Form, grouped: bool = False) -> torch.Tensor:
    """Turn a worker's part of a tensor of this whole shape, from G or R. It records nothing for autograd."""
    if not dist.is_initialized() or dist.get_world_size() == 1:
        return x.clone()
    if source.kind == "R" and target.kind == "I":
        total = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total
    if source.kind == "R":
        return _reduce_scatter(x.movedim(target.dim, 0), target.lengths(shape), grouped).movedim(0, target.dim)
    if target.kind == "I":
        return _all_gather(x.movedim(source.dim, 0), source.lengths(shape), grouped).movedim(0, source.dim)
    return _all_to_all(x, shape, source, target)


def bytes_of(x: torch.Tensor) -> torch.Tensor:
    """View a contiguous tensor as bytes, which every backend can move. It may not take the tensor's own type."""
    return x.as_strided((x.numel(),), (1,)).view(torch.uint8)


def _padded(x: torch.Tensor, length: int) -> torch.Tensor:
    padded = x if len(x) == length else torch.cat([x, x.new_zeros(length - len(x), *x.shape[1:])])
    return padded.contiguous()


def _wait_for(works: Sequence[dist.Work | None]) -> None:
    for work in filter(None, works):
        work.wait()


def _all_gather(x: torch.Tensor, lengths: list[int], grouped: bool) -> torch.Tensor:
    if grouped:
        whole = x.new_empty(sum(lengths), *x.shape[1:])
        parts = whole.split(lengths)
        parts[dist.get_rank()].copy_(x)
        _wait_for([dist.broadcast(bytes_of(part), rank, async_op=True) for rank, part in enumerate(parts) if len(part)])
        return whole
    padded = x.new_empty(len(lengths), max(lengths), *x.shape[1:])
    dist.all_gather([bytes_of(part) for part in padded], bytes_of(_padded(x, max(lengths))))
    if min(lengths) == max(lengths):
        return padded.flatten(0, 1)
    return torch.cat([part[:length] for part, length in zip(padded, lengths, strict=True)])


def _reduce_scatter(x: torch.Tensor, lengths: list[int], grouped: bool) -> torch.Tensor:
    if grouped:
        parts = [part.clone(memory_format=torch.contiguous_format) for part in torch.split(x, lengths)]
        _wait_for([dist.reduce(part, rank, async_op=True) for rank, part in enumerate(parts) if len(part)])
        return parts[dist.get_rank()]
    own = x.new_empty(max(lengths), *x.shape[1:])
    dist.reduce_scatter(own, [_padded(part, max(lengths)) for part in x.split(lengths)])
    return own[: lengths[dist.get_rank()]]


def _all_to_all(x: torch.Tensor, shape: tuple[int, ...], source: Form, target: Form) -> torch.Tensor:
    rank, had, wanted = dist.get_rank(), source.lengths(shape), target.lengths(shape)
    if source.dim == target.dim:  # only the ratios change, so each sends what its range shares with another's
        sending, receiving = _overlaps(had, rank, wanted), _overlaps(wanted, rank, had)
    else:
        sending, receiving = wanted, had
    own = target.own(shape, rank)
    shapes = [(*own[: source.dim], length, *own[source.dim + 1 :]) for length in receiving]
    sent, counts = x.split(sending, target.dim), [math.prod(each) for each in shapes]
    received, width = x.new_empty(sum(counts)), x.element_size()
    dist.all_to_all_single(
        bytes_of(received),
        bytes_of(torch.cat([part.reshape(-1) for part in sent])),
        [count * width for count in counts],
        [part.numel() * width for part in sent],
    )
    return torch.cat([part.view(each) for part, each in zip(received.split(counts), shapes, strict=True)], source.dim)


def _overlaps(lengths: list[int], rank: int, others: list[int]) -> list[int]:
    start, end = sum(lengths[:rank]), sum(lengths[: rank + 1])
    return [max(0, min(end, high) - max(start, low)) for low, high in pairwise([0, *accumulate(others)])]
