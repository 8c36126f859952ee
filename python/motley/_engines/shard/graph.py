"""A training step as operators that change nothing in place, and its file."""

import hashlib
import json
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx.node import map_aggregate

GRAPH_VERSION = 1

# Among an operator's arguments, this stands for the shape of the worker's own part of the result.
OWN_SHAPE: Any = object()


class ExportError(RuntimeError):
    """The training step cannot be written as a graph of fixed shapes."""


@dataclass(eq=False)
class Value:
    shape: tuple[int, ...]
    dtype: torch.dtype
    grad: bool = False
    name: str = ""
    # The first tensor in a run of reshapes that ends with this one.
    reshapes: "Value | None" = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def inexact(self) -> bool:
        return self.dtype.is_floating_point or self.dtype.is_complex


@dataclass
class Signature:
    """All that an operator's rules are made from."""

    # A word for each operand and then each result: a letter for each dimension, or a dot if it cannot be split.
    # Splitting a letter that a result lacks leaves partial sums of it.
    words: list[str]
    # Sets of operands, in each of which the operator is linear.
    linear: list[list[int]] = field(default_factory=list)
    # An operand that is added after the sum, and so by only one worker when the sum is split.
    bias: int | None = None
    flops: int = 0
    view: bool = False
    # What the backward pass needs: "in", "out", both or neither.
    keeps: tuple[str, ...] = ("in",)


@dataclass(eq=False)
class Node:
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    operands: list[Value]
    results: list[Value]
    module: str = ""
    block: str = ""
    differentiable: bool = True
    # The type that autocast computes in, False where the script turns it off, or None where it does not say.
    autocast: torch.dtype | bool | None = None
    random: bool = False
    signature: Signature | None = None

    def arg(self, name: str) -> Any:
        """Return an argument by its name in the operator's schema, or None if there is no such argument."""
        schema = getattr(self.function, "_schema", None)
        for position, argument in enumerate(schema.arguments if schema else ()):
            if argument.name == name:
                given = position < len(self.args)
                return self.args[position] if given else self.kwargs.get(name, argument.default_value)
        return self.kwargs.get(name)

    def call(self, operands: Sequence[torch.Tensor], shape: Sequence[int], device: torch.device) -> list[torch.Tensor]:
        remaining = iter(operands)

        def fill(item: Any) -> Any:
            if isinstance(item, Value):
                return next(remaining)
            return device if isinstance(item, torch.device) else shape if item is OWN_SHAPE else item

        args, kwargs = map_aggregate((self.args, self.kwargs), fill)
        results = self.function(*args, **kwargs)
        return [each for each in (results if isinstance(results, list | tuple) else [results]) if each is not None]


def values_in(arguments: Any) -> list[Value]:
    found: list[Value] = []
    map_aggregate(arguments, lambda item: found.append(item) if isinstance(item, Value) else None)
    return found


@dataclass
class Graph:
    inputs: list[Value]
    buffers: list[Value]
    parameters: list[Value]
    nodes: list[Node]
    loss: Value
    # Tensors that the model neither learns nor registers. They are among the buffers.
    constants: dict[Value, torch.Tensor]
    batch: int

    def prune(self) -> None:
        """Drop what neither the loss nor a buffer depends on, and mark only the tensors that get a gradient."""
        needed, reached, updated, kept = {self.loss}, {self.loss}, set(), []
        for node in reversed(self.nodes):
            if node.name == "update" and node.kwargs["buffer"] not in updated:
                updated.add(node.kwargs["buffer"])
            elif needed.isdisjoint(node.results):
                continue
            kept.append(node)
            needed.update(node.operands)
            if any(result.grad and result in reached for result in node.results):
                reached.update(node.operands)
        self.nodes = kept[::-1]
        for sources in (self.inputs, self.buffers, self.parameters):
            sources[:] = sorted((value for value in sources if value in needed), key=lambda value: value.name)
        results = [result for node in self.nodes for result in node.results]
        for number, result in enumerate(results):
            result.name = f"%{number}"
        for value in results + self.parameters:
            value.grad = value.grad and value in reached

    def fingerprint(self) -> str:
        """Two graphs with one fingerprint have the same rules, so a program for one is right for the other."""
        sources = [_tensor(value) for value in self.inputs + self.buffers + self.parameters]
        nodes = [[each.get(key) for key in ("op", "in", "out", "letters", "linear")] for each in map(_op, self.nodes)]
        return hashlib.sha256(json.dumps([sources, nodes, self.loss.name]).encode()).hexdigest()[:32]

    def to_json(self) -> str:
        def lines(items: Any) -> str:
            return "[" + ",".join("\n" + json.dumps(item, separators=(",", ":")) for item in items) + "\n]"

        return (
            f'{{"format":"motley-graph","version":{GRAPH_VERSION},"fingerprint":"{self.fingerprint()}",'
            f'"batch":{self.batch},\n"inputs":{lines(map(_tensor, self.inputs))},\n'
            f'"buffers":{lines(map(_tensor, self.buffers))},\n"parameters":{lines(map(_tensor, self.parameters))},\n'
            f'"operators":{lines(map(_op, self.nodes))},\n"loss":{json.dumps(self.loss.name)}}}\n'
        )


def samples_in(inputs: Sequence[Value]) -> int:
    """Return the commonest first dimension."""
    return statistics.mode([value.shape[0] for value in inputs if value.shape] or [1])


def _tensor(value: Value) -> dict[str, Any]:
    described = {"name": value.name, "shape": value.shape, "item_bytes": value.dtype.itemsize}
    return described | ({"grad": True} if value.grad else {})


def _op(node: Node) -> dict[str, Any]:
    signature, count = node.signature or Signature([]), len(node.operands)
    kept = node.operands * ("in" in signature.keeps) + node.results * ("out" in signature.keeps)
    fields = {
        "op": node.name,
        "module": node.module,
        "block": node.block,
        "in": [value.name for value in node.operands],
        "out": [_tensor(value) for value in node.results],
        "letters": node.signature and f"{','.join(signature.words[:count])}->{','.join(signature.words[count:])}",
        "linear": signature.linear,
        "keeps": [value.name for value in kept] if any(result.grad for result in node.results) else None,
        "flops": signature.flops,
        "view": signature.view,
        "random": node.random,
        "affine": node.name == "linear" and node.operands[1].rank == 2,
    }
    return {name: value for name, value in fields.items() if value}
