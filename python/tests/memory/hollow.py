"""Runs PyTorch at any size in little time and memory, and counts the bytes that its tensors would take.

A large tensor is hollow: it lies on pages that are never touched, and operators on it only work out their results'
shapes. Small tensors are computed as usual, so code that reads a count or a loss gets a number.
"""

import mmap
import sys
import weakref
from contextlib import contextmanager
from functools import cache
from itertools import count
from unittest import mock

import torch
from torch._guards import active_fake_mode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

aten, META = torch.ops.aten, torch.device("meta")
# Tokens, positions and masks of a long sequence stay real.
LARGEST_REAL_FLOATS, LARGEST_REAL_OTHERS = 1 << 20, 16 << 20
NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
PAGES = mmap.mmap(-1, 1 << 39, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE)
FIRST_ADDRESS = torch.frombuffer(PAGES, dtype=torch.uint8, count=1).data_ptr()
# Hollow tensors overlap, but no two start at one address.
OFFSETS = count(0, 64)


def is_hollow(tensor):
    return 0 <= tensor.data_ptr() - FIRST_ADDRESS < len(PAGES)


def tensors_of(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_of(value)


def signature(value):
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(signature, value)) if isinstance(value, list | tuple) else (type(value), value)


@cache
def reads_values(operator):
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags))


@cache
def changes_only_shape(operator):
    return operator.is_view or torch.Tag.inplace_view in operator.tags


@cache
def works_in_place(operator):
    return operator.overloadpacket.__name__.endswith("_") and len(operator._schema.returns) < 2


def is_large(shape):
    return shape.untyped_storage().nbytes() > (
        LARGEST_REAL_FLOATS if shape.is_floating_point() else LARGEST_REAL_OTHERS
    )


def made_up(shape):
    if not is_large(shape):
        return torch.empty_strided(shape.shape, shape.stride(), dtype=shape.dtype).fill_(shape.is_floating_point())
    length = shape.untyped_storage().nbytes() // shape.element_size()
    flat = torch.frombuffer(PAGES, dtype=shape.dtype, count=length, offset=next(OFFSETS))
    return flat.as_strided(shape.shape, shape.stride())


class Outline:
    """What an operator does with arguments of certain shapes, as a run on the meta device shows."""

    def __init__(self, operator, args, kwargs):
        def shape_of(tensor):
            return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

        args, kwargs = tree_map_only(torch.Tensor, shape_of, (args, kwargs))
        if any(argument.name == "device" for argument in operator._schema.arguments):
            kwargs = kwargs | {"device": META, **({"pin_memory": False} if "pin_memory" in kwargs else {})}
        if operator is aten._grouped_mm.default:  # its meta kernel takes only bf16, and the real ones any type
            self.results = operator(args[0].bfloat16(), args[1].bfloat16(), *args[2:], **kwargs).to(args[0].dtype)
        else:
            self.results = operator(*args, **kwargs)
        given = list(tensors_of([args, list(kwargs.values())]))
        self.places = {id(tensor): place for place, tensor in enumerate(given)}
        self._given = given  # keeps those ids apart
        storages = {tensor.untyped_storage()._cdata for tensor in given}
        new = [one for one in tensors_of([self.results]) if id(one) not in self.places]
        self.is_view = any(one.untyped_storage()._cdata in storages for one in new)
        self.is_large = any(map(is_large, new))

    def make_results(self, given):
        def make(shape):
            return given[self.places[id(shape)]] if id(shape) in self.places else made_up(shape)

        is_one = isinstance(self.results, torch.Tensor)
        return make(self.results) if is_one else tree_map_only(torch.Tensor, make, self.results)


class Scale(TorchDispatchMode):
    def __init__(self, communicate):
        super().__init__()
        self._communicate, self._outlines, self._sizes = communicate, {}, {}
        self.now = self.peak = 0
        self.on_device = True

    @classmethod
    def _should_skip_dynamo(cls):
        """Nothing is compiled here, and the wrapper would slow every operator."""
        return False

    @contextmanager
    def weighing(self):
        """FSDP frees a tensor by resizing its storage, which a hollow one only pretends to do."""
        resize, size = torch.UntypedStorage.resize_, torch.UntypedStorage.size

        def pretend_resize(storage, length):
            if storage._cdata in self._sizes:
                self._set_size(storage._cdata, length)
            return resize(storage, length) if storage.resizable() else storage

        def pretend_size(storage):
            return self._sizes.get(storage._cdata, size(storage))

        with mock.patch.multiple(torch.UntypedStorage, resize_=pretend_resize, size=pretend_size), self:
            yield

    def take_peak(self):
        peak, self.peak = self.peak, self.now
        return peak

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if active_fake_mode():
            return operator(*args, **kwargs)
        if set(types) - {torch.Tensor, torch.nn.Parameter}:  # a DTensor comes back as operators on its shard
            return NotImplemented
        if operator.namespace == "c10d":
            return self._communicate(operator, args)
        if operator is torch.ops._c10d_functional.wait_tensor.default:  # its meta kernel makes a copy
            return args[0]
        given = list(tensors_of([args, list(kwargs.values())]))
        is_meta = kwargs.get("device", given[0].device if given else None) == META
        if is_meta or changes_only_shape(operator):
            return operator(*args, **kwargs)
        results = self._run(operator, args, kwargs, given)
        if self.on_device:
            old = {tensor.untyped_storage()._cdata for tensor in given}
            for tensor in tensors_of([results]):
                self._track(tensor.untyped_storage(), old)
        return results

    def _run(self, operator, args, kwargs, given):
        takes_hollow = any(map(is_hollow, given))
        if operator is aten.equal.default and takes_hollow:
            return True
        if operator is aten._local_scalar_dense.default or (reads_values(operator) and not takes_hollow):
            return operator(*args, **kwargs)
        if works_in_place(operator):
            return operator(*args, **kwargs) if not takes_hollow else args[0] if operator._schema.returns else None
        key = operator, signature(args), signature(list(kwargs.items()))
        if key not in self._outlines:
            try:
                self._outlines[key] = Outline(operator, args, kwargs)
            except (NotImplementedError, RuntimeError):
                if takes_hollow:
                    raise
                self._outlines[key] = None
        outline = self._outlines[key]
        if not outline or outline.is_view or not (takes_hollow or outline.is_large):
            return operator(*args, **kwargs)
        results = outline.make_results(given)
        if operator is aten.topk.default:  # a router, which spreads tokens evenly
            chosen = results[1]
            chosen.copy_(torch.arange(chosen.numel()).view(chosen.shape) % args[0].shape[-1])
        elif operator is aten.linalg_vector_norm.default and not outline.is_large:  # so that comparisons pass
            results.zero_()
        elif operator is aten.nll_loss_forward.default:
            results[1].fill_((args[1] != args[4]).sum())
        return results

    def _track(self, storage, old):
        key = storage._cdata
        if key not in self._sizes and key not in old:
            self._sizes[key] = 0
            self._set_size(key, storage.nbytes())
            weakref.finalize(storage, self._forget, key)

    def _set_size(self, key, size):
        self.now += size - self._sizes[key]
        self._sizes[key] = size
        self.peak = max(self.peak, self.now)

    def _forget(self, key):
        self.now -= self._sizes.pop(key)
