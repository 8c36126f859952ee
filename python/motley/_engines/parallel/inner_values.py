"""Stops a script from taking values out of a Hugging Face model's blocks, where a worker has only a part of them."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from motley._engines.parallel.decoders import has_foreign_hooks
from motley._plan import PlanError


def guard_inner_values(model: nn.Module, split_parts: Sequence[nn.Module]) -> None:
    """For tensor shards and stages. Each call is checked, as a script may add a hook at any time."""
    inside = [layer for part in split_parts for layer in part.modules() if layer is not part]

    def check(inner: Any, _args: Any, kwargs: dict[str, Any]) -> None:
        asked = kwargs.get("output_attentions")
        if getattr(inner.config, "output_attentions", False) if asked is None else asked:
            raise PlanError(
                "output_attentions needs every head of every block on one worker; "
                "leave it out, or run the job without tp and pp"
            )
        if has_foreign_hooks(inside):
            raise PlanError(
                "a hook inside an attention or an MLP would see only a part of the features; "
                "put it on the block, or run the job without tp"
            )

    for module in model.modules():
        if hasattr(type(module), "base_model_prefix"):
            module.register_forward_pre_hook(check, with_kwargs=True)
