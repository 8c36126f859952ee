"""A checksum of a tensor that its shards can compute where they lie, and that is the same under every plan.

It is the sum, modulo 2**64, of each value's bits times a pseudo-random odd number for each of its indices.
"""

from collections.abc import Mapping

import torch
import torch.distributed as dist

from motley._gang import Gang
from motley._parts import Region

# In 32 bits these are exact, so the checksum does not depend on which of them holds the values.
DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_VALUES_AT_ONCE = 1 << 20
_MULTIPLIER = 0x2545F4914F6CDD1D

# For each of a tensor's parts on one worker, where it starts and its share of the sum.
Shares = list[tuple[tuple[int, ...], torch.Tensor]]


def share_of(region: Region, part: torch.Tensor) -> tuple[tuple[int, ...], torch.Tensor]:
    starts = tuple(one.start for one in region)
    return starts, _sum(starts, part)


def add_up(shares: Mapping[str, Shares], gang: Gang) -> dict[str, int]:
    """Return the digest of each tensor that any worker has. A part that several have counts once."""
    listed = [(key, starts, total) for key in shares for starts, total in shares[key]]
    totals = torch.stack([total.to(gang.device) for _, _, total in listed]).tolist() if listed else []
    everyones = [{(key, starts, total) for (key, starts, _), total in zip(listed, totals, strict=True)}] * gang.size
    if gang.size > 1:
        dist.all_gather_object(everyones, everyones[0])
    digests: dict[str, int] = {}
    for key, _, total in set().union(*everyones):
        digests[key] = (digests.get(key, 0) + total) % 2**64
    return digests


def _sum(starts: tuple[int, ...], part: torch.Tensor) -> torch.Tensor:
    if part.numel() > _VALUES_AT_ONCE:
        dim = next(dim for dim, size in enumerate(part.shape) if size > 1)
        rows = max(1, _VALUES_AT_ONCE * part.shape[dim] // part.numel())
        total = part.new_zeros((), dtype=torch.int64)
        for number, piece in enumerate(part.split(rows, dim)):
            total += _sum((*starts[:dim], starts[dim] + number * rows, *starts[dim + 1 :]), piece)
        return total
    total = part.float().view(torch.int32).long()
    for dim in reversed(range(part.ndim)):
        indices = torch.arange(starts[dim], starts[dim] + part.shape[dim], device=part.device)
        mixed = (indices + ((dim + 1) << 40)) * _MULTIPLIER
        total = total.mul_((mixed ^ (mixed >> 29)) * _MULTIPLIER >> 7 | 1).sum(-1)
    return total
