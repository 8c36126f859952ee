"""Keeps a Hugging Face model's layers from filling the cache for generation, which they do even in training.

A block that runs twice would corrupt it, and it would hold every block's keys and values. The model still makes its
cache: with use_cache off it would mask packed sequences apart, which with a cache it does not.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from motley._engines.blocks import listed_layers
from motley._plan import PlanError

_UNFILLED = "_motley_unfilled"


class Caches:
    def __init__(self, model: nn.Module | None) -> None:
        """With no model, nothing is withheld."""
        self._is_active = self._is_generating = False
        models = [one for one in model.modules() if hasattr(one, "base_model_prefix")] if model is not None else []
        for module in models:
            module.register_forward_pre_hook(self._before_model, with_kwargs=True)
        for layer in {layer for module in models for layer in listed_layers(module)}:
            layer.register_forward_pre_hook(self._before_layer, with_kwargs=True, prepend=True)

    @contextmanager
    def withheld(self) -> Iterator[None]:
        self._is_active = True
        try:
            yield
        finally:
            self._is_active = False

    def _before_model(self, _model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not self._is_active:
            return
        given = [value for value in (*args, *kwargs.values()) if _is_cache(value)]
        self._is_generating = not torch.is_grad_enabled() and bool(given or kwargs.get("use_cache"))
        if any(hasattr(cache, _UNFILLED) or (torch.is_grad_enabled() and cache.get_seq_length()) for cache in given):
            raise PlanError(
                "loss_of has the model go on from a cache of keys and values, which this plan does not keep; "
                "give it each sequence whole, or run the job with `plans: [ddp, fsdp]`"
            )

    def _before_layer(self, _layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._is_active or self._is_generating:
            return None
        return tuple(map(_withhold, args)), {name: _withhold(value) for name, value in kwargs.items()}


def _withhold(value: Any) -> Any:
    if not _is_cache(value):
        return value
    setattr(value, _UNFILLED, True)
    return None


def _is_cache(value: Any) -> bool:
    return not isinstance(value, torch.Tensor) and hasattr(value, "get_seq_length")
