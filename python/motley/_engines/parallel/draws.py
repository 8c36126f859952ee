"""Makes stages on unlike GPUs draw the same random numbers before their blocks.

PyTorch's CUDA kernels deal a generator's numbers out to as many threads as the GPU runs at once. So one seed fills a
large tensor differently on an A100 and an H100, and the last stage would not know the noise that the first has added.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import tree_map_only

from motley._engines.grid import Grid
from motley._tensors import tensors_in

# Attention and recurrent layers are tagged as random too, for their dropout, but their kernels need a GPU.
_FUSED = ("attention", "rnn")


def draw_alike(grid: Grid) -> bool:
    """Whether all workers do so by themselves. Every worker must call this."""
    if grid.device.type != "cuda":
        return True
    gpu = torch.cuda.get_device_properties(grid.device)
    return len(set(grid.gather_objects((gpu.multi_processor_count, gpu.max_threads_per_multi_processor)))) == 1


class HostDraws(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._is_entered = self._is_stopped = False

    @contextmanager
    def until_stopped(self) -> Iterator[None]:
        self._is_entered, self._is_stopped = True, False
        self.__enter__()  # type: ignore[no-untyped-call]
        try:
            yield
        finally:
            self.stop()

    def stop(self) -> None:
        """A mode slows every operator, so it leaves as soon as no other is in the way."""
        self._is_stopped = True
        if self._is_entered and _get_current_dispatch_mode() is self:
            self._is_entered = False
            self.__exit__(None, None, None)  # type: ignore[no-untyped-call]

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        draws = torch.Tag.nondeterministic_seeded in getattr(func, "tags", ())
        if self._is_stopped or not draws or kwargs.get("generator") or any(word in func.name() for word in _FUSED):
            return func(*args, **kwargs)
        device = kwargs.get("device") or next((one.device for one in tensors_in(args)), None)
        target = kwargs.get("out", args[0] if func._schema.is_mutable else None)
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.cpu, (args, kwargs))
        drawn = func(*args, **kwargs | ({"device": torch.device("cpu")} if "device" in kwargs else {}))
        if target is not None:
            return target.copy_(drawn)
        return tree_map_only(torch.Tensor, lambda one: one.to(device), drawn)
