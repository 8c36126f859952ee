"""Runs a DataLoader whose processes outlast a signal to stop, and tells batches of samples apart."""

import atexit
import copyreg
import io
import pickle
import signal
import zlib
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, get_worker_info

from motley._orders import SIGNALS


def iterate(loader: DataLoader[Any]) -> Generator[Any, None, None]:
    """The loader's dataset is a wrapper, which has the script's own as its `dataset`."""
    loader.worker_init_fn = partial(_prepare_process, loader.worker_init_fn)
    batches = iter(loader)
    # The loader's processes ignore the signal that would end them at exit, and a script may abandon its loop.
    shut_down = atexit.register(getattr(batches, "_shutdown_workers", lambda: None))
    try:
        yield from batches
    finally:
        atexit.unregister(shut_down)
        shut_down()


def _prepare_process(own_init: Callable[[int], None] | None, worker: int) -> None:
    # A signal may reach every process of a job, and loaders must last until the step is saved.
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    # A script may reach its dataset this way, to give each process its part.
    info: Any = get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.dataset)
    if own_init:
        own_init(worker)


def to_device(batch: Any, device: torch.device) -> Any:
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {key: to_device(value, device) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        moved = [to_device(item, device) for item in batch]
        return getattr(batch, "_make", type(batch))(moved)
    return batch


def fingerprint(samples: list[Any]) -> int:
    """Return a number that is the same for equal samples in any process. It looks at a few of them."""
    text = io.BytesIO()
    pickler = pickle.Pickler(text)
    pickler.fast = True  # or it would matter which equal values are one object
    pickler.dispatch_table = copyreg.dispatch_table | {torch.Tensor: _by_value}
    try:
        pickler.dump((len(samples), samples[:2], samples[-2:]))
    except Exception:  # a sample may be anything
        return 0
    return zlib.crc32(text.getbuffer())


def _by_value(tensor: torch.Tensor) -> tuple[Any, ...]:
    return bytes, (tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes(),)
