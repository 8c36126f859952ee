"""Says when a loss should be checked again. It may have split only because the samples so far were alike."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from itertools import cycle, islice
from typing import Any

import numpy
import torch
from torch.utils._pytree import tree_leaves

from motley._losses.terms import Reading

_STEPS_APART = 512
_MOST_GROUPS = 4
# Counting in longer rows, such as images, would slow every step.
_LONGEST_COUNTED = 1 << 16
_COUNTED = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float32, torch.float64}


class Doubts:
    """They are raised when passes differ in a way that they have not before."""

    def __init__(self) -> None:
        self.raised = False
        # Whether the means that a check relied on cannot be seen in training, as may happen to compiled code.
        self.lost_track = self._checked_means = False
        self._first: dict[Hashable, float] = {}
        self._varied: set[Hashable] = set()
        self._forms: set[Hashable] = set()

    def see_batch(self, batch: Any) -> None:
        for name, value in _features(batch, self._varied):
            if self._first.setdefault(name, value) != value:
                self._varied.add(name)
                self.raised = True

    def see_losses(self, readings: Iterable[Reading], in_check: bool = False) -> bool:
        """Return whether the loss has a new form. A term may be added, or its weight leave 0, at any step."""
        known = len(self._forms)
        for reading in readings:
            if in_check:
                self._checked_means |= bool(reading.counts)
            elif self._checked_means and reading.opaque and reading.loss and not reading.counts:
                self.lost_track = True
            form = (len(reading.values), sum(map(bool, reading.values)), bool(reading.other), reading.opaque)
            if reading.loss and form not in self._forms:
                self._forms.add(form)
                self.raised = True
        return len(self._forms) > known


def is_time_to_check(step: int) -> bool:
    """Until it has trained a little, a model may give every sample the same result."""
    return step in (4, 64) or (step > 0 and step % _STEPS_APART == 0)


def telling_groups(samples: list[Any], collate: Callable[[list[Any]], Any], size: int) -> list[list[Any]]:
    """Return a few groups of so many samples, whose halves differ in every way that the samples do."""
    size = min(size, len(samples))
    if size < 2:
        return []
    features = [dict(_features(collate([sample]))) for sample in samples]
    pairs: dict[tuple[int, int], None] = {}
    for name in features[0]:
        values = [own.get(name, 0) for own in features]
        if min(values) < max(values):
            pairs[values.index(min(values)), values.index(max(values))] = None
    groups = []
    for start in range(0, max(1, len(pairs)), size // 2)[:_MOST_GROUPS]:
        chosen = list(pairs)[start : start + size // 2]
        lows, highs = [low for low, _ in chosen], [high for _, high in chosen]
        others = [at for at in range(len(samples)) if at not in lows + highs]
        middle = list(islice(cycle(others or lows), size - 2 * len(chosen)))
        groups.append([samples[at] for at in lows + middle + highs])
    return groups


def _features(batch: Any, known: Container[Hashable] = ()) -> Iterator[tuple[Hashable, float]]:
    """Padding shows in the size of a tensor's rows, and a mask in its share of zeros or of negative labels."""
    for at, leaf in enumerate(tree_leaves(dict(batch) if isinstance(batch, Mapping) else batch)):
        if not isinstance(leaf, torch.Tensor) or not leaf.ndim or not leaf.numel() or leaf.layout != torch.strided:
            continue
        row = leaf.numel() // len(leaf)
        if (at, "size") not in known:
            yield (at, "size"), row
        if row > _LONGEST_COUNTED or leaf.dtype not in _COUNTED or not leaf.is_cpu:
            continue
        values = leaf.detach().numpy()  # NumPy is quicker on so few
        if (at, "zeros") not in known:
            yield (at, "zeros"), numpy.count_nonzero(values) / values.size
        if (at, "negative") not in known:
            yield (at, "negative"), numpy.count_nonzero(values < 0) / values.size
