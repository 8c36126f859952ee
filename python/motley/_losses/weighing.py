"""Joins the losses of a batch's passes into the batch's own. Each mean counts by what it was divided by."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from motley._losses.blocks import Blocks
from motley._losses.terms import MOST_MEANS, Reading, Tracker, unpack

TALLY_LENGTH = 7 + 2 * MOST_MEANS

# Adds up a list of numbers over the replicas.
AddUp = Callable[[list[float]], list[float]]


@dataclass(frozen=True)
class Totals:
    """What some passes add up to."""

    # Their part of the batch's samples, and their losses weighted by that.
    share: float
    by_samples: float
    rest: float
    counts: list[float]
    sums: list[float]
    # Whether they all have as many means. If not, there is no telling which belong together.
    alike: bool
    # Whether there is more to the loss than its means.
    has_rest: bool

    @staticmethod
    def of(readings: Sequence[Reading], shares: Sequence[float], add_up: AddUp = list) -> "Totals":
        """Every replica must call this if add_up is given."""
        return Totals.from_tally(add_up(tally(readings, shares)))

    @staticmethod
    def by_samples_only() -> "Totals":
        """Under these, no mean has a weight of its own."""
        return Totals.of([], [])

    @staticmethod
    def from_tally(added_up: list[float]) -> "Totals":
        share, by_samples, rest, with_rest, passes, means, squares, *both = added_up
        used = round(means / passes) if passes else 0
        counts, sums = both[:used], both[MOST_MEANS : MOST_MEANS + used]
        return Totals(share, by_samples, rest, counts, sums, passes * squares == means**2, bool(with_rest))

    @property
    def has_one_weight(self) -> bool:
        """Whether the whole loss is weighed alike, so that gradients from a wrong guess need only be scaled."""
        return self.alike and len(self.counts) + self.has_rest <= 1

    @property
    def values(self) -> list[float]:
        return [total / count if count else 0.0 for total, count in zip(self.sums, self.counts, strict=True)]

    @property
    def loss(self) -> float:
        return (self.rest / self.share + sum(self.values)) if self.alike else self.by_samples / self.share

    def extended(self) -> "Totals":
        """Return the whole batch's counts if these are all its passes, and otherwise a guess at them."""
        return replace(self, counts=[count / (self.share or 1) for count in self.counts])

    def rounded(self) -> "Totals":
        """Scaling by a power of 2 is exact, so which one is guessed leaves no trace, and a resumed run is the same."""
        if not self.has_one_weight:
            return self
        return replace(self, counts=[2.0 ** math.ceil(math.log2(count or 1)) for count in self.counts])


@dataclass
class Weighing:
    """One replica's passes over a batch. Every replica makes as many, and a pass's share of the samples may be 0."""

    # Each pass's part of the batch's samples.
    shares: Sequence[float]
    # The whole batch's, or a guess at them. Without any, the replicas add up their first passes'.
    totals: Totals | None = None
    # Whether to look for means. Without that, passes count by their samples.
    follows: bool = True
    # Makes the totals to use from those of the first passes.
    guess: Callable[[Totals], Totals] = Totals.extended
    # The model's layers in which there may be no need to look for means.
    blocks: Blocks = field(default_factory=Blocks)
    readings: list[Reading] = field(default_factory=list)
    overflowed: bool = False

    def read(self, number: int, loss_of: Callable[[], Any]) -> Tensor:
        """Compute a pass's loss. Beginning again at 0 forgets the earlier ones."""
        tracker = Tracker()
        loss, weight = unpack(self.blocks.track(tracker, loss_of) if self.follows else loss_of())
        self.readings[number:] = [tracker.read(loss, weight)]
        return loss.clone()  # DDP and FSDP hook what they are handed

    def weigh(self, number: int, loss: Tensor, add_up: AddUp, scale: float = 1) -> Tensor:
        """Return what to differentiate, so that all passes' gradients add up to the batch's, times the scale."""
        reading, share = self.readings[number], self.shares[number]
        if self.follows and not self.totals:
            self.totals = self.guess(Totals.of(self.readings, self.shares, add_up))
        if self.totals and self.totals.alike:
            for source, count, total in zip(reading.sources, reading.counts, self.totals.counts, strict=False):
                factor = count / total / share if total and share else 0.0
                if source.requires_grad and not math.isclose(factor, 1, rel_tol=1e-9):
                    source.register_hook(partial(torch.mul, other=factor))
        self.readings[number] = reading._replace(sources=())
        return loss if share * scale == 1 else loss * (share * scale)

    def part(self, number: int) -> float:
        """Return what a pass that has been weighed adds to the batch's loss."""
        reading, share = self.readings[number], self.shares[number]
        if not share or not self.totals or not self.totals.alike:
            return reading.loss * share if share else 0.0
        means = zip(reading.values, reading.counts, self.totals.counts, strict=False)
        return reading.rest * share + sum(value * count / total for value, count, total in means if total)

    def correction(self, totals: Totals) -> float:
        """Return what makes the gradients right, now that the totals are known. NaN if no one factor does."""
        guess = self.totals
        if guess is None or not (guess.alike or totals.alike):
            return 1
        if not totals.counts and not totals.has_rest:  # no pass had any labels
            return 1
        if not (guess.alike and totals.alike) or len(guess.counts) != len(totals.counts):
            return math.nan
        pairs = list(zip(guess.counts, totals.counts, strict=True))
        factors = [guessed / count for guessed, count in pairs if count] + [1.0] * totals.has_rest
        if not all(factor and math.isclose(factor, factors[0], rel_tol=1e-6) for factor in factors):
            return math.nan
        return factors[0] if factors and not math.isclose(factors[0], 1, rel_tol=1e-9) else 1


def tally(readings: Sequence[Reading], shares: Sequence[float]) -> list[float]:
    """Return numbers that add up, over the replicas, to what Totals are made from."""
    rows = [_row(reading, share) for reading, share in zip(readings, shares, strict=False) if share]
    return list(map(sum, zip([0.0] * TALLY_LENGTH, *rows, strict=True)))


def _row(reading: Reading, share: float) -> list[float]:
    """Return a pass's part of the totals, in a list of one length."""
    means, padding = len(reading.counts), [0.0] * (MOST_MEANS - len(reading.counts))
    is_empty = not means and not reading.loss  # a script may return a plain 0 for a pass with no labels
    has_rest = not is_empty and (reading.opaque or reading.other != 0)
    sums = [count * value for count, value in zip(reading.counts, reading.values, strict=True)]
    head = [share, share * reading.loss, share * reading.rest, has_rest, not is_empty, means, means**2]
    return [*head, *reading.counts, *padding, *sums, *padding]
