import random

import pytest

from motley._data import Order, micro_batches


@pytest.mark.parametrize("seed", range(30))
def test_workers_share_each_batch_exactly_in_equal_numbers_of_passes(seed):
    draw = random.Random(seed).randint
    batch, workers, limit = draw(1, 40), draw(1, 9), draw(0, 5)
    passes = [micro_batches(batch, rank, workers, limit) for rank in range(workers)]
    assert [position for own in passes for one in own for position in one] == list(range(batch))
    assert len({len(own) for own in passes}) == 1
    assert all(len(one) <= (limit or batch) for own in passes for one in own)


@pytest.mark.parametrize("seed", range(30))
def test_each_epoch_has_every_sample_once_and_any_step_can_be_resumed(seed):
    draw = random.Random(seed).randint
    order = Order(samples=draw(1, 20), batch=draw(1, 30), seed=seed, shuffle=True)
    batches = list(order.batches(0, 40))
    stream = [index for batch in batches for index in batch]
    for start in range(0, len(stream) - order.samples + 1, order.samples):
        assert sorted(stream[start : start + order.samples]) == list(range(order.samples))
    resumed_at = draw(0, 40)
    assert list(order.batches(resumed_at, 40)) == batches[resumed_at:]


def test_epochs_differ_only_when_shuffled():
    first, second = Order(50, 50, seed=0, shuffle=True).batches(0, 2)
    assert first != second
    assert list(Order(3, 2, seed=0, shuffle=False).batches(0, 3)) == [[0, 1], [2, 0], [1, 2]]
