"""Mixed precision: 16-bit arithmetic on 32-bit weights."""

from collections.abc import Iterator

import torch
from torch import nn

_FIRST_SCALE, _LEAST_SCALE, _STEPS_TO_DOUBLE = 2.0**16, 2.0**-8, 2000


def keep_master_weights(model: nn.Module) -> None:
    """A model that was loaded in 16 bits would round small updates away."""
    for parameter in model.parameters():
        if parameter.requires_grad and parameter.dtype in (torch.bfloat16, torch.float16):
            parameter.data = parameter.data.float()


class LossScale:
    """Keeps fp16 gradients above zero. It is not saved, as each start finds it in its first step."""

    def __init__(self) -> None:
        self.value, self._good_steps = _FIRST_SCALE, 0

    def tries(self) -> Iterator[float]:
        """Yield the scales to try for one step, from the present one down."""
        value = self.value
        while value >= _LEAST_SCALE:
            yield value
            value /= 2

    def accept(self, value: float) -> None:
        self._good_steps = self._good_steps + 1 if value == self.value else 1
        self.value = value
        if self._good_steps == _STEPS_TO_DOUBLE:
            self.value, self._good_steps = value * 2, 0
