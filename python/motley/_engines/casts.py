"""Limits how many of autocast's 16-bit copies of the weights are kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from motley._plan import PlanError

# Autograd's names for a cast, a transpose, and taking a DTensor's local part.
_CAST = "ToCopyBackward0"
_REARRANGING = (_CAST, "TBackward0", "_ToTorchTensorBackward")


@contextmanager
def without_cast_cache() -> Iterator[None]:
    """Autocast would hold each copy until the end of loss_of, even if the backward pass does not need it."""
    was_enabled = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(was_enabled)


@contextmanager
def sharing_casts() -> Iterator[None]:
    """Have all passes save the same copy of a weight for their backward pass, where each would keep its own.

    Sharing autocast's cache would also share the cast's node, which autograd would then run last in every pass.
    """
    copies: dict[object, torch.Tensor] = {}

    def pack(tensor: torch.Tensor) -> tuple[torch.Tensor, int]:
        recipe = _recipe(tensor)
        saved = copies.setdefault(recipe, tensor.detach()) if recipe else tensor.detach()
        return saved, saved._version

    with without_cast_cache(), torch.autograd.graph.saved_tensors_hooks(pack, _unpack):
        yield


def _unpack(packed: tuple[torch.Tensor, int]) -> torch.Tensor:
    tensor, version = packed
    if tensor._version != version:  # autograd leaves this check to the hooks
        raise PlanError(
            f"a tensor of shape {tuple(tensor.shape)} was changed in place before the backward pass that needs it; "
            "change a copy, or run the job without pp"
        )
    return tensor


def _recipe(tensor: torch.Tensor) -> object:
    """Return what tells a cast of a weight from any other, or None if the tensor is no such thing."""
    node: Any = tensor.grad_fn
    steps = []
    while node and node.name() in _REARRANGING:
        steps.append(node.name())
        node = node.next_functions[0][0]
    weight = getattr(node, "variable", None)
    if _CAST not in steps or not isinstance(weight, nn.Parameter) or tensor._version:
        return None
    return weight, weight._version, tuple(steps), tensor.dtype, tensor.device
