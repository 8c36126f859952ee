"""Saves when it is told to stop, and needs its output and its helpers until then.

With "listen" it takes its stop from the mailbox, as the Python package does. With "plain" it does not save.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path


def load(ready):
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))  # as a DataLoader's worker does
    ready.send(True)
    time.sleep(600)


def start_loader(method):
    ours, theirs = multiprocessing.Pipe()
    loader = multiprocessing.get_context(method).Process(target=load, args=(theirs,), daemon=True)
    loader.start()
    ours.recv()
    return loader


if __name__ == "__main__":
    stops, mailbox = [], Path(os.environ["MOTLEY_MAILBOX"])
    if "plain" not in sys.argv:
        signal.signal(signal.SIGTERM, lambda *_: stops.append(True))
    loaders = [start_loader(method) for method in ("fork", "spawn") if method in sys.argv]
    helper = subprocess.Popen(["sleep", "600"])
    if "listen" in sys.argv:
        mailbox.touch()
    Path("up").touch()
    while not stops and not (mailbox.exists() and mailbox.read_text()):
        time.sleep(0.02)
    print("stopping")
    time.sleep(0.3)
    print("saving")
    whole = helper.poll() is None and all(loader.is_alive() for loader in loaders)
    Path("saved").write_text(f"signals: {len(stops)}, helpers alive: {whole}")
    mailbox.unlink(missing_ok=True)
    sys.exit(75 if "listen" in sys.argv else 0)
