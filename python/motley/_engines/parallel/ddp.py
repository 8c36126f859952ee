"""DistributedDataParallel, with each worker's message carried in the all-reduce of the gradients."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from motley._engines.parallel.layout import Root
from motley._gang import Gang, Gathered

# The engine shares buffers itself, after the step, where DDP would wait for its peers in the middle of it.
_RENAMED = "forward_sync_buffers" in signature(DistributedDataParallel).parameters
_WITHOUT_BUFFERS: dict[str, Any] = {"forward_sync_buffers" if _RENAMED else "broadcast_buffers": False}


class DDP:
    """A message travels as one row of an extra parameter's gradient, which saves a collective at every step.

    Each of its numbers is cut into four 16-bit words, since those come through a mean in float32 exactly.
    """

    def __init__(self, model: nn.Module, gang: Gang, length: int, find_unused: bool) -> None:
        self._gang = gang
        self._carrier = nn.Parameter(torch.zeros(gang.size, 4 * length, dtype=torch.float32, device=gang.device))
        root = Root(model)
        # In a later module, so that DDP's errors give the model's parameters their own indices.
        root.extra = nn.ParameterList([self._carrier])
        # A stated size rules out DDP's small first bucket, whose all-reduce on CPUs only slows the backward pass.
        bucket_mb = 25 if gang.device.type == "cpu" else None
        self.module = DistributedDataParallel(
            root,
            bucket_cap_mb=bucket_mb,
            find_unused_parameters=find_unused,
            gradient_as_bucket_view=True,
            init_sync=False,
            **_WITHOUT_BUFFERS,
        )

    def forward(self, work: Callable[[], Any]) -> Any:
        # DDP takes the carrier for unused unless an output is computed from it.
        result, self._output = self.module(lambda: (work(), self._carrier.clone()))
        return result

    def send(self, message: list[float]) -> tuple[Tensor, Tensor]:
        """Return a tensor and its gradient, for the step's last backward pass."""
        words = numpy.zeros(self._carrier.shape, numpy.float32)
        words[self._gang.rank] = numpy.array(message, numpy.float64).view(numpy.uint16)
        self._carrier.grad = None
        return self._output, torch.from_numpy(words).to(self._gang.device)

    def receive(self) -> Gathered:
        self.module._check_reducer_finalized()  # if a parameter got no gradient, nothing was reduced
        assert self._carrier.grad is not None
        words = numpy.rint(self._carrier.grad.cpu().numpy() * self._gang.size)
        return list(words.astype(numpy.uint16).view(numpy.float64).T.tolist())
