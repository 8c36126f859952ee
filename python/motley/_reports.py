"""Tells the scheduler how training goes, in lines of JSON appended to a file that it names."""

import json
import math
import statistics
import sys
import time
from pathlib import Path
from types import TracebackType

REPORT_VERSION = 1
REPORT_EVERY_S = 1.0


class Reporter:
    """Only rank 0 reports progress. Without a path, nothing is reported."""

    def __init__(self, path: Path | None, rank: int) -> None:
        self._path = path
        self._rank = rank
        self._durations: list[float] = []
        self._warm = False
        self._last_sent = time.monotonic()
        if path:
            self._report_crashes()

    def send(self, event: str, **fields: float | None) -> None:
        if self._path and (self._rank == 0 or event == "crashed"):
            line = json.dumps({"version": REPORT_VERSION, "event": event, **fields})
            with self._path.open("a") as file:
                file.write(line + "\n")

    def step(self, step: int, loss: float, seconds: float, last: bool) -> None:
        # The first step also pays for allocation and warm-up, so it says little about the rest.
        if self._warm:
            self._durations.append(seconds)
        else:
            self._warm, self._last_sent = True, time.monotonic()
        if last or time.monotonic() - self._last_sent >= REPORT_EVERY_S:
            typical = statistics.median(self._durations) if self._durations else None
            self.send("step", step=step, step_s=typical, loss=loss if math.isfinite(loss) else None)
            self._durations.clear()
            self._last_sent = time.monotonic()

    def _report_crashes(self) -> None:
        """One worker's crash brings down the rest, and not always after it. This says whose log has the cause."""
        previous = sys.excepthook

        def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
            previous(kind, error, traceback)
            self.send("crashed", rank=self._rank)

        sys.excepthook = hook
