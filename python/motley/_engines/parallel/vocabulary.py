"""Splits a language model's embedding and head by words, and has each worker compute its share of the logits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh

from motley._engines.grid import spans
from motley._engines.parallel.collectives import Group, window
from motley._engines.parallel.sequence_layers import sharded
from motley._engines.parallel.tokens import Hidden, Tokens
from motley._losses.deferred import can_defer
from motley._losses.logits import Logits, Share, project
from motley._patch import patched


def split_words(layers: Sequence[Any], mesh: DeviceMesh) -> None:
    """Tied weights stay tied. The last shard may have fewer words than the others."""
    parts = {whole: sharded(whole, 0, mesh) for whole in nn.ModuleList(layers).parameters()}
    for layer in layers:
        for name, whole in list(layer.named_parameters()):
            layer.register_parameter(name, parts[whole])
        if hasattr(layer, "num_embeddings"):
            layer.forward = partial(_look_up, layer, layer.forward, Group(mesh.get_group()))


def share_head(head: Any, contexts: Group, shards: Group) -> None:
    """It still takes all the tokens, and returns what stands for all the logits."""
    is_split = isinstance(head, nn.Linear) and spans(head.weight, "tp")
    if is_split or contexts.size > 1:
        forward = partial(_project, head) if type(head) is nn.Linear and "forward" not in vars(head) else head.forward
        words = head.out_features if is_split else None
        head.forward = partial(_run_head, forward, contexts, shards if is_split else Group(None), words)


def _per_shard(words: int, shards: Group) -> int:
    return -(-words // shards.size)


@torch._disable_dynamo
def _look_up(layer: Any, forward: Callable[[Tensor], Tensor], shards: Group, words: Tensor) -> Tensor:
    is_known = (words >= 0) & (words < layer.num_embeddings)
    torch._assert_async(is_known.all(), "a token is outside the vocabulary; mend it, or resize the embedding")
    weight, first = layer.weight.to_local(), shards.rank * _per_shard(layer.num_embeddings, shards)
    rows, padding = words - first, -1 if layer.padding_idx is None else layer.padding_idx - first
    nearest = rows.clamp(0, len(weight) - 1)
    with patched(layer, weight=weight, padding_idx=padding if 0 <= padding < len(weight) else None):
        return shards.sum(forward(nearest).masked_fill((nearest != rows)[..., None], 0))


def _project(head: Any, rows: Tensor) -> Tensor:
    weight, bias = (one.to_local() if spans(one, "tp") else one for one in (head.weight, head.bias))
    return project(rows, weight, bias)


@torch._disable_dynamo
def _run_head(
    forward: Callable[[Tensor], Tensor], contexts: Group, shards: Group, words: int | None, hidden: Tensor
) -> Tensor:
    if isinstance(hidden, Hidden) and hidden.value is None and can_defer():
        tokens = hidden.tokens
        own = (tokens.shards.gather if words else tokens.shards.join)(hidden.part, 1)
    else:
        rows = hidden.reshape(1, -1, hidden.shape[-1])
        tokens = Tokens(contexts, Group(None), rows.shape[1])
        own = shards.sum_gradient(tokens.split(rows))
    logits = forward(own)
    share = _Share(tokens, shards, len(own), (*hidden.shape[:-1], words or logits.shape[-1]))
    if isinstance(logits, Logits):
        return logits.as_share_of(share.shape, share, share.all_logits)
    return share.all_logits(logits)


@dataclass(frozen=True)
class _Share(Share):
    """The parts of the context share out the tokens, and the shards the words."""

    tokens: Tokens
    shards: Group
    sequences: int
    # Of all the logits.
    shape: tuple[int, ...]

    def own_labels(self, labels: Tensor) -> Tensor:
        own = self.tokens.own_context(labels.view(self.sequences, self.tokens.length)).flatten()
        return own - self.shards.rank * _per_shard(self.shape[-1], self.shards)

    def losses(self, log_sums: Tensor, picks: Tensor) -> Tensor:
        both = self.shards.join(torch.stack([log_sums, picks])[None], 0)
        own = both[:, 0].logsumexp(0) - both[:, 1].sum(0)
        return self.tokens.all_contexts(own.view(self.sequences, self.tokens.width)).flatten()

    def all_logits(self, own: Tensor) -> Tensor:
        words = self.shape[-1]
        joined = self.shards.join(window(own, 2, 0, _per_shard(words, self.shards)), 2)
        return self.tokens.all_contexts(window(joined, 2, 0, words)).contiguous().view(self.shape)
