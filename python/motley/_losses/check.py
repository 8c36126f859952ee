"""Finds out whether a loss splits, by computing a few samples whole and in two parts."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence, Sized
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from motley._batchnorm import BatchNorms
from motley._crashes import cause_of
from motley._gang import Gang
from motley._losses.doubts import telling_groups
from motley._losses.fixed_draws import FixedDraws
from motley._losses.terms import Reading
from motley._losses.undo import unchanged
from motley._losses.weighing import Totals
from motley._random import forked_generators, random_state, seed_all
from motley._reports import log
from motley._sources import Source

# A loss scale for fp16 that suits most models.
CHECK_SCALE = 256
_MOST_LOADED, _MOST_TRIED, _DRAWN = 256, 7, 64
_QUANTILES = (0.6, 0.1, 0.9)
_SKETCH_SIZE = 1021  # a prime, so that no layer's width lines its rows up
_EXACT = 1e-6


class Observed(NamedTuple):
    """What some passes gave. A worker that does not compute the loss has no readings."""

    readings: Sequence[Reading]
    gradients: Sequence[Tensor] = ()


# Computes a pass for each list of samples and, if told to, the sketch of their gradient.
Run = Callable[[Sequence[list[Any]], bool], Observed]


class _Trial(NamedTuple):
    whole: Observed
    parts: Observed
    shares: list[float]
    tolerance: float
    # Whether the script drew from Python's or NumPy's generator, which cannot be fixed.
    drew: bool


@dataclass(frozen=True)
class Check:
    """Every worker must make the same calls. They spoil the model's gradients, and nothing else."""

    model: nn.Module
    norms: BatchNorms
    gang: Gang
    # The most samples that are known to fit in a pass.
    pass_size: int
    # A worker can catch the script's errors only if no other is waiting for its part of the same pass.
    catches_errors: bool = True

    def choose(self, source: Source, keys: list[Any], batch: int) -> list[list[Any]]:
        """Return groups of these samples to try. With no backward pass, twice as many fit."""
        size = min(_MOST_TRIED, batch, self.pass_size * (1 if self._differentiates else 2))
        with forked_generators(self.gang.device):
            seed_all(0, self.gang.device)
            samples = [source.fetch([key]) for key in keys[:: -(-len(keys) // _MOST_LOADED)]]
            try:
                return telling_groups(samples, source.collate_fetched, size)
            except Exception:  # a collator may need several samples
                return [samples[:size]]

    def splits(self, run: Run, groups: list[list[Any]], adds_up: bool = False) -> bool:
        """adds_up says that the parts' losses are simply added, as when each is divided by the whole batch's count."""
        for number, samples in enumerate(groups):
            trial = self._try(run, samples, number)
            if self._anyone(trial is None):
                return False
            assert trial
            if self._anyone(any(reading.stated for reading in trial.whole.readings)):
                return True
            differs = self._anyone(_differs(trial, adds_up))
            if differs and self._anyone(trial.drew):
                # Such draws, as for masking speech, are mostly made only in training mode.
                trial = self._try(run, samples, number, training=False)
                differs = self._anyone(trial is None or _differs(trial, adds_up))
            if differs:
                return False
        return True

    def adds_up(self, run: Run, samples: list[Any]) -> bool:
        """Return whether the parts' losses come nearer to the whole's as a sum than as a mean."""
        trial = self._try(run, samples, 0)
        if trial is None:
            return self._anyone(False)
        whole, parts = trial.whole.readings[0].loss, trial.parts.readings
        as_sum, as_mean = sum(part.loss for part in parts), Totals.of(parts, trial.shares).loss
        return self._anyone(abs(as_sum - whole) <= abs(as_mean - whole))

    @property
    def _differentiates(self) -> bool:
        return self.pass_size >= 4

    def _anyone(self, says: bool) -> bool:
        return self.gang.sum([says])[0] > 0

    def _try(self, run: Run, samples: list[Any], number: int, training: bool = True) -> _Trial | None:
        """Return None if the script fails on so few samples."""
        parts = [samples[: len(samples) // 2], samples[len(samples) // 2 :]]
        draws, device, found = FixedDraws(_QUANTILES[number % len(_QUANTILES)]), self.gang.device, []
        with forked_generators(device), self.norms.held_still():
            seed_all(number, device)
            before = random_state()[1:]
            for passes in ([samples], parts):
                seed_all(number, device)
                try:
                    with unchanged(self.model), _uncompiled(), draws:
                        if not training:
                            self.model.eval()
                        found.append(run(passes, self._differentiates))
                except Exception as error:
                    if cause_of(error) or not self.catches_errors:
                        raise
                    sizes = " and ".join(str(len(one)) for one in passes)
                    log(f"the loss is taken not to split, as it fails in passes of {sizes} samples: {error!r}")
                    return None
            drew = random_state()[1:] != before
        # A GPU may round 32-bit products to 10 bits.
        tolerance = 0.05 if draws.saw_16_bits else 0.01 if device.type == "cuda" else 0.001
        return _Trial(found[0], found[1], [len(part) / len(samples) for part in parts], tolerance, drew)


def drawn_from(source: Source) -> list[Any]:
    """Return keys from all over a dataset, where they are plain indices, as its first samples may be all alike."""
    if not source.is_indexed or source.size is None or not isinstance(source.data, Sized):
        return []
    return torch.randint(len(source.data), (_DRAWN,), generator=torch.Generator().manual_seed(0)).tolist()


def sketch(parameters: Iterable[nn.Parameter], scale: float) -> list[Tensor]:
    """Fold each gradient into a few numbers, as there may be no room for a copy."""
    sketches = []
    for parameter in parameters:
        gradient = torch.zeros(0, device=parameter.device) if parameter.grad is None else parameter.grad
        flat = getattr(gradient, "_local_tensor", gradient).detach().to_dense().flatten()
        rows, spare = divmod(len(flat), _SKETCH_SIZE)
        folded = flat[spare:].view(rows, _SKETCH_SIZE).sum(0, dtype=torch.promote_types(flat.dtype, torch.float32))
        folded[:spare] += flat[:spare]
        sketches.append(folded / scale)
    return sketches


def _uncompiled() -> AbstractContextManager[Any]:
    """Other sizes of batch would each be compiled, and the draws in a compiled function cannot be fixed."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def _differs(trial: _Trial, adds_up: bool) -> bool:
    readings = trial.whole.readings
    if readings and not math.isfinite(readings[0].loss):
        return False  # it shows nothing, and training will report it
    if readings and not (_sums_agree if adds_up else _means_agree)(trial):
        return True
    return bool(trial.whole.gradients) and not _gradients_agree(trial)


def _close(first: float, second: float, within: float) -> bool:
    return math.isclose(first, second, rel_tol=within, abs_tol=within / 100)


def _sums_agree(trial: _Trial) -> bool:
    whole, parts = trial.whole.readings[0], trial.parts.readings
    same_loss = _close(whole.loss, sum(part.loss for part in parts), trial.tolerance)
    return same_loss and _close(whole.other, sum(part.other for part in parts), trial.tolerance)


def _means_agree(trial: _Trial) -> bool:
    """Rounding could hide a small term, so whatever is no mean over samples must not depend on them at all."""
    whole, parts, tolerance = trial.whole.readings[0], trial.parts.readings, trial.tolerance
    totals = Totals.of(parts, trial.shares)
    if not totals.alike or (whole.loss and len(totals.counts) != len(whole.counts)):
        return False
    for at, (count, value) in enumerate(zip(whole.counts, whole.values, strict=True) if totals.counts else ()):
        over_samples = _close(count, totals.counts[at], tolerance / 5) and _close(value, totals.values[at], tolerance)
        if not over_samples and not all(part.values and _close(value, part.values[at], _EXACT) for part in parts):
            return False
    return _close(whole.loss, totals.loss, tolerance) and all(_close(whole.other, one.other, _EXACT) for one in parts)


def _gradients_agree(trial: _Trial) -> bool:
    """Each is judged by its own size, unless it is so small that it may be all rounding."""
    pairs = list(zip(trial.whole.gradients, trial.parts.gradients, strict=True))
    sizes = torch.stack([whole.norm() for whole, _ in pairs])
    errors = torch.stack([(whole - parts).norm() for whole, parts in pairs])
    return not bool((errors > 2 * trial.tolerance * (sizes + 0.05 * sizes.norm() + 1e-3)).any())
