"""Where a worker's part of a tensor lies in the whole."""

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import MetadataIndex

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
