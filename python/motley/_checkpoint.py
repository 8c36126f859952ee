"""Checkpoints that load at any world size and under any plan.

A checkpoint is a folder `step-N`. It is written under another name and renamed once it is whole and
on disk, so a kill at any moment leaves the earlier checkpoints as they were.
"""

import io
import json
import os
import re
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any, Protocol

import numpy
import torch
import torch.distributed.checkpoint as dcp

from motley._data import Order
from motley._engine import Engine
from motley._launch import Gang

FORMAT_VERSION = 1
KEPT = 2
MANIFEST = "motley.json"
EXTRAS = "extras.pt"


class CheckpointError(RuntimeError):
    """The latest checkpoint does not belong to this script, or cannot be read. Nothing was changed."""


class Stateful(Protocol):
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


@dataclass(frozen=True)
class Checkpoints:
    """Every worker must call save and restore together."""

    folder: Path
    gang: Gang
    engine: Engine
    optimizer: torch.optim.Optimizer
    extras: Mapping[str, Stateful]
    order: Order

    def save(self, step: int, finished_early: bool) -> None:
        partial = self.folder / "partial"
        if self.gang.rank == 0:
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
        self._wait_for_all()
        with _without_empty_groups(self.optimizer):
            self._transfer(dcp.save, _plain(self.engine.state()), partial)
        if self.gang.rank == 0:
            manifest = {"version": FORMAT_VERSION, "step": step, "order": asdict(self.order)}
            manifest["finished_early"] = finished_early
            write_durably(partial / EXTRAS, lambda file: file.write(self._serialise_extras()))
            write_durably(partial / MANIFEST, lambda file: file.write(json.dumps(manifest).encode()))
            _rename_durably(partial, self.folder / f"step-{step}")
            for old in self._complete()[:-KEPT]:
                # Renamed first, so that a half-deleted checkpoint is never taken for a whole one.
                shutil.rmtree(old.rename(partial))
        self._wait_for_all()

    def restore(self) -> tuple[int, bool]:
        """Load the latest checkpoint. Return its step, or 0 if there is none, and whether training finished early."""
        self._serialise_extras()  # better to fail now than at the first save
        complete = self._complete()
        if not complete:
            return 0, False
        try:
            with _without_empty_groups(self.optimizer):
                return self._load(complete[-1])
        except (Exception, dcp.CheckpointException) as cause:
            raise CheckpointError(
                f"cannot resume from {complete[-1]}: {cause}; undo the change to the job, "
                "or start afresh (motley run --fresh, or move that folder away)"
            ) from cause

    def _load(self, path: Path) -> tuple[int, bool]:
        manifest = json.loads((path / MANIFEST).read_text())
        if manifest["version"] != FORMAT_VERSION:
            raise ValueError(f"it has format {manifest['version']}, and this motley package reads {FORMAT_VERSION}")
        for name, value in asdict(self.order).items():
            if manifest["order"][name] != value:
                raise ValueError(f"it was saved with {name}={manifest['order'][name]}, not {value}")

        state = self.engine.state()
        saved = dcp.FileSystemReader(path).read_metadata().state_dict_metadata
        for key in saved:
            if key.startswith("model.") and key[len("model.") :] not in state["model"] and "_extra_state" not in key:
                raise ValueError(f"it has {key}, which this model lacks")
        # A parameter that never had a gradient has no optimiser state to load.
        absent = {
            key: state["optimizer"].pop(key)
            for key in list(state["optimizer"])
            if key.startswith("state.") and f"optimizer.{key}" not in saved
        }
        self._transfer(dcp.load, state, path)
        self.engine.load_state({"model": state["model"], "optimizer": state["optimizer"] | absent})
        extras = torch.load(path / EXTRAS, map_location="cpu", weights_only=True)
        for name, extra in self.extras.items():
            if name not in extras:
                raise ValueError(f"it has no extra named {name!r}")
            extra.load_state_dict(extras[name])
        return manifest["step"], manifest["finished_early"]

    def _serialise_extras(self) -> bytes:
        buffer = io.BytesIO()
        torch.save({name: _plain(extra.state_dict()) for name, extra in self.extras.items()}, buffer)
        buffer.seek(0)
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(buffer):
            raise TypeError(
                f"the extras hold {', '.join(unsafe)}, which PyTorch will not load; return only tensors and plain "
                "values from state_dict(), or allow those types with torch.serialization.add_safe_globals"
            )
        return buffer.getvalue()

    def _transfer(self, save_or_load: Callable[..., object], state: dict[str, Any], path: Path) -> None:
        with warnings.catch_warnings():
            # PyTorch warns of a single process even when told that there is one.
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            save_or_load(state, checkpoint_id=path, no_dist=self.gang.size == 1)

    def _complete(self) -> list[Path]:
        found = (path for path in self.folder.glob("step-*") if re.fullmatch(r"step-\d+", path.name))
        return sorted(found, key=lambda path: int(path.name.removeprefix("step-")))

    def _wait_for_all(self) -> None:
        self.gang.sum([0.0])


def _plain(state: Any) -> Any:
    """Turn NumPy's scalars, which schedules often produce and PyTorch will not load, into Python's."""
    if isinstance(state, numpy.generic):
        return state.item()
    if type(state) is dict:
        return {key: _plain(value) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(_plain, state))
    return state


@contextmanager
def _without_empty_groups(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Groups are stored under their parameters' names, so PyTorch cannot load one that has none."""
    empty = [(at, group) for at, group in enumerate(optimizer.param_groups) if not group["params"]]
    optimizer.param_groups[:] = [group for group in optimizer.param_groups if group["params"]]
    try:
        yield
    finally:
        for at, group in empty:
            optimizer.param_groups.insert(at, group)


def write_durably(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Replace the file whole, or not at all."""
    partial = path.with_name(path.name + ".partial")
    with partial.open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
    _rename_durably(partial, path)


def _rename_durably(source: Path, target: Path) -> None:
    source.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
