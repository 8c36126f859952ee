"""Undoes what extra forward passes do to a model."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

_SIMPLE = int | float | torch.Tensor | None


class Buffers:
    """A copy of a model's buffers, such as running statistics and queues."""

    def __init__(self, model: nn.Module) -> None:
        self._held = {module: dict(module._buffers) for module in model.modules() if module._buffers}
        dense = (buffer for buffer in model.buffers() if buffer.layout == torch.strided)
        self._copies = [(buffer, buffer.clone()) for buffer in dense]

    @torch.no_grad()
    def restore(self) -> None:
        for module, buffers in self._held.items():
            for name, buffer in buffers.items():
                module._buffers[name] = buffer  # a TorchScript module's table has no update method
        for buffer, copy in self._copies:
            if not torch.equal(buffer, copy):  # a constant may be a view that cannot be written to
                buffer.resize_as_(copy).copy_(copy)


@contextmanager
def unchanged(model: nn.Module) -> Iterator[None]:
    """Besides buffers, this puts back the modules' counters, modes and cached tensors."""
    buffers = Buffers(model)
    attributes = {
        module: {name: value for name, value in vars(module).items() if isinstance(value, _SIMPLE)}
        for module in model.modules()
    }
    try:
        yield
    finally:
        buffers.restore()
        for module, values in attributes.items():
            # Such a name may since have become a buffer or a layer.
            vars(module).update({name: value for name, value in values.items() if name in vars(module)})


@contextmanager
def apart_from_ddp(model: nn.Module) -> Iterator[None]:
    """Put other parameters on the same weights, as DDP would expect each that gets a gradient in its next step."""
    trained = {one: nn.Parameter(one.detach()) for one in model.parameters() if one.requires_grad}
    held = [
        (module, name, one) for module in model.modules() for name, one in module._parameters.items() if one in trained
    ]
    for module, name, parameter in held:
        module._parameters[name] = trained[parameter]
    try:
        yield
    finally:
        for module, name, parameter in held:
            module._parameters[name] = parameter
