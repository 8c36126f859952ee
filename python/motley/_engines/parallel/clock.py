"""Times a worker's own computing, which on a GPU runs behind the host."""

import time
from typing import Any

import torch


class BusyClock:
    """Starting a clock that runs, or stopping one that does not, changes nothing."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._marks: list[Any] = []

    def reset(self) -> None:
        self._marks = []

    def start(self, *_hook_arguments: object) -> None:
        if len(self._marks) % 2 == 0:
            self._mark()

    def stop(self, *_hook_arguments: object) -> None:
        if len(self._marks) % 2:
            self._mark()

    def time_backward(self, tensors: list[torch.Tensor], gradients: Any = None) -> None:
        def stop_at_end(_gradient: torch.Tensor) -> None:
            torch.autograd.Variable._execution_engine.queue_callback(self.stop)

        # DDP and FSDP wait for their peers in callbacks at the end. Queued from a newer node, ours runs before those.
        first = tensors[0].view_as(tensors[0])
        first.register_hook(stop_at_end)
        self.start()
        torch.autograd.backward([first, *tensors[1:]], gradients)
        self.stop()

    def seconds(self) -> float:
        spans = zip(self._marks[::2], self._marks[1::2], strict=False)
        if self._on_gpu and self._marks:
            self._marks[-1].synchronize()
            return float(sum(start.elapsed_time(stop) for start, stop in spans)) / 1000
        return float(sum(stop - start for start, stop in spans))

    def _mark(self) -> None:
        if self._on_gpu:
            self._marks.append(torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True)))
        else:
            self._marks.append(time.perf_counter())
