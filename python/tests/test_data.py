import random

import pytest

from motley._data import SampleOrder
from motley._passes import Split, divide, split_for
from motley._plan import Plan, PlanError


@pytest.mark.parametrize("seed", range(30))
def test_replicas_share_each_batch_exactly_in_equal_numbers_of_passes(seed):
    draw = random.Random(seed).randint
    batch, replicas, limit = draw(1, 40), draw(1, 9), draw(0, 5)
    split = Split([draw(1, 9) for _ in range(replicas)], limit, least_passes=draw(1, 4))
    passes = split.passes(batch)
    assert [position for own in passes for one in own for position in one] == list(range(batch))
    assert len({len(own) for own in passes}) == 1
    assert all(len(one) <= (limit or batch) for own in passes for one in own)


def test_shares_are_proportional_and_leave_nobody_out():
    draw = random.Random(0)
    for _ in range(500):
        batch, weights = draw.randint(1, 60), [draw.random() ** 2 for _ in range(draw.randint(1, 8))]
        shares, quotas = divide(batch, weights), [batch * weight / sum(weights) for weight in weights]
        assert sum(shares) == batch
        assert sum(share > 0 for share in shares) == min(batch, len(weights))
        if min(quotas) >= 1:
            assert all(abs(share - quota) < 1 for share, quota in zip(shares, quotas, strict=True))


def test_a_pipeline_gets_enough_passes_unless_the_plan_says_how_many():
    def count(batch, **plan):
        return len(split_for(Plan(**plan), 1, None).passes(batch)[0])

    assert [count(32), count(32, pp=2), count(5, pp=2), count(32, pp=2, micro_batch=16)] == [1, 8, 5, 2]


@pytest.mark.parametrize("shares", [[1], [0, 0], [2, -1], [1, float("nan")]])
def test_senseless_shares_are_refused(shares):
    with pytest.raises(PlanError, match="each of 2 replicas"):
        split_for(Plan(shares=shares), 2, None)


@pytest.mark.parametrize("seed", range(30))
def test_each_epoch_has_every_sample_once_and_any_step_can_be_resumed(seed):
    draw = random.Random(seed).randint
    order = SampleOrder(samples=draw(1, 20), batch=draw(1, 30), seed=seed, shuffle=True)
    batches = list(order.batches(0, 40))
    stream = [index for batch in batches for index in batch]
    for start in range(0, len(stream) - order.samples + 1, order.samples):
        assert sorted(stream[start : start + order.samples]) == list(range(order.samples))
    resumed_at = draw(0, 40)
    assert list(order.batches(resumed_at, 40)) == batches[resumed_at:]


def test_epochs_differ_only_when_shuffled():
    first, second = SampleOrder(50, 50, seed=0, shuffle=True).batches(0, 2)
    assert first != second
    assert list(SampleOrder(3, 2, seed=0, shuffle=False).batches(0, 3)) == [[0, 1], [2, 0], [1, 2]]
