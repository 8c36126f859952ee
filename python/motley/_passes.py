"""How a batch is cut into passes, and which replica computes each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate, pairwise

from motley._plan import Plan, PlanError

# With this many, a pipeline idles for less than a fifth of each step.
PASSES_PER_STAGE = 4


def cut(whole: range, parts: int) -> list[range]:
    """Split a range into runs whose lengths differ by at most one, longest first."""
    size, spare = divmod(len(whole), parts)
    bounds = [part * size + min(part, spare) for part in range(parts + 1)]
    return [whole[bounds[part] : bounds[part + 1]] for part in range(parts)]


def divide(batch: int, weights: Sequence[float]) -> list[int]:
    """Divide a batch in proportion to the weights, by largest remainder. None goes without, if there is enough."""
    exact = [Fraction(weight) for weight in weights]
    quotas = [batch * weight / sum(exact) for weight in exact]
    shares = [int(quota) for quota in quotas]
    everyone = range(len(shares))
    for replica in sorted(everyone, key=lambda at: shares[at] - quotas[at])[: batch - sum(shares)]:
        shares[replica] += 1
    while 0 in shares and (donors := [at for at in everyone if shares[at] > 1]):
        shares[max(donors, key=lambda at: shares[at] - quotas[at])] -= 1
        shares[shares.index(0)] = 1
    return shares


@dataclass(frozen=True)
class Split:
    """How a batch is divided among the replicas, and each share into passes.

    The script's own passes are those that it makes on its job's fewest GPUs. A plan may cut the batch otherwise,
    as far as that changes nothing.
    """

    weights: Sequence[float]
    micro_batch: int = 0
    least_passes: int = 1
    own_replicas: int = 1
    own_micro_batch: int = 0
    # Batch normalisation is over the passes that the replicas make at once, so those must have the same samples.
    normalises: bool = False
    # Without this, the script's own passes are dealt out whole.
    loss_splits: bool = True

    def passes(self, batch: int) -> list[list[range]]:
        """Return the places in the batch that each replica computes, pass by pass.

        Every replica makes as many passes, since each may hold collectives. A pass can therefore be empty.
        """
        if not self.loss_splits:
            return self._deal(self.own_passes(batch))
        if self.normalises:
            rounds = cut(range(batch), _count(-(-batch // self.own_replicas), self.own_micro_batch))
            return [list(own) for own in zip(*(_portions(one, self.weights) for one in rounds), strict=True)]
        shares = _portions(range(batch), self.weights)
        largest = max(map(len, shares))
        count = max(_count(largest, self.micro_batch), min(self.least_passes, largest))
        return [cut(share, count) for share in shares]

    def own_passes(self, batch: int) -> list[range]:
        """Return the script's own, in the order that they are made."""
        own = replace(self, weights=[1] * self.own_replicas, micro_batch=self.own_micro_batch, least_passes=1)
        return [one for at_once in zip(*replace(own, loss_splits=True).passes(batch), strict=True) for one in at_once]

    def is_own(self, batch: int) -> bool:
        """Whether the passes are the script's own, on whichever replicas."""
        return {one for own in self.passes(batch) for one in own if one} == set(filter(None, self.own_passes(batch)))

    def largest_pass(self, batch: int) -> int:
        return max(len(one) for own in self.passes(batch) for one in own)

    def _deal(self, passes: list[range]) -> list[list[range]]:
        replicas = len(self.weights)
        if replicas == self.own_replicas:
            return [passes[replica::replicas] for replica in range(replicas)]
        passes = list(filter(None, passes))
        hands = [passes[places.start : places.stop] for places in _portions(range(len(passes)), self.weights)]
        most = max(map(len, hands))
        return [hand + [range(0)] * (most - len(hand)) for hand in hands]


def _portions(whole: range, weights: Sequence[float]) -> list[range]:
    bounds = [0, *accumulate(divide(len(whole), weights))]
    return [whole[start:stop] for start, stop in pairwise(bounds)]


def _count(samples: int, micro_batch: int) -> int:
    return -(-samples // micro_batch) if micro_batch else 1


def least_stated(*limits: int | None) -> int:
    return min(filter(None, limits), default=0)


def split_for(plan: Plan, replicas: int, micro_batch: int | None) -> Split:
    """The script's micro_batch, the job file's and the plan's are all limits."""
    if plan.shares and not can_share(plan.shares, replicas):
        raise PlanError(f"the plan's shares, {plan.shares}, are not a weight for each of {replicas} replicas")
    own = least_stated(micro_batch, plan.job_micro_batch)
    return Split(
        plan.shares or [1] * replicas,
        least_stated(own, plan.micro_batch),
        least_passes=PASSES_PER_STAGE * plan.pp if plan.pp > 1 and not plan.micro_batch else 1,
        own_replicas=replicas if plan.growth > 1 else plan.min_gpus,
        own_micro_batch=own,
        loss_splits=plan.keeps_passes != "loss",
    )


def can_share(weights: object, replicas: int) -> bool:
    if not isinstance(weights, list) or len(weights) != replicas:
        return False
    return all(isinstance(weight, int | float) and 0 <= weight < math.inf for weight in weights) and any(weights)
