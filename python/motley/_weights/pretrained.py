"""Writes a folder that from_pretrained loads, one file at a time."""

import copy
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial, reduce
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from torch import nn

from motley._disk import sync
from motley._engines.base import Store
from motley._engines.parallel.absent import Absent
from motley._gang import Gang
from motley._patch import patched
from motley._weights import export
from motley._weights.export import Stream
from motley._weights.files import GENERATION_CONFIG
from motley._weights.models import adapters_of, is_pretrained, unwrapped

_SINGLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_ANY_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")

Tensors = dict[str, torch.Tensor]


def save_pretrained(model: nn.Module, store: Store, gang: Gang, folder: Path, source: str | None = None) -> None:
    """Every worker must call this, with the engine unguarded. `source` is what the model's weights came from."""
    inner: Any = model._modules.get("_orig_mod", model)
    weights = store.weights()
    if getattr(inner, "peft_config", None) and hasattr(type(inner), "save_pretrained"):
        weights = {key: weights[key] for key in _keys_for_adapters(model)}
        write = partial(_write_adapters, inner, source)
    elif is_pretrained(inner):
        write = partial(_write_model, inner, source)
    else:
        raise TypeError(f"{type(inner).__name__} is not a Hugging Face model or a PEFT one; use trainer.export()")
    export.on_first_worker(store, weights, gang, lambda stream: _replace_in(folder, partial(write, stream)))


def _replace_in(folder: Path, write: Callable[[Path], None]) -> None:
    """What is there stays until the new files are on disk, and old and new weights are never there together."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        write(Path(name))
        new = sorted((path for path in Path(name).rglob("*") if path.is_file()), key=lambda path: path.name == _INDEX)
        for path in new:
            sync(path)
        if any(_ANY_WEIGHTS.fullmatch(path.name) for path in new):
            for old in folder.iterdir():
                if _ANY_WEIGHTS.fullmatch(old.name):
                    old.unlink()
        for path in new:
            target = folder / path.relative_to(name)
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
    sync(folder)


def _write_model(model: Any, source: str | None, stream: Stream, folder: Path) -> None:
    from safetensors.torch import save_file

    files: list[list[str]] = []
    dtypes, size = set(), 0
    for tensors in _in_files(model, stream):
        save_file(tensors, folder / str(len(files)), metadata={"format": "pt"})
        files.append(list(tensors))
        dtypes |= {one.dtype for one in tensors.values() if one.is_floating_point()}
        size += sum(one.nbytes for one in tensors.values())
        tensors.clear()
    names = (
        [f"model-{at + 1:05}-of-{len(files):05}.safetensors" for at in range(len(files))] if files[1:] else [_SINGLE]
    )
    for at, name in enumerate(names):
        (folder / str(at)).rename(folder / name)
    if files[1:]:
        places = {key: name for name, keys in zip(names, files, strict=True) for key in keys}
        (folder / _INDEX).write_text(json.dumps({"metadata": {"total_size": size}, "weight_map": places}, indent=2))
    config = copy.deepcopy(model.config)
    # from_pretrained rounds all weights to this, and those that trained are in 32 bits.
    config.architectures, config.dtype = [type(model).__name__], reduce(torch.promote_types, dtypes)
    if getattr(model, "_auto_class", None):  # its code is not part of transformers
        from transformers.dynamic_module_utils import custom_object_save

        custom_object_save(model, folder, config=config)
    config.save_pretrained(folder)
    if model.can_generate():
        # Its own save_pretrained refuses settings that from_pretrained accepts.
        _generation_config(model, source).to_json_file(folder / GENERATION_CONFIG)


def _generation_config(model: Any, source: str | None) -> Any:
    """A model that was built from its config lacks the source's, which may name more tokens that end a text."""
    own = copy.deepcopy(model.generation_config)
    own.compile_config = None
    if not source or Path(source).expanduser().is_file() or not own._from_model_config:
        return own
    try:
        stored = own.from_pretrained(str(Path(source).expanduser())).to_diff_dict()
    except OSError:  # it has none
        return own
    settings, derived = own.to_diff_dict(), own.from_model_config(model.config).to_diff_dict()
    changed = {name: value for name, value in settings.items() if value != derived.get(name)}
    return own.from_dict(settings | {"_from_model_config": False} | stored | changed)


def _in_files(model: Any, stream: Stream) -> Iterator[Tensors]:
    """Yield each file's tensors, in the form that the hub has them in. That may join those of one block."""
    tensors: Tensors = {}
    for _, block in groupby(_to_save(model, stream), lambda item: re.findall(r"^.*?\.\d+\.", item[0])):
        if sum(one.nbytes for one in tensors.values()) >= export.HELD_BYTES:
            yield tensors
            tensors = {}
        for key, tensor in _as_stored(model, dict(block)).items():
            tensors[key] = tensor.clone(memory_format=torch.contiguous_format)  # safetensors takes no views
    yield tensors


def _to_save(model: Any, stream: Stream) -> Iterator[tuple[str, torch.Tensor]]:
    """A weight is written once if from_pretrained knows that it is tied."""
    ties = getattr(model, "all_tied_weights_keys", {})
    for key, value, first_key in stream:
        name, first = unwrapped(key), unwrapped(first_key)
        is_repeat = name != first and ties.get(name, name) == ties.get(first, first)
        if isinstance(value, torch.Tensor) and not is_repeat and name not in (model._keys_to_ignore_on_save or ()):
            yield name, value


def _as_stored(model: Any, tensors: Tensors) -> Tensors:
    try:
        from transformers.core_model_loading import revert_weight_conversion
    except ImportError:  # before its release 5, there was only one form
        return tensors
    return dict(revert_weight_conversion(model, tensors))


def _keys_for_adapters(model: Any) -> list[str]:
    """Return all that PEFT may ask for: the frozen matrices of the blocks it never does."""
    adapters = {one for layer in model.modules() for part in adapters_of(layer) for one in part.parameters()}
    return [
        key
        for key, one in model.state_dict(keep_vars=True).items()
        if torch.is_tensor(one)
        and (one.requires_grad or one in adapters or "modules_to_save" in key or not re.search(r"\.\d+\.", key))
    ]


def _write_adapters(model: Any, source: str | None, stream: Stream, folder: Path) -> None:
    for config in model.peft_config.values():
        if source and not config.base_model_name_or_path:
            config.base_model_name_or_path = str(Path(source).resolve()) if Path(source).exists() else source
    weights = {key.removeprefix("_orig_mod."): value for key, value, _ in stream}
    with ExitStack() as undo:
        # PEFT asks the modules what weights they have, and some of those are on another stage.
        for module in model.modules():
            absent = {key: one for key, one in vars(module).items() if isinstance(one, Absent)}
            undo.enter_context(patched(module, _parameters=module._parameters | absent))
        model.save_pretrained(str(folder), state_dict=weights)
