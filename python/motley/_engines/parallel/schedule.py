"""The order in which each stage computes, sends and receives: one forward and one backward in turn (1F1B).

The model is cut into pieces, and piece i is on stage i % stages. With more pieces than stages, the stages interleave.
All that all stages do is in one order, of which each follows its own part. So none can wait for another in a circle,
even if every send and receive blocks until the other side has come, as NCCL's may.
"""

from functools import lru_cache
from itertools import zip_longest
from typing import Literal, NamedTuple

from motley._passes import cut

# How long a backward pass takes, if a forward pass takes 1. A wrong guess costs a little time and nothing else.
_BACKWARD_TIME = 2


class Run(NamedTuple):
    """One pass through one piece, in one direction."""

    number: int
    piece: int
    is_backward: bool = False

    @property
    def sender(self) -> "Run":
        """The run whose result this one starts from, unless this is the first in its direction."""
        return self._replace(piece=self.piece + (1 if self.is_backward else -1))

    @property
    def receiver(self) -> "Run":
        return self._replace(piece=self.piece + (-1 if self.is_backward else 1))


class Action(NamedTuple):
    """A run's input is received, then it is computed, then its result is sent."""

    kind: Literal["receive", "compute", "send"]
    run: Run


@lru_cache(maxsize=8)
def schedule(stages: int, chunks: int, passes: int, trains: bool) -> list[list[Action]]:
    """Return each stage's actions. Without training, there are only forward runs."""
    pieces = stages * chunks
    timeline: list[tuple[int, bool, Action]] = []
    for run, end in _ends([_runs(stage, stages, chunks, passes, trains) for stage in range(stages)], pieces).items():
        timeline.append((end - _time(run), True, Action("compute", run)))
        if 0 <= run.receiver.piece < pieces:
            timeline += [(end, False, Action("send", run)), (end, False, Action("receive", run.receiver))]
    # The sort is stable, so each send stays beside its receive.
    timeline.sort(key=lambda entry: entry[:2])
    actions: list[list[Action]] = [[] for _ in range(stages)]
    for _, _, action in timeline:
        actions[action.run.piece % stages].append(action)
    return actions


def _runs(stage: int, stages: int, chunks: int, passes: int, trains: bool) -> list[Run]:
    # A group of passes goes through one chunk before the next. With a pass for each stage, it keeps them all busy.
    groups = cut(range(passes), max(1, passes // stages))
    own = range(stage, stages * chunks, stages)
    forwards = [Run(number, piece) for group in groups for piece in own for number in group]
    if not trains:
        return forwards
    backwards = [Run(number, piece, True) for group in groups for piece in reversed(own) for number in group]
    later = stages - 1 - stage
    ahead = later if chunks == 1 else 2 * later + (chunks - 1) * len(groups[0])
    in_turn = [run for pair in zip_longest(forwards[ahead:], backwards) for run in pair if run]
    return forwards[:ahead] + in_turn


def _ends(orders: list[list[Run]], pieces: int) -> dict[Run, int]:
    """Return when each run would end, if all pieces took equally long and sending took no time."""
    ends: dict[Run, int] = {}
    free_at, left = [0] * len(orders), [order[::-1] for order in orders]
    while any(left):
        known = len(ends)
        for stage, runs in enumerate(left):
            while runs and (runs[-1].sender in ends or not 0 <= runs[-1].sender.piece < pieces):
                run = runs.pop()
                free_at[stage] = ends[run] = max(free_at[stage], ends.get(run.sender, 0)) + _time(run)
        assert len(ends) > known, "the stages wait for each other"
    return ends


def _time(run: Run) -> int:
    return _BACKWARD_TIME if run.is_backward else 1
