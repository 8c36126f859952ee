"""Selective recomputation: a block's second run takes its costly results from the first, and computes only the rest.

These are contexts for torch.utils.checkpoint. Its own create_selective_checkpoint_contexts is not used, as that fails
where a kept result is changed in place, as by ReLU(inplace=True), and has to keep every shard's partial product whole
beside the sum, which under tensor parallelism is more than all the rest.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass
from torch.utils._pytree import tree_map_only

from motley._plan import PlanError
from motley._tensors import tensors_in, written

# Not bmm, with which eager attention makes its scores, nor the experts' grouped products, whose results are as large.
_PRODUCTS = {"aten::mm", "aten::addmm", "aten::_scaled_mm", "aten::convolution"}
_SUMS = {"_c10d_functional::all_reduce", "_c10d_functional::reduce_scatter_tensor"}
_EXCHANGES = {"_c10d_functional::all_to_all_single"}
_ATTENTION = "aten::_scaled_dot_product_"
# These only move values, and save none for the backward pass. So do views.
_MOVES = {"aten::cat", "aten::clone", "aten::_to_copy", "aten::_unsafe_view"}
# A product whose result is this many times as wide as its input, as in LoRA, costs less to redo than to keep.
_THIN = 16
# Their autograd functions work only through PyTorch's operators.
_PLAIN_PACKAGES = ("motley.", "transformers.", "torch.nn.", "torch.distributed.")


@dataclass
class _Kept:
    call: object
    # None if it has to be computed again.
    result: Any
    is_read: bool = False
    # Makes a stand-in for a product that was only summed, and so is not needed while the sum is kept.
    blank: Callable[[], torch.Tensor] | None = None


def is_transparent(result: Any, inputs: Any) -> bool:
    """Whether a block's graph is free of kernels that might overwrite a kept result unseen, as some in Triton do."""
    seen: set[Any] = {None, *(one.grad_fn for one in tensors_in(inputs))}
    nodes: list[Any] = [one.grad_fn for one in tensors_in(result)]
    while nodes:
        node = nodes.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, BackwardCFunction) and not node._forward_cls.__module__.startswith(_PLAIN_PACKAGES):  # type: ignore[attr-defined]
            return False
        nodes += [following for following, _ in node.next_functions]
    return True


class Keeping(TorchDispatchMode):
    """The context of a block's first run."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.kept = deque[_Kept]()
        # By the storage that holds a kept result, and by any that holds a product's values.
        self._held: dict[int, _Kept] = {}
        self._carried: dict[int, list[_Kept]] = {}
        self._sums: list[tuple[_Kept, list[_Kept]]] = []

    def give_up(self, value: Any) -> None:
        """Keep none of these tensors, as they are or may be overwritten."""
        for tensor in tensors_in(value):
            if kept := self._held.get(_storage_of(tensor)):
                kept.result = None

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func._schema.name
        result = func(*args, **kwargs)
        if func.is_view:
            return result
        inputs = tensors_in((args, kwargs))
        if func.namespace == "c10d":  # its collectives do not declare what they write to
            self.give_up(inputs)
        elif func._schema.is_mutable:
            self.give_up(written(func, args, kwargs))
        products = [product for one in inputs for product in self._carried.get(_storage_of(one), ())]
        if name in _MOVES:
            self._carried[_storage_of(result)] = products
        elif name not in _SUMS:
            for product in products:
                product.is_read = True
        if _is_costly(func, args, kwargs):
            self._keep(name, _Kept(_call(func, args), tree_map_only(torch.Tensor, torch.detach, result)), products)
        return result

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)  # type: ignore[no-untyped-call]
        for total, products in self._sums:
            for product in products:
                product.is_read |= total.result is None
        for _, products in self._sums:
            for product in products:
                if not product.is_read and product.result is not None:
                    product.blank, product.result = _blank_maker(product.result), None
        self._held, self._carried, self._sums = {}, {}, []

    def _keep(self, name: str, kept: _Kept, products: list[_Kept]) -> None:
        self.kept.append(kept)
        self._held.update({_storage_of(one): kept for one in tensors_in(kept.result)})
        if name in _PRODUCTS:
            self._carried[_storage_of(kept.result)] = [kept]
        elif name in _SUMS:
            self._sums.append((kept, products))


class Reusing(TorchDispatchMode):
    """The context of its second run."""

    def __init__(self, first: Keeping) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._kept = first.kept

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._kept or not _is_costly(func, args, kwargs):
            return func(*args, **kwargs)
        kept = self._kept.popleft()
        if kept.call != _call(func, args):
            raise PlanError(
                f"a block called {func} out of turn when it ran again; have it do the same each time that it gets "
                "the same input, or run the job without selective"
            )
        if kept.blank:
            return kept.blank()
        return func(*args, **kwargs) if kept.result is None else kept.result

    def __exit__(self, *details: Any) -> None:
        super().__exit__(*details)  # type: ignore[no-untyped-call]
        self._kept.clear()  # a run may stop early, and a graph that is differentiated twice then computes it all


def _is_costly(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    name = func._schema.name
    if func._schema.is_mutable:
        return False
    if name.startswith(_ATTENTION):
        # If dropout were skipped, the random numbers after it would differ.
        given = dict(zip((one.name for one in func._schema.arguments), args, strict=False)) | kwargs
        return not given.get("dropout_p")
    if name == "aten::mm":
        return bool(args[1].shape[0] * _THIN > args[1].shape[1])
    return name in _PRODUCTS or name in _SUMS or name in _EXCHANGES


def _call(func: Any, args: Any) -> object:
    return func, [one.shape for one in args if isinstance(one, torch.Tensor)]


def _storage_of(tensor: Any) -> int:
    while is_traceable_wrapper_subclass(tensor):
        tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def _blank_maker(like: torch.Tensor) -> Callable[[], torch.Tensor]:
    if isinstance(like, DTensor):
        make, spec = _blank_maker(like._local_tensor), like._spec
        return lambda: DTensor(make(), spec, requires_grad=False)
    return partial(torch.empty_strided, like.shape, like.stride(), dtype=like.dtype, device=like.device)
