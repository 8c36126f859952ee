"""Hears requests to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class StopListener:
    """While the mailbox file exists, Motley asks for a stop by writing to it.

    It would otherwise signal the job's whole process group, and so end helpers such as the tee
    that the script prints to before the step could be saved.
    """

    def __init__(self, mailbox: Path | None) -> None:
        self._mailbox = mailbox
        self._signalled = False

    def requested(self) -> bool:
        return self._signalled or bool(self._mailbox and self._mailbox.stat().st_size)

    @contextmanager
    def listening(self) -> Iterator[None]:
        def note_signal(_signal: int, _frame: object) -> None:
            self._signalled = True

        on_main_thread = threading.current_thread() is threading.main_thread()
        signals = (signal.SIGTERM, signal.SIGINT) if on_main_thread else ()
        previous = {number: signal.signal(number, note_signal) for number in signals}
        if self._mailbox:
            self._mailbox.touch()
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
            if self._mailbox:
                self._mailbox.unlink(missing_ok=True)
