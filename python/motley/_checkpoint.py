"""A job's checkpoints: folders named `step-N`, of which the latest counts."""

import time
from dataclasses import dataclass
from pathlib import Path

from motley._disk import discard, published
from motley._progress import Progress
from motley._state import State

PREFIX = "step-"


@dataclass(frozen=True)
class Checkpoints:
    """Every worker must make the same calls."""

    folder: Path
    state: State
    keep: int

    def save(self, progress: Progress) -> float:
        """Return the seconds that it took."""
        started, gang = time.monotonic(), self.state.gang
        self.state.write(self.folder / f"{PREFIX}{progress.step}", self.folder / "partial", progress)
        with gang.all_or_none():
            if gang.rank == 0:
                kept = published(self.folder, PREFIX)[-self.keep :]
                for path in self.folder.glob(f"{PREFIX}*"):
                    # What an earlier kill left half deleted goes too.
                    if path not in kept and path.name.removeprefix(PREFIX).removesuffix(".replaced").isdecimal():
                        discard(path)
        return time.monotonic() - started

    def latest(self) -> Path | None:
        """Rank 0 looks for all, since another copy of the job may be saving."""
        gang = self.state.gang
        found = gang.from_first(published(self.folder, PREFIX)[-1:] if gang.rank == 0 else [])
        return found[0] if found else None

    def restore(self) -> Progress:
        latest = self.latest()
        return self.state.load(latest) if latest else Progress()
