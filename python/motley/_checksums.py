"""Tells a checkpoint that is as it was written from one that has been cut off or changed."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch.distributed.checkpoint as dcp

from motley._disk import MANIFEST
from motley._gang import Gang

_BLOCK_BYTES = 8 << 20


def checksums(folder: Path, gang: Gang) -> dict[str, int]:
    """Return each file's CRC-32. The workers share the reading."""
    names = gang.from_first(sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()))
    return _read(folder, names, gang)


def sealed(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest with its own checksum."""
    rest = {name: value for name, value in manifest.items() if name != "checksum"}
    return rest | {"checksum": zlib.crc32(json.dumps(rest).encode())}


def find_damage(folder: Path, gang: Gang) -> str:
    """Return what is wrong with a checkpoint, if anything. Every worker must call this."""
    with gang.all_or_none():
        manifest = _manifest_in(folder) if gang.rank == 0 else None
    manifest = gang.from_first(manifest)
    if manifest is None:
        return f"{MANIFEST} is damaged"
    if "checksums" not in manifest:
        return gang.from_first(_cut_off(folder) if gang.rank == 0 else "")
    found = _read(folder, list(manifest["checksums"]), gang)
    damaged = [name for name, wanted in manifest["checksums"].items() if found[name] != wanted]
    return f"{damaged[0]} is missing, cut off or changed" if damaged else ""


def _manifest_in(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (ValueError, FileNotFoundError):
        return None
    if not isinstance(manifest, dict):
        return None
    has_checksums = "checksum" in manifest or "checksums" in manifest
    return None if has_checksums and manifest != sealed(manifest) else manifest


def _read(folder: Path, names: list[str], gang: Gang) -> dict[str, int]:
    with gang.all_or_none():
        own = [float(_crc(folder / name) if at % gang.size == gang.rank else 0) for at, name in enumerate(names)]
    return dict(zip(names, map(int, gang.sum(own)), strict=True))


def _crc(path: Path) -> int:
    """Any error but a missing file may pass, and says nothing of the checkpoint."""
    total = 0
    try:
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                total = zlib.crc32(block, total)
    except FileNotFoundError:
        return -1
    return total


def _cut_off(folder: Path) -> str:
    """With no checksums, each file's own format still shows whether its end is there."""
    for path in sorted(folder.iterdir()):
        try:
            if path.name == ".metadata":
                for part in dcp.FileSystemReader(folder).read_metadata().storage_data.values():
                    if (folder / part.relative_path).stat().st_size < part.offset + part.length:
                        return f"{part.relative_path} is cut off"
            elif path.suffix in (".pt", ".pth", ".bin"):
                zipfile.ZipFile(path).close()
            elif path.suffix == ".json":
                json.loads(path.read_bytes())
            elif path.suffix == ".safetensors":
                from safetensors import safe_open  # transformers wrote the file, and needs this package too

                safe_open(path, "pt")
        except Exception as error:
            if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
                raise
            return f"{path.name} is cut off, or names a file that is missing"
    return ""
