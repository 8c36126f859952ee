"""Helpers that treat whole and sharded tensors alike."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_leaves

_BUCKET_BYTES = 32 << 20


def local(tensor: torch.Tensor) -> torch.Tensor:
    """Return this worker's part, on the same memory."""
    return tensor._local_tensor.detach() if isinstance(tensor, DTensor) else tensor.detach()


def placed_like(parameter: DTensor, part: torch.Tensor) -> DTensor:
    """Unlike DTensor.from_local, this leaves an offloaded part on the host."""
    return DTensor(part, parameter._spec, requires_grad=False)


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def written(func: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    """Return the arguments that an operator changes in place."""
    declared = func._schema.arguments
    given = dict(zip((one.name for one in declared), args, strict=False)) | kwargs
    return tensors_in([given.get(one.name) for one in declared if one.alias_info and one.alias_info.is_write])


def in_buckets(tensors: Iterable[torch.Tensor], collective: Callable[[torch.Tensor], object]) -> None:
    """Run a collective in place on the tensors' local parts, with the small ones joined together."""

    def flush(bucket: list[torch.Tensor]) -> None:
        joined = torch.cat([part.reshape(-1) for part in bucket])
        collective(joined)
        for part, result in zip(bucket, joined.split([part.numel() for part in bucket]), strict=True):
            part.copy_(result.view_as(part))

    bucket: list[torch.Tensor] = []
    size = 0
    for part in map(local, tensors):
        if part.is_sparse or (part.nbytes >= _BUCKET_BYTES and part.is_contiguous()):
            collective(part)
            continue
        if bucket and (size >= _BUCKET_BYTES or part.dtype != bucket[0].dtype):
            flush(bucket)
            bucket, size = [], 0
        bucket.append(part)
        size += part.nbytes
    if bucket:
        flush(bucket)
