"""Keeps a penalty on a whole weight from counting once for each tensor shard.

The shards add up some whole weights' gradients, as each has that of its own heads or tokens. But each has all of a
penalty's.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction

from motley._engines.base import Script
from motley._engines.grid import spans
from motley._engines.parallel.splits import find_splits
from motley._plan import Plan
from motley._tensors import tensors_in


def with_shared_penalties(script: Script, plan: Plan) -> Script:
    summed = find_splits(script, plan).per_head if plan.tp > 1 else set()
    layers = [layer for layer in script.model.modules() if summed.intersection(layer.parameters(recurse=False))]

    def loss_of(model: nn.Module, batch: Any) -> Any:
        result = script.loss_of(model, batch)
        if readers := _readers(result):
            # FSDP has other parameters in place during a pass.
            inside = {one for layer in layers for one in layer.parameters(recurse=False) if not spans(one, "tp")}
            for node, weights in readers.items():
                if divided := {at for at, weight in weights.items() if weight in inside}:
                    node.register_hook(partial(_divide, divided, plan.tp))
        return result

    return replace(script, loss_of=loss_of) if layers else script


def _readers(result: Any) -> dict[Any, dict[int, Tensor]]:
    """Return the nodes that read weights outside the split layers, each with those weights by position."""
    found: dict[Any, dict[int, Tensor]] = {}
    nodes: list[Any] = [one.grad_fn for one in tensors_in(result)]
    seen = {None}
    while nodes:
        node = nodes.pop()
        # What the shards compute apart reaches the loss through a function with its own backward pass.
        if node in seen or isinstance(node, BackwardCFunction):
            continue
        seen.add(node)
        for at, (source, _) in enumerate(node.next_functions):
            if hasattr(source, "variable"):
                found.setdefault(node, {})[at] = source.variable
            nodes.append(source)
    return found


def _divide(divided: set[int], shards: int, gradients: tuple[Any, ...], _of_results: Any) -> tuple[Any, ...]:
    return tuple(one / shards if at in divided and one is not None else one for at, one in enumerate(gradients))
