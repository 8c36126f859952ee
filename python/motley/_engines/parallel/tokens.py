"""How a replica's workers share out the tokens of a pass."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from motley._engines.parallel.collectives import Group, window
from motley._losses.deferred import Deferred, can_defer


@dataclass(frozen=True)
class Tokens:
    """Each part of the context has a run of every sequence, and each of its shards a run of that.

    Zeros at the end make all runs alike in length.
    """

    contexts: Group
    shards: Group
    length: int

    @property
    def width(self) -> int:
        """The length of a context's run."""
        return -(-self.length // (self.contexts.size * self.shards.size)) * self.shards.size

    def own_context(self, whole: Tensor) -> Tensor:
        return window(whole, 1, self.contexts.rank * self.width, self.width)

    def all_contexts(self, own: Tensor) -> Tensor:
        return window(self.contexts.gather(own, 1), 1, 0, self.length)

    def split(self, whole: Tensor) -> Tensor:
        own = self.own_context(whole)
        # A view would keep the whole.
        return self.shards.split(own, 1) if self.shards.size > 1 else own.clone()

    def join(self, part: Tensor) -> Tensor:
        return self.all_contexts(self.shards.join(part, 1)).contiguous()


class Hidden(Deferred):
    """A decoder's result. It is joined only if more than the head reads it."""

    part: Tensor
    tokens: Tokens

    @staticmethod
    def joining(part: Tensor, tokens: Tokens) -> Tensor:
        if not can_defer():
            return tokens.join(part)
        hidden = Hidden.of((len(part), tokens.length, part.shape[2]), part.dtype, tokens.join, part)
        hidden.part, hidden.tokens = part, tokens
        return hidden

    def put_off(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        """Models take all the positions in a slice, or view it in the shape that it has."""
        is_slicing = name == "getitem" and isinstance(args[0], tuple) and all(type(one) is slice for one in args[0])
        if not is_slicing and name != "view":
            return None
        sample = func(torch.empty(self.shape, dtype=self.dtype, device="meta"), *args, **kwargs)
        is_same = (sample.shape, sample.dtype) == (self.shape, self.dtype)
        return self if is_same and torch.is_grad_enabled() == self._has_autograd else None
