"""Gives a model its first weights, from `weights=` or its own initialiser, once it has been laid out."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from motley._engines.base import Engine, Script
from motley._engines.empty import become
from motley._gang import Gang
from motley._parts import all_of, fill
from motley._weights import digests
from motley._weights.files import Files
from motley._weights.frozen import Frozen
from motley._weights.initialiser import Initialiser
from motley._weights.matching import match, tensors_by_key
from motley._weights.recipes import Joined

# Fills tensors, by their keys in the state dict.
Loader = Callable[[dict[str, torch.Tensor]], None]


class Start:
    """Make it while the model is whole. It gives the buffers their values at once, as a layout may depend on them.

    With a `checkpoint`, which loads the saved buffers, nothing else is read or initialised.
    """

    def __init__(self, script: Script, weights: str | None, seed: int, checkpoint: Loader | None) -> None:
        model = script.model
        empty = {one: name for name, one in (*model.named_parameters(), *model.named_buffers()) if one.is_meta}
        self._files = Files(weights) if weights and not checkpoint else None
        own = tensors_by_key(model) if empty or self._files else {}
        keys: dict[torch.Tensor, list[str]] = {}
        for key, tensor in own.items():
            keys.setdefault(tensor, []).append(key)
        _check_can_be_filled(model, [name for one, name in empty.items() if _is_parameter(one) and one not in keys])
        _drop_empty_state(script.optimizer)

        found = match(model, self._files) if self._files else {}
        self._recipes = {key: found[tensor] for key, tensor in own.items() if tensor in found}
        self._frozen = {
            key: (recipe, torch.empty_like(own[key], device="meta"))
            for key, recipe in self._recipes.items()
            if isinstance(recipe, Joined) and _is_frozen(own[key])
        }
        new = {one: name for one, name in empty.items() if one not in found and not (checkpoint and one in keys)}
        # The keys of each parameter that is to be initialised, by its name.
        self._new = {name: keys[one] for one, name in new.items() if _is_parameter(one)}
        if new:
            self._initialiser = Initialiser(model, seed)
            self._initialise_buffers({name: one for one, name in new.items() if not _is_parameter(one)}, keys)
        stored = {keys[one][0]: one for one in empty if one.is_meta and not _is_parameter(one)}
        for key, buffer in stored.items():
            become(buffer, torch.zeros_like(buffer, device="cpu"))
            if self._files:
                buffer.copy_(self._recipes[key].read(self._files, all_of(buffer)))
        if checkpoint and stored:
            checkpoint(stored)

    def fill(self, engine: Engine, gang: Gang, frozen: Frozen | None = None) -> None:
        """Every worker must call this. Each reads only its own parts from the files."""
        if not (self._files or self._new):
            return
        with engine.unguarded():
            weights = engine.store.weights()
            with gang.all_or_none():
                for key in weights:
                    if self._files and key in self._recipes:
                        fill(weights[key], partial(self._recipes[key].read, self._files))
            self._initialise(weights, gang)
            engine.store.load_weights(weights)
        if frozen and self._files and self._frozen:
            frozen.remember(self._files, self._frozen, weights)

    def _initialise_buffers(self, buffers: dict[str, torch.Tensor], saved: Iterable[torch.Tensor]) -> None:
        """Those that are not saved go apart from the rest, so that they come out the same at a resume."""
        for is_saved in (False, True):
            for names in _by_module(name for name, one in buffers.items() if (one in saved) == is_saved):
                for name, value in self._initialiser.make(names).items():
                    become(buffers[name], value)

    def _initialise(self, weights: dict[str, Any], gang: Gang) -> None:
        """In each round, every worker makes one module's weights and hands them to the others."""
        modules = _by_module(self._new)
        for first in range(0, len(modules), gang.size):
            turns = modules[first : first + gang.size]
            with gang.all_or_none():
                made = self._initialiser.make(turns[gang.rank]) if gang.rank < len(turns) else {}
            for maker, names in enumerate(turns):
                for name in names:
                    if maker == gang.rank:
                        whole = made.pop(name).to(gang.device)
                    else:
                        whole = torch.empty_like(self._initialiser.shapes[name], device=gang.device)
                    if gang.size > 1:
                        dist.broadcast(whole, src=maker)
                    for key in weights.keys() & self._new[name]:
                        fill(weights[key], whole.__getitem__)
                    del whole


def _by_module(names: Iterable[str]) -> list[list[str]]:
    modules: dict[str, list[str]] = {}
    for name in names:
        modules.setdefault(name.rpartition(".")[0], []).append(name)
    return list(modules.values())


def _is_parameter(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, nn.Parameter)


def _is_frozen(tensor: torch.Tensor) -> bool:
    return type(tensor) is nn.Parameter and not tensor.requires_grad and tensor.dtype in digests.DTYPES


def _check_can_be_filled(model: nn.Module, unsaved: list[str]) -> None:
    if unsaved:
        raise ValueError(f"{unsaved[0]} is on the meta device and not in state_dict(); make it with device='cpu'")
    for path, module in model.named_modules():
        if getattr(getattr(module, "_hf_hook", None), "offload", False):
            raise ValueError(
                f"device_map has offloaded {path or 'the model'}; leave that out, "
                "or build the model from its config on the meta device and pass weights="
            )
        for key, value in vars(module).items():
            if isinstance(value, torch.Tensor) and value.is_meta:
                raise ValueError(
                    f"{f'{path}.{key}'.lstrip('.')} is on the meta device, and is neither a parameter nor a buffer; "
                    "register it as a buffer and set it in reset_parameters(), or build the model on the CPU"
                )


def _drop_empty_state(optimizer: torch.optim.Optimizer) -> None:
    """Adagrad makes its state in its constructor, and the engine has it made again at a step."""
    for parameter in [one for one, state in optimizer.state.items() if one.is_meta and state]:
        if not isinstance(optimizer, torch.optim.Adagrad):
            raise ValueError("the optimiser has state for weights on the meta device; build the model on the CPU")
        del optimizer.state[parameter]
