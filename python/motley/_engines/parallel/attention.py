"""Attention over sequences that are split, by an exchange that gives each worker all the tokens of some heads.

The model's own attention function then runs on them with the whole mask, so any kernel and any mask stay exact.
PyTorch's context_parallel is not used: its ring takes only plain causal attention, in CUDA's kernels.
"""

import math
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

from torch import Tensor

from motley._engines.grid import Grid
from motley._engines.parallel.collectives import as_autocast, window
from motley._engines.parallel.tokens import Tokens
from motley._patch import patched

_NAME = "motley"


def attending(module: Any, tokens: Tokens, grid: Grid, position_ids: Tensor | None) -> AbstractContextManager[None]:
    """For one call of a Hugging Face attention module. The position_ids are those of all the tokens."""
    _register()
    return patched(module, config=_Config(module.config, partial(_attend, module.config, tokens, grid, position_ids)))


class _Config:
    """Has the module look up Motley's attention function in place of its own."""

    _attn_implementation = _NAME

    def __init__(self, config: Any, attend: Callable[..., Any]) -> None:
        self._config, self.attend = config, attend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)


@cache
def _register() -> None:
    from transformers import AttentionInterface

    AttentionInterface.register(_NAME, lambda module, *args, **kwargs: module.config.attend(module, *args, **kwargs))


def _attend(
    config: Any, tokens: Tokens, grid: Grid, position_ids: Tensor | None, module: Any, /, *args: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    query, key, value, mask = args
    contexts = tokens.contexts
    repeats = contexts.size // math.gcd(key.shape[1], contexts.size)

    def whole(part: Tensor, repeats: int = 1) -> Tensor:
        part = as_autocast(part).transpose(1, 2)
        if repeats > 1:  # so that every worker gets the keys and values that its queries use
            part = part.repeat_interleave(repeats, 2)
        return window(contexts.exchange(part, cut=2, join=1), 1, 0, tokens.length).transpose(1, 2)

    query, key, value = whole(query), whole(key, repeats), whole(value, repeats)
    if isinstance(mask, Tensor) and mask.ndim == 4 and mask.shape[1] > 1:
        mask = mask.chunk(grid.shards * grid.contexts, 1)[grid.shard * grid.contexts + grid.context]
    if "position_ids" in kwargs:  # FlashAttention finds packed sequences by them
        kwargs["position_ids"] = position_ids
    source = sys.modules[type(module).forward.__module__]
    attend = source.ALL_ATTENTION_FUNCTIONS.get_interface(config._attn_implementation, source.eager_attention_forward)
    with patched(module, config=config, num_key_value_groups=query.shape[1] // key.shape[1]):
        result, _ = attend(module, query, key, value, mask, **kwargs)
    return contexts.exchange(window(result, 1, 0, tokens.width * contexts.size), cut=1, join=2), None
