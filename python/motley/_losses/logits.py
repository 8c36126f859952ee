"""Logits that note what is done to them on the way to a cross-entropy, which then needs only a tile at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from motley._losses.deferred import Deferred, Scope, can_defer, scopes
from motley._losses.tiles import Formula, Product, log_sums_and_picks
from motley._tensors import tensors_in

_ELEMENT_WISE = {"float", "double", "half", "bfloat16", "to", "contiguous", "clone"}
_ELEMENT_WISE |= {"tanh", "mul", "rmul", "div", "truediv"}
_RESHAPES = {"view", "reshape", "flatten"}
_VIEWS = {"getitem", "transpose", "permute", "movedim", "squeeze"}


class Share:
    """The tokens and words whose logits a worker computes. Here they are all of them."""

    def own_labels(self, labels: Tensor) -> Tensor:
        """Return the labels of this worker's tokens, counted from its first word."""
        return labels

    def losses(self, log_sums: Tensor, picks: Tensor) -> Tensor:
        """Return the loss of every token."""
        return log_sums - picks


@dataclass(frozen=True)
class _Recipe:
    products: tuple[Product, ...]
    formula: Formula
    # Has the logits' shape, and holds the number of each one's token. Its stride along the words is 0.
    places: Tensor
    tokens: int
    words: int
    share: Share
    is_as_projected: bool = True

    def moved(self, places: Tensor) -> "_Recipe":
        return replace(self, places=places, is_as_projected=False)

    @property
    def word_dim(self) -> int | None:
        sizes = enumerate(zip(self.places.shape, self.places.stride(), strict=True))
        return next((dim for dim, found in sizes if found == (self.words, 0)), None)


def project(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """As functional.linear, for a model's head."""
    if not can_defer():
        if scopes:
            scopes[-1].held_all_logits = True
        return functional.linear(hidden, weight, bias)
    rows = hidden.reshape(-1, hidden.shape[-1])
    dtype = functional.linear(rows[:0], weight[:0]).dtype  # autocast may change it
    shape = (*hidden.shape[:-1], len(weight))
    places = _places(shape, hidden.device)
    recipe = _Recipe((Product(rows, weight, bias),), partial(_linear, dtype), places, len(rows), len(weight), Share())
    return Logits.following(recipe, dtype, partial(_all_logits, scopes[-1], dtype), hidden, weight, bias)


class Logits(Deferred):
    _recipe: _Recipe

    @staticmethod
    def following(recipe: _Recipe, dtype: torch.dtype, compute: Any, *sources: Tensor | None) -> "Logits":
        logits = Logits.of(recipe.places.shape, dtype, compute, *sources)
        if not torch.is_grad_enabled():
            recipe = replace(recipe, products=tree_map_only(Tensor, Tensor.detach, recipe.products))
        logits._recipe = recipe
        return logits

    def as_share_of(self, shape: Sequence[int], share: Share, gather: Callable[[Tensor], Tensor]) -> Tensor:
        """Return all workers' logits, of which these are one worker's."""
        if self.value is not None or not self._recipe.is_as_projected:
            return gather(self)
        places = _places(shape, self.device)
        recipe = replace(self._recipe.moved(places), tokens=places[..., 0].numel(), words=shape[-1], share=share)
        return Logits.following(recipe, self.dtype, gather, self)

    def put_off(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        if func is functional.cross_entropy:
            return self._cross_entropy(*args, **kwargs)
        if name == "add" and not kwargs:
            return self._plus(*args)
        recipe, dtype = self._recipe, self.dtype

        def step(tensor: Tensor) -> Any:
            return func(tensor, *args, **kwargs)

        def after(products: Sequence[Product], formula: Formula = recipe.formula) -> Any:
            return step(formula(products))

        if name == "getitem" and _is_mask(args[0]) and args[0].ndim <= (recipe.word_dim or 0) == self.ndim - 1:
            changed = recipe.moved(_widened(step(recipe.places[..., 0]), recipe.words))
        elif tensors_in((args, kwargs)):
            return None
        elif name in _ELEMENT_WISE:
            sample = step(torch.empty(0, dtype=dtype, device=self.device))
            if sample.device != self.device or not sample.is_floating_point():
                return None
            changed, dtype = replace(recipe, formula=after), sample.dtype
        elif name in _RESHAPES and recipe.word_dim == self.ndim - 1:
            sample = step(torch.empty(self.shape, dtype=dtype, device="meta"))
            if sample.dtype != dtype or sample.shape[-1] != recipe.words:
                return None
            changed = recipe.moved(_widened(recipe.places[..., 0].reshape(sample.shape[:-1]), recipe.words))
        elif name in _VIEWS and not (name == "getitem" and _lists_indices(args[0])):
            changed = recipe.moved(step(recipe.places))
        else:
            return None
        return None if changed.word_dim is None else Logits.following(changed, dtype, step, self)

    def _plus(self, other: Any) -> Tensor | None:
        """As when a low-rank adapter adds to the head."""
        if not isinstance(other, Logits) or other.value is not None or other.shape != self.shape:
            return None
        first, second = self._recipe, other._recipe
        if not (first.is_as_projected and second.is_as_projected):
            return None
        count = len(first.products)

        def formula(products: Sequence[Product], left: Formula = first.formula, right: Formula = second.formula) -> Any:
            return left(products[:count]) + right(products[count:])

        recipe = replace(first, products=first.products + second.products, formula=formula)
        return Logits.following(recipe, torch.promote_types(self.dtype, other.dtype), torch.add, self, other)

    def _cross_entropy(self, target: Tensor, ignore_index: int, reduction: str, **options: Any) -> Tensor | None:
        recipe = self._recipe
        is_plain = options.pop("label_smoothing") == 0 and all(option is None for option in options.values())
        if not is_plain or recipe.word_dim != 1 or reduction not in ("none", "sum", "mean"):
            return None
        tokens = recipe.places.select(1, 0)
        if target.dtype != torch.long or target.shape != tokens.shape:
            return None
        counted = target != ignore_index
        is_known = (target >= 0) & (target < recipe.words)
        torch._assert_async((is_known | ~counted).all(), "a label is outside the vocabulary; mend it, or make it -100")
        labels = target.new_zeros(recipe.tokens).index_put((tokens,), target)
        log_sums, picks = log_sums_and_picks(recipe.formula, recipe.products, recipe.share.own_labels(labels))
        losses = recipe.share.losses(log_sums, picks)[tokens].where(counted, 0)
        if reduction != "none":
            losses = losses.sum() / (counted.sum() if reduction == "mean" else 1)
        return losses if torch.is_autocast_enabled(self.device.type) else losses.to(self.dtype)


def _linear(dtype: torch.dtype, products: Sequence[Product]) -> Tensor:
    (product,) = products
    with torch.autocast(product.hidden.device.type, enabled=False):
        return functional.linear(*(one.to(dtype) for one in product if one is not None))


def _all_logits(scope: Scope, dtype: torch.dtype, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    scope.held_all_logits = True
    return _linear(dtype, [Product(hidden, weight, bias)])


def _places(shape: Sequence[int], device: torch.device) -> Tensor:
    return _widened(torch.arange(torch.Size(shape[:-1]).numel(), device=device).view(shape[:-1]), shape[-1])


def _widened(tokens: Tensor, words: int) -> Tensor:
    return tokens[..., None].expand(*tokens.shape, words)


def _is_mask(index: Any) -> bool:
    return isinstance(index, Tensor) and index.dtype == torch.bool


def _lists_indices(index: Any) -> bool:
    """A list may name a token twice, and each has room for only one label."""
    parts = index if isinstance(index, tuple) else (index,)
    return not all(part is ... or isinstance(part, int | slice) for part in parts)
