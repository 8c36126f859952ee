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
from motley._losses.logits import Logits, Share, project
from motley._patch import patched


def split_words(layers: Sequence[Any], mesh: DeviceMesh) -> None:
    """Tied weights stay tied. The last shard may have fewer words than the others."""
    parts = {whole: sharded(whole, 0, mesh) for whole in nn.ModuleList(layers).parameters()}
    for layer in layers:
        for name, whole in list(layer.named_parameters()):
            layer.register_parameter(name, parts[whole])
        if isinstance(layer, nn.Embedding):
            layer.forward = partial(_look_up, layer, layer.forward, Group(mesh.get_group()))


def share_head(head: Any, contexts: Group, shards: Group) -> None:
    """It still takes all the tokens, and returns what stands for all the logits."""
    is_split = isinstance(head, nn.Linear) and spans(head.weight, "tp")
    if is_split or contexts.size > 1:
        forward = partial(_project, head) if type(head) is nn.Linear and "forward" not in vars(head) else head.forward
        words = head.out_features if is_split else None
        head.forward = partial(_run_head, forward, contexts, shards if is_split else Group(None), words)


def _per_worker(count: int, workers: Group) -> int:
    return -(-count // workers.size)


@torch._disable_dynamo
def _look_up(layer: Any, forward: Callable[[Tensor], Tensor], shards: Group, words: Tensor) -> Tensor:
    is_known = (words >= 0) & (words < layer.num_embeddings)
    torch._assert_async(is_known.all(), "a token is outside the vocabulary; mend it, or resize the embedding")
    weight, first = layer.weight.to_local(), shards.rank * _per_worker(layer.num_embeddings, shards)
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
    rows = hidden.reshape(-1, hidden.shape[-1])
    # A view would keep the whole.
    own = forward(shards.sum_gradient(_own_rows(rows, contexts).clone() if contexts.size > 1 else rows))
    share = _Share(contexts, shards, (*hidden.shape[:-1], words or own.shape[-1]))
    return own.as_share_of(share.shape, share, share.all_logits) if isinstance(own, Logits) else share.all_logits(own)


def _own_rows(rows: Tensor, contexts: Group) -> Tensor:
    width = _per_worker(len(rows), contexts)
    return window(rows, 0, contexts.rank * width, width)


@dataclass(frozen=True)
class _Share(Share):
    """The parts of the context share out the tokens, and the shards the words."""

    contexts: Group
    shards: Group
    shape: tuple[int, ...]

    def own_labels(self, labels: Tensor) -> Tensor:
        return _own_rows(labels, self.contexts) - self.shards.rank * _per_worker(self.shape[-1], self.shards)

    def losses(self, log_sums: Tensor, picks: Tensor) -> Tensor:
        both = self.shards.join(torch.stack([log_sums, picks])[None], 0)
        return self._all_rows(both[:, 0].logsumexp(0) - both[:, 1].sum(0))

    def all_logits(self, own: Tensor) -> Tensor:
        words = self.shape[-1]
        rows = self.shards.join(window(own, 1, 0, _per_worker(words, self.shards)), 1)
        return self._all_rows(window(rows, 1, 0, words)).contiguous().view(self.shape)

    def _all_rows(self, own: Tensor) -> Tensor:
        return window(self.contexts.gather(own, 0), 0, 0, torch.Size(self.shape[:-1]).numel())
