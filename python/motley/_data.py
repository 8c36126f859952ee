"""Which samples each step trains on, and which worker computes them."""

import hashlib
import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch


def mix(*parts: object) -> int:
    """Derive a seed from several values, such that near values give unrelated seeds."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7], "big")


@dataclass(frozen=True)
class Order:
    """The endless sequence of samples, epoch after epoch. The number of workers has no part in it."""

    samples: int
    batch: int
    seed: int
    shuffle: bool

    def batches(self, first_step: int, last_step: int) -> Iterator[list[int]]:
        """Yield the global batches after first_step. One may run on from an epoch into the next."""
        epoch, offset = divmod(first_step * self.batch, self.samples)
        permutation = self._permutation(epoch)
        for _ in range(first_step, last_step):
            indices: list[int] = []
            while len(indices) < self.batch:
                if offset == self.samples:
                    epoch, offset = epoch + 1, 0
                    permutation = self._permutation(epoch)
                taken = permutation[offset : offset + self.batch - len(indices)].tolist()
                indices += taken
                offset += len(taken)
            yield indices

    def _permutation(self, epoch: int) -> torch.Tensor:
        if not self.shuffle:
            return torch.arange(self.samples)
        return torch.randperm(self.samples, generator=torch.Generator().manual_seed(mix(self.seed, epoch)))


def cut(whole: range, parts: int) -> list[range]:
    """Split a range into runs whose lengths differ by at most one, longest first."""
    size, spare = divmod(len(whole), parts)
    bounds = [part * size + min(part, spare) for part in range(parts + 1)]
    return [whole[bounds[part] : bounds[part + 1]] for part in range(parts)]


def micro_batches(batch: int, rank: int, workers: int, limit: int) -> list[range]:
    """Return the positions in the global batch that a worker computes, pass by pass.

    Every worker makes the same number of passes, since each pass may hold collectives. A pass can
    therefore be empty. A limit of 0 means one pass.
    """
    shares = cut(range(batch), workers)
    passes = -(-len(shares[0]) // limit) if limit else 1
    return cut(shares[rank], passes)


def to_device(batch: Any, device: torch.device) -> Any:
    if hasattr(batch, "to"):
        return batch.to(device)
    if isinstance(batch, Mapping):
        return {key: to_device(value, device) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        moved = [to_device(item, device) for item in batch]
        return getattr(batch, "_make", type(batch))(moved)
    return batch


def ignore_stop_signal(_worker: int) -> None:
    """A stop reaches the whole process group, and loaders must last until the step is saved."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
