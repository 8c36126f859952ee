"""Finds each of a model's tensors in the files, under the names and in the forms that from_pretrained accepts."""

import re
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from motley._parts import Region, all_of
from motley._weights.files import Files
from motley._weights.models import adapters_of, lora_initialisations, original_of, pretrained_in, unwrapped
from motley._weights.recipes import Conversion, Joined, Recipe

_FLOATS = (torch.float64, torch.float32, torch.bfloat16, torch.float16)
# Many checkpoints lack these, and from_pretrained makes them anew.
_OFTEN_NEW = (r"\bpooler\.", r"\b(mask_token|masked_spec_embed)$", r"\.num_batches_tracked$")
# Buffers that older releases of transformers saved.
_OFTEN_LEFT_OVER = (r"\.inv_freq$", r"\bposition_ids$", r"\battn\.(masked_)?bias$")


def match(model: nn.Module, files: Files) -> dict[torch.Tensor, Recipe]:
    """Return a recipe for each tensor of the state dict, but for adapters and new heads. The model must be whole."""
    own, inners = tensors_by_key(model), pretrained_in(model)
    found: dict[torch.Tensor, Recipe] = {}
    for inner in inners:
        stored = _as_from_pretrained(inner, files)
        for key, tensor in tensors_by_key(inner).items():
            if recipe := stored.get(unwrapped(key)):
                _check_tie(files, key, tensor, found.setdefault(tensor, recipe), recipe)
        _warn_of_left_overs(inner, files, stored)
    for key, tensor in own.items():
        for name in (key, unwrapped(key), unwrapped(key).removeprefix("base_model.model.")):
            if name in files.shapes:
                found.setdefault(tensor, Joined([[name]]))
    for key, tensor in own.items():
        # PEFT's copy of a tied head is not tied, and the files have it only under the embedding's name.
        if (original := own.get(original_of(key), tensor)) in found:
            found.setdefault(tensor, found[original])
    _check_missing(model, inners, files, {key: tensor for key, tensor in own.items() if tensor not in found})
    for key, tensor in own.items():
        if tensor in found:
            _check_fit(files, key, tensor, found[tensor])
    _check_adapters(model, files, found)
    return found


def tensors_by_key(model: nn.Module) -> dict[str, torch.Tensor]:
    held = {*model.parameters(), *model.buffers()}
    return {key: one for key, one in model.state_dict(keep_vars=True).items() if torch.is_tensor(one) and one in held}


def _as_from_pretrained(model: Any, files: Files) -> dict[str, Recipe]:
    """Return what the files hold, by the names of a Hugging Face model."""
    names, prefix = {unwrapped(key): tensor for key, tensor in tensors_by_key(model).items()}, model.base_model_prefix
    try:
        from transformers.conversion_mapping import get_model_conversion_mapping
        from transformers.core_model_loading import WeightConverter, dot_natural_key, rename_source_key
    except ImportError:  # before its release 5, only the prefix could differ
        forms = {key: (key, f"{prefix}.{key}", key.removeprefix(f"{prefix}.")) for key in files.shapes}
        return {next((one for one in forms[key] if one in names), key): Joined([[key]]) for key in forms}
    transforms: list[Any] = get_model_conversion_mapping(model)
    converters = [one for one in transforms if isinstance(one, WeightConverter)]
    renamings = [one for one in transforms if not isinstance(one, WeightConverter)]
    by_pattern = {pattern: converter for converter in converters for pattern in converter.source_patterns}
    recipes: dict[str, Recipe] = {}
    conversions: dict[str, Conversion] = {}
    # In this order, expert 2 comes before expert 10.
    for key in sorted(files.shapes, key=dot_natural_key):
        name, pattern = rename_source_key(key, renamings, converters, prefix, names)
        if name not in names and key in names:
            name, pattern = rename_source_key(key, [], [], prefix, names)
        if pattern is None or name not in names:
            recipes[name] = Joined([[key]])
        else:
            conversion = conversions.setdefault(name, Conversion(by_pattern[pattern], model, name, {}))
            conversion.sources.setdefault(pattern, []).append(key)
    for name, conversion in conversions.items():
        try:
            recipes |= conversion.recipes(files)
        except Exception as cause:
            raise _cannot_join(files, name, cause) from cause
    return recipes


def _first_rows(tensor: torch.Tensor) -> Region:
    """They tell two weights apart, and spare every worker from reading both."""
    return (slice(0, 8), *all_of(tensor)[1:]) if tensor.ndim else ()


def _check_tie(files: Files, key: str, tensor: torch.Tensor, first: Recipe, recipe: Recipe) -> None:
    rows = _first_rows(tensor)
    if recipe is not first and not torch.equal(first.read(files, rows), recipe.read(files, rows)):
        raise files.error(
            f"{key} has values of its own, but the model ties it; before you make the optimiser, "
            f"set model.{key} = torch.nn.Parameter(model.{key}.clone())"
        )


def _check_adapters(model: nn.Module, files: Files, found: dict[torch.Tensor, Recipe]) -> None:
    """DoRA computes its adapters from a layer's weights, and PiSSA changes those too."""
    for name, layer in model.named_modules():
        has_new = any(one not in found for part in adapters_of(layer) for one in part.parameters())
        if not has_new or lora_initialisations(layer, model) is not None:
            continue
        for weight in layer.get_submodule("base_layer").parameters():
            if weight in found and not weight.is_meta:
                rows = _first_rows(weight)
                if not torch.equal(weight[rows], found[weight].read(files, rows).to(weight)):
                    raise files.error(
                        f"it would replace the weights from which the adapters of {name} were made; "
                        "load the model with from_pretrained, and leave out weights="
                    )


def _check_missing(model: nn.Module, inners: list[Any], files: Files, missing: dict[str, torch.Tensor]) -> None:
    adapters = {one for layer in model.modules() for part in adapters_of(layer) for one in _tensors_of(part)}
    missing = {key: tensor for key, tensor in missing.items() if tensor not in adapters}
    # Whatever lies outside the body of a Hugging Face model counts as a head.
    needed = set() if inners else set(missing.values())
    for inner in inners:
        optional = (*_OFTEN_NEW, *(inner._keys_to_ignore_on_load_missing or ()))
        body, tied = _tensors_of(inner.base_model), getattr(inner, "all_tied_weights_keys", {})
        for key, tensor in tensors_by_key(inner).items():
            if unwrapped(key) in tied and any(tensor is one for one in missing.values()):
                _check_is_tied(files, inner, key, tensor)
            if tensor in body and not _matches(unwrapped(key), optional):
                needed.add(tensor)
    if lacking := [key for key, tensor in missing.items() if tensor in needed]:
        raise files.error(f"it lacks {_some(lacking)}; build the model from the config of these weights")
    if missing:
        warnings.warn(f"weights={files.name!r} lacks {_some(list(missing))}, which will start untrained", stacklevel=1)


def _check_is_tied(files: Files, model: Any, key: str, tensor: torch.Tensor) -> None:
    """accelerate's init_empty_weights undoes ties, and the head would pass for a new one."""
    other = model.all_tied_weights_keys[unwrapped(key)]
    if not any(one is tensor and unwrapped(name) == other for name, one in tensors_by_key(model).items()):
        raise files.error(f"it lacks {key}, which should be tied to {other} and is not; call model.tie_weights()")


def _check_fit(files: Files, key: str, tensor: torch.Tensor, recipe: Recipe) -> None:
    try:
        stored = recipe.shape(files)
    except RuntimeError as cause:
        raise _cannot_join(files, key, cause) from cause
    if stored.shape != tensor.shape:
        raise files.error(
            f"{key} has the shape {list(stored.shape)} there, and {list(tensor.shape)} in the model; "
            "build the model from the config of these weights"
        )
    if isinstance(tensor, nn.Parameter) and tensor.dtype in _FLOATS and stored.dtype not in _FLOATS:
        raise files.error(f"{key} is quantised, as {stored.dtype}; name weights in 16 or 32 bits")


def _warn_of_left_overs(model: Any, files: Files, stored: dict[str, Recipe]) -> None:
    """Another task's head is to be expected. More layers than the model has are not."""
    names = {unwrapped(key) for key in tensors_by_key(model)}
    lists = {re.sub(r"\.\d+\..*", ".", name) for name in names if re.search(r"\.\d+\.", name)}
    starts = tuple(lists | {one.removeprefix(f"{model.base_model_prefix}.") for one in lists})
    expected = (*_OFTEN_LEFT_OVER, *(model._keys_to_ignore_on_load_unexpected or ()))
    if left := [name for name in stored if name.startswith(starts) and not (name in names or _matches(name, expected))]:
        warnings.warn(f"weights={files.name!r} has {_some(left)}, which the model lacks", stacklevel=1)


def _cannot_join(files: Files, key: str, cause: Exception) -> ValueError:
    return files.error(f"the parts of {key} do not fit together ({cause}); copy or download the weights again")


def _tensors_of(module: nn.Module) -> set[torch.Tensor]:
    return {*module.parameters(), *module.buffers()}


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(re.search(pattern, name) for pattern in patterns)


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:3]) + (f" and {len(keys) - 3} more" if keys[3:] else "")
