"""torch.export traces through an autograd.Function and loses its backward pass. Here it stays one operator."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.utils.checkpoint import CheckpointFunction

from motley._engines.shard.graph import ExportError

Function = tuple[str, Callable[..., Any]]

_functions: list[Function] = []
_apply = vars(torch.autograd.Function)["apply"]


@torch.library.custom_op("motley::opaque", mutates_args=())
def _opaque(tensors: list[torch.Tensor], number: int) -> list[torch.Tensor]:
    raise NotImplementedError("only for tracing")


@_opaque.register_fake
def _shapes(tensors: list[torch.Tensor], number: int) -> list[torch.Tensor]:
    with mock.patch.object(torch.autograd.Function, "apply", _apply):
        results = _functions[number][1](*tensors)
    return [torch.empty_like(result) for result in (results if isinstance(results, tuple) else [results])]


def _apply_or_record(cls: type[torch.autograd.Function], *args: Any, **kwargs: Any) -> Any:
    # This is how PyTorch runs the custom operators, the one above included.
    if cls.__name__.startswith("GeneratedBackwardFor"):
        return _apply.__func__(cls, *args, **kwargs)
    if cls is CheckpointFunction:
        return args[0](*args[2:])
    is_tensor = [isinstance(arg, torch.Tensor) for arg in args]
    others = [None if tensor else arg for arg, tensor in zip(args, is_tensor, strict=True)]
    several = False

    def call(*tensors: torch.Tensor) -> Any:
        nonlocal several
        remaining = iter(tensors)
        filled = [next(remaining) if tensor else other for other, tensor in zip(others, is_tensor, strict=True)]
        results = _apply.__func__(cls, *filled, **kwargs)
        several = isinstance(results, tuple)
        return results

    _functions.append((cls.__name__, call))
    results = _opaque([arg for arg in args if isinstance(arg, torch.Tensor)], len(_functions) - 1)
    return tuple(results) if several else results[0]


def _refuse_hook(*_: object) -> None:
    raise ExportError("the forward pass sets a hook on a gradient, which a graph loses; use an autograd.Function")


@contextmanager
def keeping_custom_gradients() -> Iterator[list[Function]]:
    """Yield the functions that the graph's motley::opaque operators stand for, by number."""
    global _functions
    _functions = []
    with (
        mock.patch.object(torch.autograd.Function, "apply", classmethod(_apply_or_record)),
        mock.patch.object(torch.Tensor, "register_hook", _refuse_hook),
    ):
        yield _functions
