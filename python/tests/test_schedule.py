"""The pipeline's schedule, played out on paper for every small size."""

from itertools import accumulate, product

import pytest

from motley._engines.parallel.schedule import Action, Run, _ends, schedule
from motley._engines.parallel.stages import chunks_of, stage_ranges
from motley._plan import Plan, PlanError

SIZES = list(product(range(2, 7), range(1, 5), range(1, 16)))


def play(actions, chunks):
    """A send and its receive each block until the other has come."""
    stages, left, have = len(actions), [own[::-1] for own in actions], set()
    while any(left):
        before = sum(map(len, left))
        for own in left:
            kind, run = own[-1] if own else (None, None)
            if kind == "compute":
                assert Action("receive", run) in have or not 0 <= run.sender.piece < stages * chunks
                assert not run.is_backward or Action("compute", run._replace(is_backward=False)) in have
                have.add(own.pop())
            elif kind == "send" and left[peer := run.receiver.piece % stages][-1] == ("receive", run.receiver):
                assert Action("compute", run) in have
                have.update([own.pop(), left[peer].pop()])
        assert sum(map(len, left)) < before, "the stages wait for each other"


@pytest.mark.parametrize("trains", [True, False])
def test_no_schedule_deadlocks_even_if_every_send_blocks(trains):
    for stages, chunks, passes in SIZES:
        actions = schedule(stages, chunks, passes, trains)
        computed = [run for own in actions for kind, run in own if kind == "compute"]
        assert sorted(computed) == [
            Run(*one) for one in product(range(passes), range(stages * chunks), {False, trains})
        ]
        play(actions, chunks)


def test_the_play_would_catch_two_stages_that_both_send_first():
    first, second = (list(own) for own in schedule(2, 1, 2, True))
    second.remove(late := Action("receive", Run(1, 1)))
    second.insert(second.index(Action("compute", Run(1, 1))), late)
    with pytest.raises(AssertionError, match="wait for each other"):
        play([first, second], 1)


def test_each_piece_takes_the_passes_in_order():
    for size in SIZES:
        for own in schedule(*size, True):
            for piece, is_backward in {run[1:] for _, run in own}:
                numbers = [run.number for kind, run in own if kind == "compute" and run[1:] == (piece, is_backward)]
                assert numbers == sorted(numbers)


def test_the_bubble_and_the_passes_in_flight_are_as_the_cost_model_has_them():
    for stages, chunks, passes in SIZES:
        orders = [[run for kind, run in own if kind == "compute"] for own in schedule(stages, chunks, passes, True)]
        turns = passes * chunks + stages - 1 if passes >= stages else stages * chunks + passes - 1
        assert max(_ends(orders, stages * chunks).values()) == 3 * turns
        group = -(-passes // max(1, passes // stages))
        for stage, order in enumerate(orders):
            later = stages - 1 - stage
            ahead = later if chunks == 1 else 2 * later + (chunks - 1) * group
            assert max(accumulate(-1 if run.is_backward else 1 for run in order)) == min(passes * chunks, ahead + 1)


def test_stages_take_their_chunks_in_turn():
    first, second = stage_ranges(Plan(pp=2, chunks=2, stages=[3, 5]), 8)
    assert chunks_of(first) == [range(2), range(5, 6)]
    assert chunks_of(second) == [range(2, 5), range(6, 8)]
    with pytest.raises(PlanError, match="at least 3, one for each chunk"):
        stage_ranges(Plan(pp=2, chunks=3, stages=[2, 6]), 8)
