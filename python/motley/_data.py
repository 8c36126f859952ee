"""Which samples of an indexed dataset each step trains on."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch


def mix(*parts: object) -> int:
    """Derive a seed from several values, such that near values give unrelated seeds."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7], "big")


@dataclass(frozen=True)
class SampleOrder:
    """The endless sequence of samples, epoch after epoch. The number of workers has no part in it."""

    samples: int
    batch: int
    seed: int
    shuffle: bool

    def batches(self, start: int, stop: int) -> Iterator[list[int]]:
        """Yield the global batches from one position up to another. One may run on from an epoch into the next."""
        epoch, offset = divmod(start * self.batch, self.samples)
        permutation = self._permutation(epoch)
        for _ in range(start, stop):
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
