"""What a cross-entropy needs of the logits, computed one tile at a time, and again in the backward pass."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

# Large enough for efficient matrix products. Go's cost model has the same numbers.
TILE_TOKENS, TILE_WORDS = 4096, 8192


class Product(NamedTuple):
    """A linear layer's input, with a row for each token, and its parameters, with a row for each word."""

    hidden: Tensor
    weight: Tensor
    bias: Tensor | None


# Makes logits from some products, or a tile of them from parts of those.
Formula = Callable[[Sequence[Product]], Tensor]


def log_sums_and_picks(formula: Formula, products: Sequence[Product], labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return each token's log-sum-exp, and its label's logit, which is 0 if the label is not one of these words."""
    tensors = (one for product in products for one in product)
    found: tuple[Tensor, Tensor] = _Tiled.apply(formula, labels, *tensors)  # type: ignore[no-untyped-call]
    return found


class _Tiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, formula: Formula, labels: Tensor, *tensors: Any) -> tuple[Tensor, Tensor]:
        picks = tensors[0].new_zeros(len(labels), dtype=_precise(tensors[0].dtype))
        log_sums = torch.full_like(picks, -torch.inf)
        for words in _spans(len(tensors[1]), TILE_WORDS):
            for tokens in _spans(len(labels), TILE_TOKENS):
                tile = _tile(formula, _parts(tensors, tokens, words))
                columns, is_here = _columns(labels[tokens], words)
                log_sums[tokens] = torch.logaddexp(log_sums[tokens], tile.logsumexp(1))
                picks[tokens] += tile.gather(1, columns).where(is_here, 0).squeeze(1)
                del tile
        ctx.formula = formula
        ctx.save_for_backward(labels, log_sums, *tensors)
        return log_sums, picks

    @staticmethod
    def backward(ctx: Any, of_log_sums: Tensor, of_picks: Tensor) -> Any:
        labels, log_sums, *tensors = ctx.saved_tensors
        wanted, twice = [at for at, needed in enumerate(ctx.needs_input_grad[2:]) if needed], torch.is_grad_enabled()

        def add_tile(tokens: slice, words: slice, sums: dict[int, Tensor]) -> None:
            with torch.enable_grad():
                parts = _parts(tensors, tokens, words)
                tile = _tile(ctx.formula, parts)
            columns, is_here = _columns(labels[tokens], words)
            of_tile = (tile - log_sums[tokens, None]).exp_() * of_log_sums[tokens, None]
            of_tile.scatter_add_(1, columns, of_picks[tokens, None] * is_here)
            found = torch.autograd.grad(tile, [parts[at] for at in wanted], of_tile, create_graph=twice)
            for at, gradient in zip(wanted, found, strict=True):
                (sums[at][tokens] if _is_hidden(at) else sums[at]).add_(gradient)

        # Tiles add up in 32 bits, as they would inside one product.
        totals = {at: _zeros(tensors[at]) if _is_hidden(at) else torch.empty_like(tensors[at]) for at in wanted}
        for words in _spans(len(tensors[1]), TILE_WORDS):
            of_words = {at: _zeros(tensors[at][words]) for at in wanted if not _is_hidden(at)}
            for tokens in _spans(len(labels), TILE_TOKENS):
                add_tile(tokens, words, totals | of_words)
            for at in of_words:
                totals[at][words] = of_words[at]
        return None, None, *map(totals.get, range(len(tensors)))


def _is_hidden(at: int) -> bool:
    return at % len(Product._fields) == 0


def _parts(tensors: Sequence[Any], tokens: slice, words: slice) -> list[Any]:
    return [one if one is None else one[tokens if _is_hidden(at) else words] for at, one in enumerate(tensors)]


def _tile(formula: Formula, parts: list[Any]) -> Tensor:
    tile = formula([Product(*parts[at : at + len(Product._fields)]) for at in range(len(parts)) if _is_hidden(at)])
    return tile.to(_precise(tile.dtype))


def _columns(labels: Tensor, words: slice) -> tuple[Tensor, Tensor]:
    columns = labels.clamp(words.start, words.stop - 1)
    return columns[:, None] - words.start, (columns == labels)[:, None]


def _spans(length: int, most: int) -> list[slice]:
    return [slice(start, min(start + most, length)) for start in range(0, length, most)]


def _zeros(like: Tensor) -> Tensor:
    return torch.zeros_like(like, dtype=_precise(like.dtype))


def _precise(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)
