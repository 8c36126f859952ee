"""Computes each update's gradients as the script means them, however the plan cuts the batch."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice, tee
from typing import Any

import torch
from torch import nn

from motley._engine import Engine
from motley._feed import Feed, Pass, Update, load, pick
from motley._gang import Gang
from motley._loading import to_device
from motley._losses.check import Check, Observed
from motley._losses.doubts import Doubts
from motley._losses.terms import Reading
from motley._losses.undo import Buffers, unchanged
from motley._losses.weighing import Totals, Weighing
from motley._random import RandomState
from motley._sources import Source

# How strongly a worker doubts, after a step, that the loss splits.
NO_DOUBT, IN_DOUBT, DISPROVED = 0, 1, 2


class Stepper:
    """Every worker must make the same calls."""

    def __init__(self, model: nn.Module, engine: Engine, feed: Feed, gang: Gang) -> None:
        self._model, self._engine, self._feed, self._gang = model, engine, feed, gang
        self._doubts = Doubts()
        self._before: Buffers | None = None
        self._is_stated = self._is_disproved = self._overflowed = False
        # Set once the loss has shown means whose counts are not in proportion.
        self._counts_first = False

    def compute(self, update: Update) -> float:
        """Leave the gradients in place. Return the batch's loss, which only the last worker is sure to know."""
        shares = self._feed.shares(update)
        if self._gang.size == 1 and len(shares) == 1:
            loss = self._differentiate(update, Weighing(shares, follows=False)).readings[0].loss
            if math.isfinite(loss):
                return self._loss(loss)
            update = self._feed.again(update)  # it may be a mean of nothing
        self._before = Buffers(self._model)
        if len(shares) == 1:
            weighing = self._differentiate(update, Weighing(shares))
            return self._conclude(weighing.totals or Totals.of(weighing.readings, shares))
        if self._counts_first:
            return self._again(update, self._count(update))
        weighing = self._differentiate(update, Weighing(shares))
        totals = self._totals(weighing.readings, shares)
        factor = weighing.correction(totals)
        if self._engine.replicas < self._gang.size:
            factor = self._gang.gather([factor])[0][-1]
        if math.isnan(factor):
            self._counts_first = len(totals.counts) + totals.has_rest > 1
            return self._again(update, totals)
        if not math.isclose(factor, 1, rel_tol=1e-9):
            self._engine.scale_gradients(factor)
        return self._conclude(totals)

    def needs_trust(self, update: Update) -> bool:
        """Whether the update is right only if the loss splits, and the script has not said that it does."""
        return self._feed.split.loss_splits and not self._is_stated and not self._feed.split.is_own(len(update.keys))

    def doubt(self, update: Update) -> int:
        """Return this worker's doubt about the update that it has just computed."""
        if self._is_disproved and self._feed.split.loss_splits:
            return DISPROVED
        return IN_DOUBT if self._doubts.raised and self.needs_trust(update) else NO_DOUBT

    def undo(self) -> None:
        """Put back the buffers that the last update changed."""
        if self._before:
            self._before.restore()

    def check(self, keys: list[Any], doubt: int = IN_DOUBT) -> None:
        """Try the loss on some of these samples. If it does not split, keep to the script's own passes from now on."""
        feed, batch = self._feed, self._feed.order.batch
        is_whole = self._engine.replicas == self._gang.size
        check = Check(self._model, self._engine.norms, self._gang, feed.split.largest_pass(batch), is_whole)
        if doubt == DISPROVED or not check.splits(self._try_out, check.choose(feed.source, keys, batch)):
            feed.split = replace(feed.split, loss_splits=False)
        self._doubts.raised = False

    def evaluate(self, source: Source, random: RandomState) -> float:
        """Return the loss over a whole dataset, with each mean taken over all of it."""
        feed, readings, sizes = self._feed, list[Reading](), list[int]()
        with closing(source.once(random)) as chunks:
            planned, ahead = tee((keys, feed.split.passes(len(keys))[feed.replica]) for keys in chunks)
            passes = (Pass(pick(keys, places)) for keys, own in ahead for places in own)
            with closing(load(source, passes, feed.device)) as loaded:
                for keys, own in planned:
                    weighing = Weighing([len(places) / len(keys) for places in own])
                    self._engine.evaluate(self._on_device(islice(loaded, len(own))), weighing)
                    readings += (replace(reading, sources=()) for reading in weighing.readings)
                    sizes += map(len, own)
        totals = self._totals(readings, sizes)
        if not totals.share:
            raise ValueError("the dataset is empty")
        return totals.loss

    def _differentiate(self, update: Update, weighing: Weighing) -> Weighing:
        self._feed.seed_model(update)
        self._engine.compute_gradients(self._on_device(self._watched(update.batches)), weighing)
        self._doubts.see_losses(weighing.readings)
        self._overflowed = weighing.overflowed
        return weighing

    def _count(self, update: Update) -> Totals:
        """Each mean's count has to be known before the first backward pass, so go through the batch without one."""
        weighing = Weighing(self._feed.shares(update))
        self._feed.seed_model(update)
        with unchanged(self._model):
            self._engine.evaluate(self._on_device(update.batches), weighing)
        return self._totals(weighing.readings, weighing.shares)

    def _again(self, update: Update, totals: Totals) -> float:
        self.undo()
        update = self._feed.again(update)
        self._differentiate(update, Weighing(self._feed.shares(update), totals))
        return self._conclude(totals)

    def _conclude(self, totals: Totals) -> float:
        self._is_disproved = not totals.alike or self._doubts.lost_track
        return self._loss(totals.loss) if totals.share else 0.0

    def _loss(self, loss: float) -> float:
        return math.inf if self._overflowed and math.isfinite(loss) else loss

    def _totals(self, readings: Sequence[Reading], shares: Sequence[float]) -> Totals:
        return Totals.of(readings if self._engine.holds_loss else [], shares, self._gang.sum)

    def _try_out(self, parts: Sequence[list[Any]], differentiates: bool) -> Observed:
        shares = [len(part) / sum(map(len, parts)) for part in parts]

        def batches() -> Iterator[Any]:
            return self._on_device(self._watched(map(self._feed.source.collate_fetched, parts)))

        weighing = Weighing(shares, Totals.of([], []))
        if len(parts) > 1 or not differentiates:
            with unchanged(self._model):
                self._engine.evaluate(batches(), weighing)
            weighing.totals = Totals.of(weighing.readings, shares)
        gradients: list[torch.Tensor] = self._engine.sketch_gradients(batches(), weighing) if differentiates else []
        self._doubts.see_losses(weighing.readings, in_check=True)
        self._is_stated = any(reading.stated for reading in weighing.readings)
        return Observed(weighing.readings, gradients)

    def _watched(self, batches: Any) -> Iterator[Any]:
        for batch in batches:
            if self._feed.split.loss_splits:
                self._doubts.see_batch(batch)
            yield batch

    def _on_device(self, batches: Any) -> Iterator[Any]:
        return (to_device(batch, self._feed.device) for batch in batches)
