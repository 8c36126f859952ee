"""Tensors that have a shape and no data, which stand for what another stage holds or computes."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from motley._plan import PlanError
from motley._tensors import tensors_in, written

aten = torch.ops.aten

# These read nothing but their argument's shape, type and device.
SHAPE_ONLY = {
    *(aten.new_empty, aten.new_zeros, aten.new_ones, aten.new_full),
    *(aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like),
    *(aten.rand_like, aten.randn_like, aten.randint_like),
}


class Absent(torch.Tensor):
    """Whatever is computed from one is absent too, at no cost. So no stage can train on a stand-in by mistake."""

    meta: torch.Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, like: torch.Tensor, device: torch.device) -> "Absent":
        meta = to_meta(like).detach() if isinstance(like, torch.nn.Parameter) else to_meta(like)
        layout = {"strides": meta.stride(), "storage_offset": meta.storage_offset(), "dtype": meta.dtype}
        absent: Absent = torch.Tensor._make_wrapper_subclass(cls, meta.shape, device=device, **layout)  # type: ignore
        absent.meta = meta
        return absent

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<a tensor of shape {tuple(self.shape)} on another pipeline stage>"

    @classmethod
    def __torch_dispatch__(cls, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if func.overloadpacket in SHAPE_ONLY:
            return run_on_blanks(func, args, kwargs)
        if func is aten._local_scalar_dense.default or not all(
            isinstance(t, Absent) for t in written(func, args, kwargs)
        ):
            raise PlanError(
                f"{func} needs a value that only another pipeline stage has; "
                "read or store it inside a block or after the last one, or run the job without pp"
            )
        if torch.Tag.nondeterministic_seeded in func.tags:
            run_on_blanks(func, args, kwargs)  # every stage has to draw as many random numbers
        return run_on_shapes(func, args, kwargs)


def to_meta(tensor: torch.Tensor) -> torch.Tensor:
    if isinstance(tensor, Absent):
        return tensor.meta
    if tensor.is_meta:
        return tensor
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def run_on_blanks(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    def blank(absent: Absent) -> torch.Tensor:
        return torch.ones(absent.shape, dtype=absent.dtype, device=absent.device)

    args, kwargs = tree_map_only(Absent, blank, (args, kwargs))
    return func(*args, **kwargs)


def run_on_shapes(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    inputs = tensors_in((args, kwargs))
    device = kwargs.get("device") or next((one.device for one in inputs if not one.is_cpu), torch.device("cpu"))
    shapes, options = tree_map_only(torch.Tensor, to_meta, (args, kwargs))
    if func is aten.index.Tensor:  # a mask's values decide the result's shape
        shapes = (shapes[0], [one.cpu() if type(one) is torch.Tensor else one for one in args[1]])
    result = func(*shapes, **options | ({"device": torch.device("meta")} if "device" in options else {}))
    if isinstance(result, torch.Tensor) and (changed := written(func, args, kwargs)):
        return changed[0]
    return tree_map_only(torch.Tensor, lambda meta: Absent(meta, device), result)
