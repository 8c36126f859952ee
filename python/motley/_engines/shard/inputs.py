"""What a traced step depends on: the batch's tensors, and the Python values that a trace fixes."""

import copy
import dataclasses
import dis
import functools
from collections.abc import Callable, Collection, Mapping, MutableMapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

import torch
from torch import nn

from motley._engines.shard.graph import ExportError

# The search for settings runs at every step. A longer list or dict is taken to be data.
_MOST_VALUES, _MOST_ITEMS = 2000, 64
# Their globals are caches and counters.
_LIBRARIES = ("torch", "transformers", "numpy")


def map_batch(batch: Any, change: Callable[[str, Any], Any], path: str = "batch") -> Any:
    """Return the batch with each leaf changed. A leaf's path does not depend on the kinds of container around it."""
    if isinstance(batch, Mapping):
        changed = copy.copy(batch) if isinstance(batch, MutableMapping) else {}
        changed.update({key: map_batch(value, change, f"{path}[{key!r}]") for key, value in batch.items()})
        return changed
    if isinstance(batch, list | tuple):
        items = [map_batch(item, change, f"{path}[{at}]") for at, item in enumerate(batch)]
        return getattr(batch, "_make", type(batch))(items)
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        return dataclasses.replace(batch, **map_batch(vars(batch), change, path))
    return change(path, batch)


def leaves_of(batch: Any) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    map_batch(batch, leaves.setdefault)
    return leaves


class Unusable:
    """Takes the place of text or another object in a batch, which the graph would fix at the example's."""

    def __init__(self, path: str) -> None:
        self._path = path

    def _refuse(self, *_: object) -> NoReturn:
        raise ExportError(f"loss_of uses {self._path}, which is not a tensor; make it one")

    __eq__ = __ne__ = __hash__ = __bool__ = __str__ = __len__ = __float__ = __index__ = _refuse


def is_setting(leaf: object) -> bool:
    """These are part of the graph, which is traced again if they change."""
    return leaf is None or isinstance(leaf, bool | int | float)


def settings_of(model: nn.Module, loss_of: Callable[..., Any], leaves: Mapping[str, Any]) -> tuple[object, ...]:
    """Return what a trace is known to fix: the batch's shapes, and the numbers in it, on modules and around loss_of."""
    own = [value for module in model.modules() for value in vars(module).values()]
    shapes = [(path, leaf.shape, leaf.dtype) for path, leaf in leaves.items() if isinstance(leaf, torch.Tensor)]
    return (*shapes, *filter(is_setting, [*leaves.values(), *own, *_within_reach(model, loss_of)]))


def _within_reach(model: nn.Module, loss_of: Callable[..., Any]) -> list[object]:
    """Return the values near loss_of and the modules, nearest first, as in a config object or a dict of weights."""
    found: list[object] = [loss_of, *(type(module).forward for module in model.modules())]
    for module in model.modules():
        found += _public(module)
    seen, most = set(map(id, model.modules())), len(found) + _MOST_VALUES
    for value in found:
        if len(found) < most and id(value) not in seen:
            seen.add(id(value))
            found += _members(value)
    return found


def _members(value: object) -> Collection[object]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return items if len(items) <= _MOST_ITEMS else ()
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if not isinstance(value, FunctionType):
        return () if isinstance(value, torch.Tensor | type | ModuleType) else _public(value)
    members = [*vars(value).values(), *(value.__defaults__ or ())]
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            members.append(cell.cell_contents)
    if value.__globals__.get("__name__", "").partition(".")[0] not in _LIBRARIES:
        members += map(value.__globals__.get, _globals_read(value.__code__))
    return members


def _public(value: object) -> list[object]:
    return [member for name, member in getattr(value, "__dict__", {}).items() if not name.startswith("_")]


@functools.cache
def _globals_read(code: CodeType) -> list[str]:
    return [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
