"""Runs loss_of once with no weights and no arithmetic, to see what each block and the loss are computed from."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from motley._engines.parallel.absent import SHAPE_ONLY, Absent, aten, run_on_blanks, run_on_shapes
from motley._patch import restoring
from motley._plan import PlanError
from motley._random import forked_generators
from motley._tensors import tensors_in, written


class Made(NamedTuple):
    """A value that a block made, and either returned or let out in another way."""

    block: int
    returned: bool


# A string is the name of a parameter or buffer.
Sources = frozenset[str | Made]


def rehearse(
    model: nn.Module, blocks: Sequence[nn.Module], names: dict[torch.Tensor, str], loss: Callable[[], Any], device: Any
) -> list[Sources]:
    """Return the sources of each block's result, and then of the loss. The model is left as it was."""
    failure = None
    # A script may log its loss or assert that it is finite, and one of two made-up values will get past that.
    for guess in (0, 1):
        trace = _Trace(len(blocks), device, guess)
        try:
            with restoring(model.modules()), forked_generators(device), torch.no_grad():
                for module in model.modules():
                    for held in (module._parameters, module._buffers):
                        held.update(
                            {key: trace.stand_in(one, names[one]) for key, one in held.items() if one is not None}
                        )
                for number, block in enumerate(blocks):
                    block.forward = partial(trace.run_block, number, block.forward)
                with trace:
                    trace.finish(loss())
            return trace.needs
        except PlanError:
            raise
        except Exception as cause:
            failure = cause
    raise PlanError(
        f"loss_of cannot be cut into stages, as it does not run on shapes alone ({type(failure).__name__}: {failure}); "
        "keep shapes and control flow free of the weights' values, or run the job without pp"
    ) from failure


def order_error(number: int) -> PlanError:
    return PlanError(
        f"block {number} ran out of turn or not at all, and a pipeline runs each block once, in order; "
        "list blocks= in that order and call the model once in loss_of, or run the job without pp"
    )


class _Trace(TorchDispatchMode):
    """Sources are kept by storage, so that a change in place reaches every view."""

    def __init__(self, blocks: int, device: torch.device, guess: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.needs: list[Sources] = []
        self._blocks, self._device, self._guess = blocks, device, guess
        self._sources: dict[torch.UntypedStorage, Sources] = {}
        self._inside: Sources = frozenset()
        self._read: Sources = frozenset()

    def stand_in(self, tensor: torch.Tensor, name: str) -> Any:
        if not isinstance(tensor, nn.Parameter) and not tensor.is_floating_point():
            return tensor.to(self._device, copy=True)  # a counter or a mask may steer the control flow
        return self._absent(tensor, name).requires_grad_(tensor.requires_grad)

    def run_block(self, number: int, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if number != len(self.needs):
            raise order_error(number)
        self._read |= self._sources_of((args, kwargs))
        self._inside = frozenset([Made(number, returned=False)])
        result = forward(*args, **kwargs)
        self._inside = frozenset()
        self._record(result)
        for leaf in tree_leaves(result):
            if not isinstance(leaf, torch.Tensor | int | float | str | None):
                raise PlanError(
                    f"block {number} returns a {type(leaf).__name__}, which cannot be sent to another stage; "
                    "return tensors, alone or in tuples, lists or dicts, or run the job without pp"
                )
        return tree_map_only(torch.Tensor, lambda one: self._absent(one, Made(number, returned=True)), result)

    def finish(self, loss: Any) -> None:
        if len(self.needs) < self._blocks:
            raise order_error(len(self.needs))
        self._record(loss)

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.overloadpacket in SHAPE_ONLY:
            return run_on_blanks(func, args, kwargs)
        if not (sources := self._sources_of((args, kwargs))):
            return func(*args, **kwargs)
        if func is aten._local_scalar_dense.default:
            self._read |= sources
            return torch.tensor(self._guess, dtype=args[0].dtype, device="cpu").item()
        result = run_on_shapes(func, args, kwargs)
        for storage in map(_storage, tensors_in(result) + written(func, args, kwargs)):
            is_view = storage in self._sources and not func._schema.is_mutable
            if not is_view:
                self._sources[storage] = sources | self._inside
        return result

    def _record(self, result: Any) -> None:
        self.needs.append(self._read | self._sources_of(result))
        self._read = frozenset()

    def _absent(self, like: torch.Tensor, source: str | Made) -> Absent:
        absent = Absent(torch.empty(like.shape, dtype=like.dtype, device="meta"), self._device)
        self._sources[_storage(absent)] = frozenset([source])
        return absent

    def _sources_of(self, value: Any) -> Sources:
        return frozenset().union(*(self._sources.get(_storage(one), ()) for one in tensors_in(value)))


def _storage(tensor: torch.Tensor) -> torch.UntypedStorage:
    return (tensor.meta if isinstance(tensor, Absent) else tensor).untyped_storage()
