"""Files and folders that appear whole or not at all, wherever a kill lands."""

import io
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import IO

import torch

MANIFEST, FROZEN = "motley.json", "frozen.json"


def write_durably(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        _rename_durably(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def is_loadable(value: object) -> bool:
    """Whether torch.load would take it back without being told to run whatever a file says."""
    file = io.BytesIO()
    try:
        torch.save(value, file)
        file.seek(0)
        torch.load(file, map_location="cpu", weights_only=True)
    except Exception:
        return False
    return True


def publish(partial: Path, target: Path) -> None:
    """Give a finished folder its name. One that had the name goes by NAME.replaced for that moment."""
    replaced = target.with_name(target.name + ".replaced")
    if not (target / MANIFEST).exists():
        discard(target)
    else:
        discard(replaced)
        _rename_durably(target, replaced)
    _rename_durably(partial, target)
    discard(replaced)


def discard(folder: Path) -> None:
    """The manifest goes first, so that a half-deleted folder is never taken for a whole one."""
    (folder / MANIFEST).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def published(folder: Path, prefix: str) -> list[Path]:
    """Return the whole folders that are named by the prefix and a number, in the order of their numbers."""
    found = {}
    for path in sorted(folder.glob(prefix + "*"), reverse=True):
        named = re.fullmatch(r"(\d+)(\.replaced)?", path.name.removeprefix(prefix))
        if named and (path / MANIFEST).exists():
            found[int(named[1])] = path
    return [found[number] for number in sorted(found)]


def _rename_durably(source: Path, target: Path) -> None:
    source.replace(target)
    sync(target.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
