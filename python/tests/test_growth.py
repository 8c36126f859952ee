import random
import signal
from contextlib import suppress

import pytest
from noisy import STEPS, Job, assert_same, batches
from scheduler import Start
from torch.optim import lr_scheduler as lr

SCHEDULES = {
    "exponential": None,
    "cosine": lambda it: lr.CosineAnnealingLR(it, 40),
    "one-cycle": lambda it: lr.OneCycleLR(it, 0.1, total_steps=40),
    "sequential": lambda it: lr.SequentialLR(it, [lr.LinearLR(it, 0.1), lr.CosineAnnealingLR(it, 35)], [5]),
    "chained": lambda it: lr.ChainedScheduler([lr.ConstantLR(it, 0.5, 7), lr.ExponentialLR(it, 0.9)]),
}


def test_a_grown_update_is_one_large_batch_at_a_larger_rate(tmp_path):
    with Start(tmp_path, growth=5, micro_batch=3).here() as start:
        job = Job().train()
    updates = [[index for batch in batches(at, min(at + 5, STEPS)) for index in batch] for at in (0, 5, 10)]
    assert job.seen == dict(zip((5, 10, 12), updates, strict=True))
    assert_same(job, Job().by_hand(updates), within=1e-6)
    assert start.reports("step")[-1]["shares"] == [8]


@pytest.mark.parametrize("name", SCHEDULES)
def test_resizing_keeps_the_rate_per_sample_and_loses_no_step(tmp_path, name):
    plain, scheduled = Job(schedule=SCHEDULES[name]), []
    for _ in range(40):
        scheduled.append(plain.optimizer.param_groups[0]["lr"])
        plain.optimizer.step()
        plain.schedule.step()

    draw, seen, done = random.Random(name), [], 0
    while done < 40:
        job, used = Job(schedule=SCHEDULES[name]), []
        with Start(tmp_path / str(done), growth=draw.choice([1, 2, 3, 4, 8])).here(), suppress(SystemExit):
            job.prepare(steps=40, checkpoints=tmp_path)
            job.optimizer.register_step_post_hook(lambda it, *_, used=used: used.append(it.param_groups[0]["lr"]))
            job.train({step: lambda: signal.raise_signal(signal.SIGTERM) for step in range(41)})
        for (step, indices), rate in zip(job.seen.items(), used, strict=True):
            assert rate / (step - done) == pytest.approx(scheduled[done], rel=1e-12)
            seen, done = seen + indices, step
    assert seen == [index for batch in batches(0, 40) for index in batch]
    assert job.optimizer.param_groups[0]["lr"] == plain.optimizer.param_groups[0]["lr"]


def test_a_schedule_that_counts_epochs_is_left_to_the_script(tmp_path):
    with Start(tmp_path, growth=2).here():
        job = Job().prepare()
        for step, _ in job.trainer:
            job.optimizer.step()
            if step % 4 == 0:
                job.schedule.step()
    assert job.schedule.last_epoch == STEPS // 4
