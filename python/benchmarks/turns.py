"""Times two training loops in turns, so that drift in the machine's speed falls on both alike."""

import itertools
import time
from collections.abc import Iterator, Mapping

import torch


def step_times(loops: Mapping[str, Iterator[None]], turns: int, steps_in_a_turn: int) -> list[dict[str, float]]:
    """Return each loop's seconds for a step, turn by turn. Each goes first in every other turn."""

    def step_s(steps: Iterator[None]) -> float:
        torch.distributed.barrier()
        started = time.perf_counter()
        for _ in itertools.islice(steps, steps_in_a_turn):
            pass
        torch.distributed.barrier()
        return (time.perf_counter() - started) / steps_in_a_turn

    return [{name: step_s(loops[name]) for name in sorted(loops, reverse=turn % 2 == 1)} for turn in range(turns)]
