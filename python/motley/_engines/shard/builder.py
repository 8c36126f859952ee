"""Appends operators to a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from motley._engines.shard.graph import OWN_SHAPE, ExportError, Node, Value, values_in
from motley._engines.shard.letters import signature_of

aten = torch.ops.aten

# Their results take only a shape from their operands, if that.
_NO_GRADIENT = {"detach", "rand_like", "randn_like", "randint_like", "bernoulli"}


def value_like(tensor: Any) -> Value:
    if not all(isinstance(length, int) for length in tensor.shape):
        raise ExportError("a tensor has a dynamic shape")
    return Value(tuple(tensor.shape), tensor.dtype)


def name_of(function: Any) -> str:
    name: str = function._schema.name if hasattr(function, "_schema") else function.__name__
    return name.removeprefix("aten::")


@dataclass
class Builder:
    nodes: list[Node] = field(default_factory=list)
    # These apply to the operators that come next.
    module: str = ""
    block: str = ""
    differentiable: bool = True
    autocast: torch.dtype | bool | None = None

    def add(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        results: list[Value] | None = None,
        name: str = "",
    ) -> list[Value]:
        """Without results, their shapes are found by running the operator on the meta device."""
        node = Node(name or name_of(function), function, tuple(args), kwargs, values_in((args, kwargs)), results or [])
        if results is None:
            examples = [torch.empty(value.shape, dtype=value.dtype, device="meta") for value in node.operands]
            node.results = [value_like(result) for result in node.call(examples, (), torch.device("meta"))]
        node.module, node.block, node.autocast = self.module, self.block, self.autocast
        node.differentiable = self.differentiable and node.name not in _NO_GRADIENT
        if getattr(function, "namespace", "") == "aten" and hasattr(function, "_schema"):
            seeded = torch.Tag.nondeterministic_seeded in function.tags  # type: ignore[attr-defined]
            node.signature, node.random = signature_of(node), seeded and node.arg("dropout_p") != 0
        elif function in (linear, _update):
            node.signature = signature_of(node)
        else:
            node.random = True  # for all that is known of it
        for result in node.results:
            result.grad = node.differentiable and result.inexact and any(value.grad for value in node.operands)
        self.nodes.append(node)
        return node.results

    def __call__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Value:
        return self.add(function, args, kwargs)[0]

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """A run of reshapes becomes one, which may keep dimensions apart that those between would have mixed."""
        first = x.reshapes if x.reshapes and x.reshapes.grad == x.grad else x
        if tuple(shape) in (x.shape, first.shape) and (self.differentiable or not x.grad):
            return x if tuple(shape) == x.shape else first
        return self.add(aten.reshape.default, (first, OWN_SHAPE), {}, [Value(tuple(shape), x.dtype, reshapes=first)])[0]

    def expand(self, x: Value, shape: Sequence[int]) -> Value:
        if tuple(shape) == x.shape:
            return x
        return self.add(aten.expand.default, (x, OWN_SHAPE), {}, [Value(tuple(shape), x.dtype)])[0]

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        return x if dtype == x.dtype else self.add(aten.to.dtype, (x, dtype), {}, [Value(x.shape, dtype)])[0]

    def full(self, like: Value, fill: Any) -> Value:
        options = {"dtype": like.dtype, "device": torch.device("cpu")}
        return self.add(aten.full.default, (OWN_SHAPE, fill), options, [Value(like.shape, like.dtype)])[0]

    def sum(self, x: Value, dims: Sequence[int] | None = None, keepdim: bool = False) -> Value:
        return self(aten.sum.dim_IntList, x, list(dims or range(x.rank)), keepdim)

    def mean(self, x: Value, dims: Sequence[int] | None = None, keepdim: bool = False) -> Value:
        """A sum can be split, where the mean of a shard would be weighted wrongly. In 16 bits it might overflow."""
        total = self.sum(self.cast(x, torch.promote_types(x.dtype, torch.float32)), dims, keepdim)
        return self.cast(self(aten.div.Scalar, total, x.size // max(1, total.size)), x.dtype)

    def update(self, buffer: str, new: Value) -> None:
        """Give a buffer a new value once the step is over."""
        self.add(_update, (self(aten.detach.default, new) if new.grad else new,), {"buffer": buffer}, [], "update")


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *, transposed: bool) -> torch.Tensor:
    """A transposed weight is [in, out]."""
    return torch.nn.functional.linear(x, weight.t() if transposed else weight, bias)


def _update(new: torch.Tensor, buffer: str) -> None:
    raise NotImplementedError("the interpreter does this itself")
