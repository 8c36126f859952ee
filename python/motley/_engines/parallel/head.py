"""Has a Hugging Face model's head put off its logits while loss_of runs."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakSet

from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from motley._engines.base import Script
from motley._engines.blocks import find_blocks
from motley._engines.parallel.absent import Absent
from motley._losses.deferred import deferring
from motley._losses.logits import project
from motley._patch import patched

# The models whose scripts have been seen to need all the logits, on this worker.
held_all_logits: WeakSet[nn.Module] = WeakSet()


def find_head(script: Script) -> nn.Module | None:
    """One inside a block does not count, as FSDP would take its weight away before the loss is computed."""
    models: list[Any] = [one for one in script.model.modules() if hasattr(type(one), "get_output_embeddings")]
    head = models[0].get_output_embeddings() if models else None
    inside = {part for block in find_blocks(script) for part in block.modules()}
    return head if isinstance(head, nn.Module) and head not in inside else None


def projections(script: Script) -> list[nn.Linear]:
    """Return the layers that make logits: the head, or if it is wrapped, the layer in it and its adapters."""
    head = find_head(script)
    layers = [layer for layer in (head.modules() if head else ()) if type(layer) is nn.Linear]
    words = max((layer.out_features for layer in layers), default=0)
    return [layer for layer in layers if layer.out_features == words and "forward" not in vars(layer)]


def with_deferred_logits(script: Script, is_shared: bool) -> Script:
    """With is_shared, a replica's workers each have a part of the tokens or of the words."""
    forwards = {layer: partial(_project, layer) for layer in projections(script)}

    def loss_of(model: nn.Module, batch: Any) -> Any:
        with deferring(is_shared) as scope, ExitStack() as stack:
            for layer, forward in forwards.items():
                if "forward" not in vars(layer):  # a head that is split by words has its own
                    stack.enter_context(patched(layer, forward=forward))
            loss = script.loss_of(model, batch)
        if scope.held_all_logits:
            held_all_logits.add(model)
        return loss

    return replace(script, loss_of=loss_of) if forwards or is_shared else script


def _project(layer: nn.Linear, hidden: Tensor) -> Tensor:
    if isinstance(layer.weight, Absent | DTensor):
        return nn.Linear.forward(layer, hidden)
    return project(hidden, layer.weight, layer.bias)
