"""What a traced step depends on: the batch's tensors, and the Python values that a trace fixes."""

import copy
import dataclasses
import dis
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from typing import Any, NoReturn

import torch
from torch import nn

from motley._shard.graph import ExportError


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
    values = [*leaves.values(), *getattr(loss_of, "__dict__", {}).values()]
    for module in model.modules():
        values += vars(module).values()
    for cell in getattr(loss_of, "__closure__", None) or ():
        with suppress(ValueError):  # it has no value yet
            values.append(cell.cell_contents)
    if hasattr(loss_of, "__globals__"):
        read = (each.argval for each in dis.get_instructions(loss_of.__code__) if each.opname == "LOAD_GLOBAL")
        values += map(loss_of.__globals__.get, read)
    shapes = [(path, leaf.shape, leaf.dtype) for path, leaf in leaves.items() if isinstance(leaf, torch.Tensor)]
    return (*shapes, *filter(is_setting, values))
