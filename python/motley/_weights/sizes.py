"""What the planner has to know of how a script keeps its weights."""

from typing import Any

from torch import nn


def weight_sizes(model: nn.Module, precision: str) -> dict[str, Any]:
    """Return their part of the hello report."""
    tensors = [one for one in (*model.parameters(), *model.buffers()) if not nn.parameter.is_lazy(one)]
    # In mixed precision, those that train are widened to 32 bits before they leave the host.
    least = 1 if precision == "fp32" else 4
    host_bytes = sum(
        one.numel() * max(one.element_size(), least if one.requires_grad else 1) for one in tensors if one.is_cpu
    )
    frozen = [one for one in tensors if isinstance(one, nn.Parameter) and not one.requires_grad]
    wide = sum(one.numel() for one in frozen if one.element_size() >= 4)
    return {"host_bytes": host_bytes, "frozen_fp32": 2 * wide > sum(one.numel() for one in frozen)}
