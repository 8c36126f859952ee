"""What the training loop asks of whatever spreads a model over the workers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import nn


@dataclass(frozen=True)
class Script:
    """What the user handed over. An engine changes the model and optimiser in place, so they stay the user's."""

    model: nn.Module
    optimizer: torch.optim.Optimizer
    loss_of: Callable[[Any, Any], torch.Tensor]
    blocks: Sequence[nn.Module] | None = None
    tensor_plan: Any = None
    precision: str = "fp32"
    find_unused_parameters: bool = False
    # Returns a small collated batch, on the host.
    sample: Callable[[], Any] | None = None


class Engine(Protocol):
    """Every worker makes the same calls, in the same order."""

    # Workers of one replica are given the same samples and the same random seed.
    replica: int
    replicas: int

    def compute_gradients(self, batches: Iterator[Any], weights: Sequence[float]) -> float:
        """Leave the global batch's gradients in place, after taking one batch for each weight.

        A batch is on the device already, and its weight is its part of the global batch, which may be 0. Every
        replica has as many passes. The results of all workers add up to the global batch's mean loss.
        """

    def busy_s(self) -> float:
        """Return a measure of the time that this worker computed in the last step, without waiting for others."""

    def clip_gradients(self, max_norm: float) -> None:
        """Clip by the norm over the whole model."""

    def evaluate(self, batches: Iterator[Any], weights: Sequence[float]) -> float:
        """As compute_gradients, but only the loss."""

    def state(self) -> dict[str, Any]:
        """Return this worker's part of {"model", "optimizer"}, by names and shapes that are alike under every plan."""

    def load_state(self, state: dict[str, Any]) -> None:
        """Take back what state() returned, once it has been filled from a checkpoint."""

    def whole_model(self) -> dict[str, torch.Tensor]:
        """Return, on rank 0, the state dict that the model would have in a single process."""
