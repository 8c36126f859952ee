"""Gives each of a replica's workers a part of every sequence, from a decoder's first block to its final norm.

Outside that span every tensor is whole, so a script sees what it would in one process. Inside it, a worker's gradients
are those of its own tokens, times the context degree, since the peers average theirs.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor, nn

from motley._data import mix
from motley._engines.base import Script
from motley._engines.grid import Grid
from motley._engines.parallel.attention import attending
from motley._engines.parallel.collectives import Group
from motley._engines.parallel.decoders import INNER_OUTPUTS, Decoder, attention_of, find_decoder, has_foreign_hooks
from motley._engines.parallel.head import find_head
from motley._engines.parallel.sequence_layers import gathered
from motley._engines.parallel.tokens import Hidden, Tokens
from motley._engines.parallel.vocabulary import share_head
from motley._losses.deferred import scopes
from motley._plan import PlanError
from motley._random import forked_generators, seed_all

# It travels with the other keywords from the decoder to each attention, and so is there when a block runs again.
_KEYWORD = "motley_call"
_CACHES = ("cache", "past_key_values")
_INSTEAD = "or run the job without sp and cp"


@dataclass(frozen=True)
class _Call:
    """One call of the decoder."""

    tokens: Tokens
    # For dropout, if there is any.
    seed: int | None


def split_sequences(script: Script, over_shards: bool, grid: Grid) -> None:
    """Call it once the layers are split and recomputed. It touches no weight."""
    decoder = find_decoder(script)
    assert decoder, "check_plan has found it"
    contexts = Group(grid.context_group if grid.contexts > 1 else None)
    shards = Group(grid.mesh.get_group("tp") if over_shards else None)
    _Sequences(decoder, contexts, shards, grid)
    if head := find_head(script):
        share_head(head, contexts, shards)


class _Sequences:
    def __init__(self, decoder: Decoder, contexts: Group, shards: Group, grid: Grid) -> None:
        self._decoder, self._contexts, self._shards, self._grid = decoder, contexts, shards, grid
        self._signature = inspect.signature(decoder.model.forward)
        self._inside = [part for layer in decoder.split_layers for part in layer.modules()]
        self._call: _Call | None = None
        _wrap(decoder.model, self._run_decoder)
        _wrap(decoder.final_norm, self._run_final_norm)
        for number, block in enumerate(decoder.blocks):
            _wrap(block, partial(self._run_block, number))
            _wrap(attention_of(block), partial(self._run_attention, attention_of(block)))
            _wrap(block.get_submodule("mlp"), self._run_mlp)

    @torch._disable_dynamo
    def _run_decoder(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = self._signature.bind(*args, **kwargs).arguments | kwargs
        self._refuse_parts(given)
        if given.get("input_ids") is not None:
            length = given["input_ids"].shape[-1]
        elif given.get("inputs_embeds") is not None:
            length = given["inputs_embeds"].shape[-2]
        else:
            return forward(*args, **kwargs)  # it says what is missing
        seed = int(torch.randint(1 << 62, (), device="cpu")) if self._drops_out() else None
        self._call = _Call(Tokens(self._contexts, self._shards, length), seed)
        try:
            return forward(*args, **kwargs | {_KEYWORD: self._call})
        finally:
            self._call = None

    def _refuse_parts(self, given: dict[str, Any]) -> None:
        """Whatever is taken from inside the blocks would be of this worker's tokens only."""
        for option in INNER_OUTPUTS:
            if given.get(option, getattr(self._decoder.model.config, option, False)):
                raise PlanError(f"{option} needs whole sequences in the blocks; leave it out, {_INSTEAD}")
        if any(given.get(name) is not None for name in _CACHES):
            raise PlanError(f"a cache of keys and values needs whole sequences; pass use_cache=False, {_INSTEAD}")
        if has_foreign_hooks(self._inside):
            raise PlanError(f"a hook in the blocks would see only a part of the tokens; remove it, {_INSTEAD}")

    def _drops_out(self) -> bool:
        config = vars(self._decoder.model.config)
        has_rates = any(rate for name, rate in config.items() if name.endswith(("dropout", "pdrop", "jitter_noise")))
        return any(part.training and (has_rates or (isinstance(part, nn.Dropout) and part.p)) for part in self._inside)

    @torch._disable_dynamo
    def _run_block(self, number: int, forward: Callable[..., Any], hidden: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        call = _required(kwargs.get(_KEYWORD))
        if number == 0:
            hidden = call.tokens.split(hidden)
        if call.seed is None:
            return forward(hidden, *args, **kwargs)
        # The workers draw alike outside the blocks, but here that would give each part the same masks.
        with forked_generators(self._grid.device):
            seed_all(mix(call.seed, number, self._contexts.rank, self._shards.rank), self._grid.device)
            return forward(hidden, *args, **kwargs)

    def _run_attention(self, attention: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        tokens = _required(kwargs.pop(_KEYWORD, None)).tokens
        hidden, *others = args or [kwargs.pop("hidden_states")]
        kwargs |= {name: None for name in _CACHES if name in kwargs}
        positions = kwargs.get("position_ids")
        if positions is not None:
            kwargs["position_ids"] = tokens.own_context(positions)
        if "position_embeddings" in kwargs:
            kwargs["position_embeddings"] = tuple(map(tokens.own_context, kwargs["position_embeddings"]))
        with attending(attention, tokens, self._grid, positions):
            return forward(gathered(hidden, self._shards), *others, **kwargs)

    def _run_mlp(self, forward: Callable[..., Any], hidden: Tensor) -> Any:
        if torch._C._current_graph_task_id() < 0:  # in the backward pass, it is its block that runs again
            _required(self._call)
        return forward(gathered(hidden, self._shards))

    def _run_final_norm(self, forward: Callable[..., Any], hidden: Tensor) -> Tensor:
        if hidden.requires_grad:
            hidden.register_hook(_refuse_gradient_in_loss)
        return Hidden.joining(forward(hidden), _required(self._call).tokens)


def _wrap(module: nn.Module, run: Callable[..., Any]) -> None:
    """Not hooks, which a call of forward itself would skip."""
    module.forward = update_wrapper(partial(run, module.forward), module.forward)


def _refuse_gradient_in_loss(_gradient: Tensor) -> None:
    if scopes:
        raise PlanError(f"a gradient that loss_of takes would be of a part of the tokens; take none, {_INSTEAD}")


def _required(call: _Call | None) -> _Call:
    if not call:
        raise PlanError(f"the script calls a layer that takes only a part of the tokens; call the model, {_INSTEAD}")
    return call
