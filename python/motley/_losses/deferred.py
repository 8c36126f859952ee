"""Tensors that are too large to compute unless a script turns out to read them."""

import gc
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.utils._pytree import tree_map_only

_Kind = TypeVar("_Kind", bound="Deferred")
_NEED_NO_VALUES = {
    *("shape", "size", "ndim", "dim", "numel", "len", "dtype", "is_floating_point", "element_size"),
    *("device", "is_cuda", "is_cpu", "is_meta", "layout", "is_sparse", "is_nested", "requires_grad", "grad_fn"),
}


def _saving_hooks() -> object:
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


@dataclass
class Scope:
    """One call of loss_of."""

    made: list["weakref.ref[Deferred]"] = field(default_factory=list)
    held_all_logits: bool = False
    # A pipeline saves tensors through hooks of its own, which do not mean that anything runs again.
    saving_hooks: object = field(default_factory=_saving_hooks)


scopes: list[Scope] = []


@contextmanager
def deferring(is_shared: bool) -> Iterator[Scope]:
    """What the script keeps is computed at the end, as the weights will soon be sharded again or changed.

    With is_shared, that takes other workers, so garbage that only some of them have collected must not count.
    """
    scope = Scope()
    scopes.append(scope)
    try:
        yield scope
        if is_shared and any(one.value is None for one in _alive(scope.made)):
            gc.collect()
        for one in _alive(scope.made):
            one.computed()
    finally:
        scopes.pop()


def can_defer() -> bool:
    """Not in code that is traced, or that runs again in the backward pass and must then do the same."""
    if not scopes or is_compiling() or torch._C._are_functorch_transforms_active():
        return False
    is_checkpointed = _saving_hooks() != scopes[-1].saving_hooks
    is_in_autograd_function = not torch._C._is_fwd_grad_enabled()
    return not is_checkpointed and not is_in_autograd_function


class Deferred(Tensor):
    """Stands for compute(*sources). Any use that a subclass cannot put off computes it, and then goes to the result."""

    value: Tensor | None
    _compute: Callable[..., Tensor]
    _sources: tuple[Any, ...]
    _users: list["weakref.ref[Deferred]"]
    _has_autograd: bool

    @classmethod
    def of(
        cls: type[_Kind], shape: Any, dtype: torch.dtype, compute: Callable[..., Tensor], *sources: Tensor | None
    ) -> _Kind:
        made: _Kind = _Link.apply(cls, shape, dtype, compute, *sources)  # type: ignore[no-untyped-call]
        made.value, made._compute, made._sources, made._users = None, compute, sources, []
        made._has_autograd = torch.is_grad_enabled()
        for listed in (scopes[-1].made, *(one._users for one in sources if isinstance(one, Deferred))):
            listed.append(weakref.ref(made))
        return made

    def put_off(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        """Return func(self, *args, **kwargs) without computing self, if that can be done."""
        return None

    def computed(self) -> Tensor:
        """All that was derived from it is computed too, so that a change in place reaches its views and no others."""
        sources = _computed(self._sources)
        if self.value is None:
            with torch.inference_mode(False), torch.set_grad_enabled(self._has_autograd):
                self.value = self._compute(*sources)
            self._sources = ()
            for user in _alive(self._users):
                user.computed()
        return self.value

    @classmethod
    @torch._disable_dynamo
    def __torch_function__(cls, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if args and isinstance(args[0], Deferred) and args[0].value is None:
            name = (
                (func.__self__ if func.__name__ == "__get__" else func).__name__.removeprefix("__").removesuffix("__")
            )
            if name in _NEED_NO_VALUES:
                with torch._C.DisableTorchFunctionSubclass():
                    return func(*args, **kwargs)
            if scopes and (result := args[0].put_off(name, func, args[1:], kwargs)) is not None:
                return result
        return func(*_computed(args), **_computed(kwargs))

    @classmethod
    def __torch_dispatch__(cls, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(Deferred, lambda one: one.computed().detach(), (args, kwargs or {}))
        return func(*args, **kwargs)


class _Link(torch.autograd.Function):
    """Carries the gradient where a Deferred is not replaced by its value, as in a script's own autograd function."""

    @staticmethod
    def forward(ctx: Any, kind: type, shape: Any, dtype: torch.dtype, compute: Any, *sources: Any) -> Any:
        ctx.compute = compute
        # A hook that packs saved tensors would compute these.
        ctx.deferred = {at: one for at, one in enumerate(sources) if isinstance(one, Deferred)}
        ctx.save_for_backward(*(None if at in ctx.deferred else one for at, one in enumerate(sources)))
        return Tensor._make_wrapper_subclass(kind, shape, dtype=dtype, device=sources[0].device)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        needs, twice = ctx.needs_input_grad[4:], torch.is_grad_enabled()
        with torch.enable_grad():
            saved = [ctx.deferred.get(at, one) for at, one in enumerate(ctx.saved_tensors)]
            sources = tree_map_only(Tensor, lambda one: one.view_as(one), saved)
            wanted = [one for one, needed in zip(sources, needs, strict=True) if needed]
            found = iter(torch.autograd.grad(ctx.compute(*sources), wanted, gradient, create_graph=twice))
        return None, None, None, None, *(next(found) if needed else None for needed in needs)


def _computed(values: Any) -> Any:
    return tree_map_only(Deferred, Deferred.computed, values)


def _alive(references: list["weakref.ref[Deferred]"]) -> list[Deferred]:
    return [one for one in (reference() for reference in references) if one is not None]
