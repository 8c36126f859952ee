"""Writes a whole model that reaches rank 0 one tensor at a time."""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import torch

from motley._disk import write_durably
from motley._engines.base import Store, Whole
from motley._gang import Gang

# About the most that the writer keeps in memory.
HELD_BYTES = 1 << 30
_ALIGNMENT = 64

Stream = Iterable[Whole]


def on_first_worker(store: Store, weights: dict[str, Any], gang: Gang, write: Callable[[Stream], object]) -> None:
    """Every worker must call this, with the engine unguarded. If writing fails, it fails on all."""
    stream, failure = store.made_whole(weights), None
    if gang.rank == 0:
        try:
            write(stream)
        except Exception as error:
            failure = error
    for _ in stream:  # the others are still sending
        pass
    with gang.all_or_none():
        if failure:
            raise failure


def write_state_dict(path: Path, stream: Stream) -> None:
    """torch.save wants all tensors at once, so those of a large model wait in a file that is mapped into memory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        weights: dict[str, Any] = {}
        first_keys, offsets, size = {}, {}, 0
        for key, value, first_key in stream:
            first_keys[key] = first_key
            if key != first_key:
                continue
            weights[key] = value
            if type(value) is torch.Tensor and value.layout == torch.strided and value.numel():
                size += value.nbytes
                if size > HELD_BYTES:
                    offsets[key], weights[key] = _append(waiting, value), value.to("meta")
        weights.update(_mapped(waiting, offsets, weights))
        weights = {key: weights[first_key] for key, first_key in first_keys.items()}
        write_durably(path, lambda file: torch.save(weights, file))


def _append(file: IO[bytes], tensor: torch.Tensor) -> int:
    offset = file.seek(-file.tell() % _ALIGNMENT, 1)
    file.write(tensor.contiguous().view(-1).view(torch.uint8).numpy().data)
    return offset


def _mapped(file: IO[bytes], offsets: dict[str, int], shapes: dict[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    if offsets:
        file.flush()
        memory = mmap.mmap(file.fileno(), 0)
        for key, offset in offsets.items():
            like = shapes[key]
            yield key, torch.frombuffer(memory, dtype=like.dtype, count=like.numel(), offset=offset).view(like.shape)
