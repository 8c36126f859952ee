"""Decides when a checkpoint is due, and what follows if it cannot be written."""

import time

from motley._checkpoint import CheckpointError, Checkpoints
from motley._environment import path_from
from motley._finite import Finite
from motley._progress import Progress
from motley._reports import warn

RETRY_AFTER_S = 60.0
# For a save that the job cannot go on without.
LAST_SAVE_TRIES, LAST_SAVE_PAUSE_S = 7, 10.0


class Saver:
    """Every worker must make the same calls. Each returns the seconds that a save took."""

    def __init__(self, checkpoints: Checkpoints, finite: Finite, every_s: float) -> None:
        self._checkpoints, self._finite, self._every_s = checkpoints, finite, every_s
        self._due_at = time.monotonic() + every_s

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at and not self._finite.in_doubt

    def save(self, progress: Progress) -> float:
        self._finite.before_save(progress.step)
        seconds = self._checkpoints.save(progress)
        self._due_at = time.monotonic() + self._every_s
        return seconds

    def try_saving(self, progress: Progress) -> float | None:
        """A disk may be full only for a moment."""
        try:
            return self.save(progress)
        except CheckpointError as error:
            self._due_at = time.monotonic() + min(self._every_s, RETRY_AFTER_S)
            warn("save-failed", f"{str(error).splitlines()[0]}; it will try again", step=progress.step)
            return None

    def save_at_last(self, progress: Progress) -> float:
        """Under Motley nobody is watching, so wait a while for room before the work is lost."""
        for _ in range(LAST_SAVE_TRIES - 1 if path_from("MOTLEY_REPORTS") else 0):
            if (seconds := self.try_saving(progress)) is not None:
                return seconds
            time.sleep(LAST_SAVE_PAUSE_S)
        return self.save(progress)
