"""Forked training, after HadarE: copies of a job train apart for a round, and are then averaged.

The copies share only the checkpoint folder. What one hands in is a checkpoint in all but its place,
`rounds/from-STEP-at-POSITION`, where STEP is that of the checkpoint that it started from.
"""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from motley._checkpoint import Checkpoints
from motley._checksums import find_damage
from motley._disk import discard, published
from motley._loop import Loop, Steps
from motley._orders import Order
from motley._progress import Progress
from motley._reports import report
from motley._state import State
from motley._tensors import local


@dataclass(frozen=True)
class Rounds:
    """Every worker of one gang must make the same calls."""

    loop: Loop
    checkpoints: Checkpoints
    state: State

    def follow_orders(self, copy: int) -> Steps:
        """Be one copy until the job is over. Return whether it was told to stop, not to finish."""
        while True:
            order = self.loop.orders.wait()
            match order["order"]:
                case "stop":
                    return True
                case "shares":
                    self.loop.feed.share(order.get("shares"))
                case "merge":
                    self.loop.report_saved(self.merge())
                case "round":
                    if (yield from self._train(order, copy)):
                        return True
                case "finish":
                    self.loop.progress = self.checkpoints.restore(self.state.load) or self.loop.progress
                    return False

    def unfork(self) -> bool:
        """Keep all that a job's copies left, now that it runs as one. Return whether it had any."""
        if not self.state.gang.from_first(self._folder.exists()):
            return False
        self.merge()
        if self.state.gang.rank == 0:
            discard(self._folder)
        return True

    def merge(self) -> float | None:
        """Return the seconds taken, if there is a new checkpoint.

        It can be killed and repeated: once the new checkpoint exists, the rounds are not from the latest.
        """
        started, checkpoints, gang = time.monotonic(), self.checkpoints, self.state.gang
        latest = checkpoints.latest()
        if not latest:
            # Every copy has to start from the same weights.
            return checkpoints.save(self.loop.progress)
        self.loop.progress = base = checkpoints.progress_in(latest)
        paths = gang.from_first(published(self._folder, _prefix(base)))
        paths = [path for path in paths if not find_damage(path, gang)]  # such a round is lost, and made up later
        if paths:
            self.loop.progress = self._average(base, {path: checkpoints.progress_in(path) for path in paths})
            checkpoints.save(self.loop.progress)
        if gang.rank == 0:
            # A late copy may still be writing, so only what has a name goes.
            for path in self._folder.glob("from-*"):
                if not path.name.startswith(_prefix(self.loop.progress)):
                    discard(path)
        return time.monotonic() - started if paths else None

    @property
    def _folder(self) -> Path:
        return self.checkpoints.folder / "rounds"

    def _train(self, order: Order, copy: int) -> Steps:
        offset, steps = order.get("offset", 0), order.get("steps", 0)
        base = self.checkpoints.restore(self.state.load)
        if not base or not all(isinstance(count, int) and count >= 0 for count in (offset, steps)):
            raise RuntimeError(f"cannot follow {order}: a round needs whole numbers, and a merge before it")
        self.loop.progress = replace(base, position=base.position + offset)
        stop = yield from self.loop.run(steps)
        if done := self.loop.progress.step - base.step:
            self.loop.finite.before_save(self.loop.progress.step)
            target = self._folder / f"{_prefix(base)}{base.position + offset}"
            partial = self._folder / f"partial-{copy}"
            self.checkpoints.write(target, partial, self.loop.progress, base=base.step, copy=copy)
        report("handed_in", steps=done)
        return stop

    def _average(self, base: Progress, parts: dict[Path, Progress]) -> Progress:
        """Load the mean of the parts. What has no mean, such as a count or an extra, comes from the longest."""
        means: dict[tuple[str, str], _Mean] = {}
        for path in sorted(parts, key=lambda path: parts[path].step):
            state, absent = self.state.read(path)
            for key, tensor in _averaged(state).items():
                if key[0] == "model" or key[1] not in absent:
                    means.setdefault(key, _Mean()).add(tensor, parts[path].step - base.step)
        for key, tensor in _averaged(state).items():
            if key in means:
                tensor.copy_(means[key].value)
        self.state.adopt(state, absent - {name for _, name in means}, extras_from=path)
        longest = parts[path]
        step = min(base.step + sum(part.step - base.step for part in parts.values()), self.loop.steps)
        self.loop.schedules.skip(longest.step, step)
        position = max(part.position for part in parts.values())
        finished = any(part.finished_early for part in parts.values())
        return Progress(max(step, longest.step), position, finished, longest.recent_losses)


class _Mean:
    """A running weighted mean, on the host. That of equal tensors is exact."""

    def __init__(self) -> None:
        self.value, self._weight = torch.empty(0), 0

    def add(self, tensor: torch.Tensor, weight: int) -> None:
        own = tensor.to("cpu", torch.promote_types(tensor.dtype, torch.float32), copy=True)
        self._weight += weight
        if self._weight > weight:
            # An infinity, as in a mask, would otherwise become NaN.
            own = torch.where(own == self.value, own, self.value.lerp(own, weight / self._weight))
        self.value = own


def _averaged(state: dict[str, Any]) -> dict[tuple[str, str], torch.Tensor]:
    """Return this worker's part of the weights and the optimiser's moments."""
    values = {("model", key): value for key, value in state["model"].items()}
    for key, value in state["optimizer"].items():
        if key.startswith("state.") and not key.endswith(".step"):
            values["optimizer", key] = value
    return {
        key: local(value)
        for key, value in values.items()
        if isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())
    }


def _prefix(base: Progress) -> str:
    return f"from-{base.step}-at-"
