"""Where a worker's part of a tensor lies in the whole."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.metadata import MetadataIndex
from torch.distributed.tensor import DTensor

from motley._tensors import local

Region = tuple[slice, ...]


def parts_of(value: Any) -> list[tuple[Region, torch.Tensor]]:
    """Ask a value of an engine's store, in the way that PyTorch's distributed checkpoints do."""
    if not hasattr(value, "__create_chunk_list__"):
        return [(all_of(value), value.detach())]
    return [
        (
            tuple(slice(start, start + size) for start, size in zip(chunk.offsets, chunk.sizes, strict=True)),
            value.__get_tensor_shard__(MetadataIndex("", chunk.offsets)).detach(),
        )
        for chunk in value.__create_chunk_list__()
        if all(chunk.sizes)
    ]


def all_of(tensor: torch.Tensor) -> Region:
    return tuple(slice(0, size) for size in tensor.shape)


def fill(value: Any, read: Callable[[Region], torch.Tensor]) -> None:
    for region, part in parts_of(value):
        part.copy_(read(region))


def own_part(whole: torch.Tensor, like: DTensor) -> torch.Tensor:
    """Return a copy of the part that this worker would hold. Not by distribute_tensor, for the reason in whole_of."""
    part = whole.new_empty(local(like).shape)
    for region, _ in parts_of(like):
        part.copy_(whole[region])
    return part


def whole_of(tensor: DTensor) -> torch.Tensor:
    """Every worker in the tensor's mesh must call this.

    Where FSDP cuts a tensor shard's rows again, and unevenly, PyTorch 2.8's full_tensor and distribute_tensor take
    them to lie elsewhere than FSDP puts them. Its checkpoints have them right.
    """
    cuts = {axis: one.dim for axis, one in enumerate(tensor.placements) if hasattr(one, "dim")}
    if len(set(cuts.values())) == len(cuts):
        return tensor.full_tensor()
    whole = local(tensor).new_zeros(tensor.shape)
    for region, part in parts_of(tensor):
        whole[region] = part
    for axis in cuts:  # as bytes, which a sum with zeros leaves as they are
        dist.all_reduce(whole.view(torch.uint8), group=tensor.device_mesh.get_group(axis))
    return whole
