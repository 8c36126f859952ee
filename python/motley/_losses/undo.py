"""Undoes what extra forward passes do to a model."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class Buffers:
    """A copy of a model's buffers, such as running statistics and queues."""

    def __init__(self, model: nn.Module) -> None:
        self._copies = [
            (module, name, buffer, buffer.clone())
            for module in model.modules()
            for name, buffer in module._buffers.items()
            if buffer is not None
        ]

    @torch.no_grad()
    def restore(self) -> None:
        for module, name, buffer, copy in self._copies:
            module._buffers[name] = buffer
            if not torch.equal(buffer, copy):  # a constant may be a view that cannot be written to
                buffer.copy_(copy)


@contextmanager
def unchanged(model: nn.Module) -> Iterator[None]:
    """Besides buffers, this puts back the modules' counters and modes."""
    buffers = Buffers(model)
    numbers = {
        module: {name: value for name, value in vars(module).items() if type(value) in (bool, int, float)}
        for module in model.modules()
    }
    try:
        yield
    finally:
        buffers.restore()
        for module, values in numbers.items():
            vars(module).update(values)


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
