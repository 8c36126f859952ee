"""Rewrites operators that cannot be split as they stand: those that name a whole shape, or take a mean."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import mul
from typing import Any

import torch

from motley._engines.shard.builder import Builder, aten, linear, name_of
from motley._engines.shard.graph import Node, Value, values_in

_NONE, _MEAN = 0, 1  # reductions
_RESHAPES = {"view", "reshape", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as"}
_CASTS = {"to", "_to_copy", "type_as", "contiguous", "clone", "alias", "lift_fresh_copy"}
_FILLS = {"zeros": 0, "zero": 0, "ones": 1, "empty": 0, "full": "fill_value", "fill": "value"}
_LOSSES = {"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div", "soft_margin_loss"}
_LOSSES |= {"binary_cross_entropy", "binary_cross_entropy_with_logits"}
_CLASS_LOSSES = {"cross_entropy_loss", "nll_loss_nd"}


def lower(
    build: Builder, function: Any, args: Sequence[Any], kwargs: dict[str, Any], results: list[Value]
) -> list[Value]:
    """Add an operator, or others that give the same results."""
    call = Node(name_of(function), function, tuple(args), dict(kwargs), values_in((args, kwargs)), results)
    if call.name == "broadcast_tensors":
        return [build.expand(x, result.shape) for x, result in zip(call.operands, results, strict=True)]
    if len(results) == 1 and hasattr(function, "_schema"):
        for rewrite in _REWRITES:
            if (result := rewrite(build, call, results[0])) is not None:
                return [result]
    return build.add(function, call.args, call.kwargs, results)


def _shapes(build: Builder, call: Node, out: Value) -> Value | None:
    x = call.operands[0] if call.operands else out
    if call.name in _RESHAPES and x.dtype == out.dtype:
        return build.reshape(x, out.shape)
    if call.name in ("expand", "expand_as", "broadcast_to"):
        return build.expand(x, out.shape)
    if call.name == "copy" or (call.name == "fill" and len(call.operands) == 2):
        source = build.cast(call.operands[1], out.dtype)
        return build.expand(build.reshape(source, source.shape[max(0, source.rank - out.rank) :]), out.shape)
    if (fill := _FILLS.get(call.name.removeprefix("new_").removesuffix("_like"))) is not None:
        return build.full(out, call.arg(fill) if isinstance(fill, str) else fill)
    return None


def _no_ops(build: Builder, call: Node, out: Value) -> Value | None:
    whole_slice = call.name == "slice" and call.operands[0].shape == out.shape
    if call.name == "cat" and 0 < len(parts := [part for part in call.operands if part.size]) < len(call.operands):
        joined = build(aten.cat.default, parts, call.arg("dim")) if len(parts) > 1 else parts[0]
        return build.cast(joined, out.dtype)  # as when a cache of keys starts out empty
    if call.name in _CASTS or whole_slice or (call.name == "dropout" and call.arg("p") == 0):
        x = build.cast(call.operands[0], out.dtype)
        return build(aten.detach.default, x) if x.grad and not build.differentiable else x
    return None


def _means(build: Builder, call: Node, out: Value) -> Value | None:
    if call.name != "mean":
        return None
    return build.mean(build.cast(call.operands[0], out.dtype), call.arg("dim"), bool(call.arg("keepdim")))


def _losses(build: Builder, call: Node, out: Value) -> Value | None:
    """With classes for targets, the mean is over those that count in the whole batch."""
    if call.name not in _LOSSES | _CLASS_LOSSES or call.arg("reduction") == _NONE:
        return None
    named = {argument.name: call.arg(argument.name) for argument in call.function._schema.arguments}  # type: ignore[attr-defined]
    first = build.cast(named.pop("self"), out.dtype)
    each = build(call.function, first, **named | {"reduction": _NONE})
    if call.arg("reduction") != _MEAN:
        return build.sum(each)
    target, weight = call.arg("target"), call.arg("weight")
    if call.name in _LOSSES or target.inexact:
        return build.mean(each)
    counted = build(aten.ne.Scalar, target, call.arg("ignore_index"))
    if weight is not None:
        weights = build(aten.index.Tensor, weight, [build(aten.mul.Tensor, target, counted)])
        counted = build(aten.mul.Tensor, weights, counted)
    return build.cast(build(aten.div.Tensor, build.sum(each), build.sum(counted)), out.dtype)


def _linears(build: Builder, call: Node, out: Value) -> Value | None:
    if call.name == "linear":
        x, weight, bias = call.arg("input"), call.arg("weight"), call.arg("bias")
    elif call.name == "addmm" and call.arg("beta") == call.arg("alpha") == 1 and call.args[0].shape == out.shape[1:]:
        bias, x, weight = call.operands
    elif call.name in ("mm", "matmul"):
        (x, weight), bias = call.operands, None
    else:
        return None
    if weight.rank != 2:
        return None
    # Rows that were flattened for the product get their dimensions back, as the batch may not be the first of them.
    rows = x.shape[:-1]
    if x.rank == 2 and x.reshapes and rows[0] in (products := list(accumulate(x.reshapes.shape, mul))):
        rows = x.reshapes.shape[: products.index(rows[0]) + 1]
    args, result = (build.reshape(x, (*rows, x.shape[-1])), weight, bias), Value((*rows, out.shape[-1]), out.dtype)
    return build.reshape(build.add(linear, args, {"transposed": call.name != "linear"}, [result])[0], out.shape)


_REWRITES: list[Callable[[Builder, Node, Value], Value | None]] = [_shapes, _no_ops, _means, _losses, _linears]


def batch_norm(
    build: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Value, list[Value]]:
    """Return the result and any new running statistics. As sums, the statistics are those of the global batch."""
    others, by_channel = [0, *range(2, x.rank)], (x.shape[1], *[1] * (x.rank - 2))
    wide, updated = build.cast(x, torch.promote_types(x.dtype, torch.float32)), []

    def blend(old: Value, new: Value, scale: float) -> Value:
        new = build(aten.mul.Scalar, build(aten.detach.default, new), momentum * scale)
        return build.cast(build(aten.add.Tensor, build(aten.mul.Scalar, old, 1 - momentum), new), old.dtype)

    mean = build.mean(wide, others) if training or running_mean is None else running_mean
    centred = build(aten.sub.Tensor, wide, build.reshape(mean, by_channel))
    if training or running_variance is None:
        variance, count = build.mean(build(aten.square.default, centred), others), x.size // math.prod(by_channel)
        if running_mean is not None and running_variance is not None:
            updated = [blend(running_mean, mean, 1), blend(running_variance, variance, count / max(1, count - 1))]
    else:
        variance = running_variance
    scale = build(aten.rsqrt.default, build(aten.add.Scalar, variance, eps))
    if weight is not None:
        scale = build(aten.mul.Tensor, scale, weight)
    y = build(aten.mul.Tensor, centred, build.reshape(scale, by_channel))
    if bias is not None:
        y = build(aten.add.Tensor, y, build.reshape(bias, by_channel))
    return build.cast(y, x.dtype), updated
