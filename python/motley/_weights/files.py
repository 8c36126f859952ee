"""Finds the files that `weights=` names, and maps their tensors into memory, so that only what is used is read."""

import json
import re
from pathlib import Path
from typing import Any

import torch

GENERATION_CONFIG = "generation_config.json"
_SINGLE_FILES = ("model.safetensors", "pytorch_model.bin")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class Files:
    """`revision` is the commit of a model on the hub, and None for one on disk."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self.revision, self.path = name, None, Path(name).expanduser().absolute()
        if not self.path.exists():
            self.path = self._download(revision)
            self.revision = self.path.name
        self._pickled: dict[Path, dict[str, torch.Tensor]] = {}
        self._paths: dict[str, Path] = {}
        self._stamps: dict[Path, object] = {}
        # Each tensor's shape and type, on the meta device.
        self.shapes: dict[str, torch.Tensor] = {}
        paths = _files_in(self.path)
        if not paths:
            raise self.error(f"it has no {' or '.join(_SINGLE_FILES)}; name a folder that save_pretrained wrote")
        for path in paths:
            try:
                self._stamps[path] = _stamp(path)
                shapes = self._shapes_in(path)
            except Exception as cause:
                raise self.error(f"{path.name} cannot be read ({cause}); copy or download it again") from cause
            self.shapes |= shapes
            self._paths |= dict.fromkeys(shapes, path)

    def read(self, key: str) -> torch.Tensor:
        path = self._paths[key]
        if path in self._pickled:
            return self._pickled[path][key]
        # Opened for each tensor, so that the pages which were read do not stay with this process.
        with _open_safetensors(path) as file:
            return file.get_tensor(key)  # type: ignore[no-any-return]

    def have_changed(self) -> bool:
        try:
            return any(_stamp(path) != stamp for path, stamp in self._stamps.items())
        except OSError:
            return True

    def error(self, what: str) -> ValueError:
        return ValueError(f"cannot load weights={self.name!r}: {what}")

    def _shapes_in(self, path: Path) -> dict[str, torch.Tensor]:
        if path.suffix == ".safetensors":
            with _open_safetensors(path) as file:
                return {key: file.get_tensor(key).to("meta") for key in file.keys()}  # noqa: SIM118
        self._pickled[path] = saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        return {key: value.to("meta") for key, value in saved.items() if isinstance(value, torch.Tensor)}

    def _download(self, revision: str | None) -> Path:
        if not _HUB_NAME.fullmatch(self.name):
            raise self.error("there is no such file or folder")
        try:
            from huggingface_hub import snapshot_download

            # Many models are there in both formats.
            for single in map(Path, _SINGLE_FILES):
                patterns = [f"{single}", f"{single}.index.json", f"{single.stem}*-of-*{single.suffix}"]
                patterns.append(GENERATION_CONFIG)
                folder = Path(snapshot_download(self.name, revision=revision, allow_patterns=patterns))
                if _files_in(folder):
                    break
        except Exception as cause:
            reason = str(cause).partition("\n")[0]
            raise self.error(f"there is no such folder, and the Hugging Face hub did not give it: {reason}") from cause
        return folder


def _files_in(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    for name in _SINGLE_FILES:
        if (path / name).exists():
            return [path / name]
        if (index := path / f"{name}.index.json").exists():
            return [path / one for one in sorted(set(json.loads(index.read_text())["weight_map"].values()))]
    return []


def _stamp(path: Path) -> object:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _open_safetensors(path: Path) -> Any:
    from safetensors import safe_open  # it comes with transformers, and other scripts need neither

    return safe_open(path, "pt")
