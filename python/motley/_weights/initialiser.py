"""Runs a model's own initialisers for a few tensors at a time.

They run on a copy of the model in which only those tensors have memory, so what they do to the rest costs nothing and
draws no random numbers. Each run has a seed of its own, which makes the weights the same whichever worker runs it.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from motley._data import mix
from motley._random import forked_generators, seed_all
from motley._weights.models import adapters_of, is_pretrained, lora_initialisations

_HOST = torch.device("cpu")
_ELSE = "or build the model on the CPU"


class Initialiser:
    """Make it while the model is whole. Tensors go by their names in named_parameters and named_buffers."""

    def __init__(self, model: nn.Module, seed: int) -> None:
        self._seed = seed
        self._model: nn.Module = _outline(model, {})
        self.shapes = dict([*self._model.named_parameters(), *self._model.named_buffers()])
        # How often the constructors changed each in place.
        self._writes = {name: one._version for name, one in (*model.named_parameters(), *model.named_buffers())}
        self._places: dict[torch.Tensor, list[tuple[str, dict[str, Any], str]]] = {}
        for path, module in self._model.named_modules():
            for held in (module._parameters, module._buffers):
                for key, tensor in held.items():
                    if tensor is not None:
                        self._places.setdefault(tensor, []).append((path, held, key))

    def make(self, names: list[str]) -> dict[str, torch.Tensor]:
        """Return the first values of some of one module's tensors."""
        made = self._run(names, blank=0)
        # A whole number has no NaN, so one that was left alone is known by following its blank.
        again = made if all(one.is_floating_point() for one in made.values()) else self._run(names, blank=1)
        for name, value in made.items():
            if value.is_meta or value.shape != self.shapes[name].shape or not torch.equal(value, again[name]):
                raise _not_set(name, self._owner(name))
        return {name: value.detach().to(self.shapes[name].dtype).contiguous() for name, value in made.items()}

    def _run(self, names: list[str], blank: int) -> dict[str, torch.Tensor]:
        places = {name: self._places[self.shapes[name]] for name in names}
        blanks = {name: _blank(self.shapes[name], blank) for name in names}
        # Of the modules that share a weight, the first has the last word.
        paths = list(dict.fromkeys(path for name in names for path, _, _ in places[name]))[::-1]
        chains = [self._chain(path) for path in paths]
        steps = [step for chain in chains for step in _initialisers(chain, names[0])]
        tables: list[Any] = [held for chain in chains for one in chain for held in (one._parameters, one._buffers)]
        before = [dict(held) for held in tables]
        try:
            for name in names:
                for _, held, key in places[name]:
                    held[key] = blanks[name]
            with forked_generators(_HOST), torch.no_grad():
                seed_all(mix(self._seed, "weights", names[0]), _HOST)
                for step in steps:
                    step()
            made = {name: places[name][0][1][places[name][0][2]] for name in names}
        except Exception as cause:
            raise ValueError(
                f"the initialiser of {names[0]} fails while the other modules' weights are on the meta device "
                f"({cause}); set each weight in place and by itself, {_ELSE}"
            ) from cause
        finally:
            for held, saved in zip(tables, before, strict=True):
                held.update(saved)
        if any(inner in adapters_of(outer) for inner, outer in pairwise(chains[-1])):
            self._check_adapter_is_new(made)
        elif not any(is_pretrained(module) or adapters_of(module) for module in chains[-1]):
            self._check_nothing_is_lost(made, blanks)
        return made

    def _check_adapter_is_new(self, made: dict[str, torch.Tensor]) -> None:
        """PEFT initialises an adapter either before it moves it to the meta device, or there and as was done here."""
        for name, value in made.items():
            if self._writes[name] not in (0, value._version):
                raise ValueError(
                    f"{name} was loaded or changed on the meta device, which forgets that; "
                    f"start new adapters with get_peft_model, {_ELSE}"
                )

    def _check_nothing_is_lost(self, made: dict[str, torch.Tensor], blanks: dict[str, torch.Tensor]) -> None:
        for name, value in made.items():
            if value is blanks[name] and 0 < value._version < self._writes[name]:
                raise ValueError(
                    f"{name} was changed as the model was built, which the meta device forgets; move that code into "
                    f"a reset_parameters() method of its module or of one that contains it, {_ELSE}"
                )

    def _chain(self, path: str) -> list[nn.Module]:
        """Return a module and those that contain it, from the inside out."""
        parts = path.split(".") if path else []
        return [self._model.get_submodule(".".join(parts[:depth])) for depth in range(len(parts), -1, -1)]

    def _owner(self, name: str) -> nn.Module:
        return self._model.get_submodule(name.rpartition(".")[0])


def _initialisers(chain: list[Any], name: str) -> Iterator[Callable[[], object]]:
    """Yield them in the order in which the constructors would have run them."""
    for depth, module in enumerate(chain):
        if depth and chain[depth - 1] in adapters_of(module):
            yield _lora_initialiser(module, chain[-1], name)
            return
        for method in ("reset_parameters", "_reset_parameters", *(() if is_pretrained(module) else ("init_weights",))):
            if hasattr(type(module), method) and _needs_no_arguments(getattr(module, method)):
                yield getattr(module, method)
    for depth, module in enumerate(chain):
        if owner := next((one for one in chain[depth:] if is_pretrained(one)), None):
            yield partial(owner._init_weights, module)


def _lora_initialiser(layer: Any, model: nn.Module, name: str) -> Callable[[], object]:
    ways = lora_initialisations(layer, model)
    if ways is None:
        raise ValueError(
            f"{name} cannot be initialised on the meta device, where Motley knows only LoRA with init_lora_weights "
            f"True, False or 'gaussian'; use one of those, {_ELSE}"
        )
    return lambda: [layer.reset_lora_parameters(adapter, way) for adapter, way in ways.items()]


def _needs_no_arguments(method: Callable[..., Any]) -> bool:
    try:
        inspect.signature(method).bind()
    except TypeError:
        return False
    return True


def _not_set(name: str, owner: nn.Module) -> ValueError:
    return ValueError(
        f"{name} is on the meta device, and nothing gives all of it a value; "
        f"set it in {type(owner).__name__}.reset_parameters(), make it with device='cpu', {_ELSE}"
    )


def _blank(like: torch.Tensor, blank: int) -> torch.Tensor:
    value = torch.full(like.shape, math.nan if like.is_floating_point() else blank, dtype=like.dtype, device=_HOST)
    return nn.Parameter(value, like.requires_grad) if isinstance(like, nn.Parameter) else value


def _outline(original: Any, copies: dict[int, Any]) -> Any:
    """Copy a module and those in it, with their tensors on the meta device. All other attributes are shared."""
    if original is None or id(original) in copies:
        return copies.get(id(original))
    if isinstance(original, torch.Tensor):
        meta = torch.empty(original.shape, dtype=original.dtype, device="meta")
        copies[id(original)] = (
            nn.Parameter(meta, original.requires_grad) if isinstance(original, nn.Parameter) else meta
        )
    else:
        copies[id(original)] = module = object.__new__(type(original))
        vars(module).update(vars(original))
        for table in ("_parameters", "_buffers", "_modules"):
            vars(module)[table] = {key: _outline(one, copies) for key, one in vars(original)[table].items()}
    return copies[id(original)]
