"""Sparse gradients, which NCCL cannot all-reduce."""

import torch
import torch.distributed as dist
from torch import Tensor, nn


def has_sparse_gradients(model: nn.Module) -> bool:
    return any(getattr(module, "sparse", False) is True for module in model.modules())


def no_rows(parameter: Tensor) -> Tensor:
    """Return a sparse gradient of 0."""
    return _of_rows(parameter.new_empty((1, 0), dtype=torch.long), parameter.detach()[:0], parameter.shape)


def averaged_rows(gradient: Tensor, group: dist.ProcessGroup | None) -> Tensor:
    """Return the mean over the group of a gradient that has only some of its rows."""
    workers, gradient = dist.get_world_size(group), gradient.coalesce()
    rows, values = gradient.indices()[0], gradient.values()
    counts = torch.cat(_gathered(rows.new_tensor([len(rows)]), [1] * workers, group)).tolist()
    rows, values = (torch.cat(_gathered(part, counts, group)) for part in (rows, values / workers))
    return _of_rows(rows[None], values, gradient.shape).coalesce()


def _gathered(part: Tensor, lengths: list[int], group: dist.ProcessGroup | None) -> list[Tensor]:
    padded = part.new_zeros((max(1, *lengths), *part.shape[1:]))
    padded[: len(part)] = part
    parts = [torch.empty_like(padded) for _ in lengths]
    dist.all_gather(parts, padded, group)
    return [one[:length] for one, length in zip(parts, lengths, strict=True)]


def _of_rows(rows: Tensor, values: Tensor, shape: torch.Size) -> Tensor:
    return torch.sparse_coo_tensor(rows, values, shape, check_invariants=False)
