"""What one worker tells the scheduler, and how it takes orders."""

import sys

import pytest
import torch
from noisy import BATCH, STEPS, Job, assert_same
from scheduler import Start, stopping
from torch.distributed.checkpoint import CheckpointException
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

import motley
from motley import _handover, _reports
from motley._crashes import cause_of
from motley._plan import PlanError


def test_it_follows_the_plan_and_reports(tmp_path, monkeypatch):
    monkeypatch.setattr(_reports, "REPORT_EVERY_S", 1e9)
    with Start(tmp_path, batch=3, steps=4, stages=None, from_a_later_release=1).here() as start:
        job = Job().train(checkpoints=tmp_path, micro_batch=2)
        assert motley.total_steps(99) == 4
    hello, ready, first, rest, saved, left = start.reports()
    abilities = hello["abilities"]
    assert {"ddp", "uneven", "grow", "fork"} <= set(abilities["plans"])
    assert [abilities[name] for name in ("batch", "micro_batch", "precision", "standby")] == [3, 2, "fp32", True]
    assert ready == {"version": 1, "event": "ready", "step": 0, "steps": 4}
    assert (first["step"], first["loss"], "step_s" in first) == (1, job.losses[1], False)
    assert (rest["step"], rest["shares"]) == (4, [3])
    assert rest["loss"] == pytest.approx(sum(job.losses[step] for step in (2, 3, 4)) / 3)
    assert 0 < rest["busy_s"][0] <= rest["step_s"]
    assert rest["peak_bytes"] > 50e6  # PyTorch alone is larger
    assert (saved["step"], saved["steps"], saved["save_s"] > 0) == (4, 4, True)
    assert left == {"version": 1, "event": "left", "step": 4}


def test_an_order_counts_once_its_line_is_whole_and_nonsense_is_ignored(tmp_path):
    start = Start(tmp_path)

    def post(text):
        with start.mailbox.open("ab") as file:
            file.write(text)

    nonsense = b'\xff\n\n[1]\n{"order": 3}\n{"order": "dance"}\n{"order": "shares", "shares": [1, 2]}\n'
    at = {1: lambda: post(nonsense + b'{"order": "st'), 4: lambda: post(b'op", "why": "later"}\n')}
    with start.here(), stopping():
        Job().train(at, checkpoints=tmp_path)
    assert start.events() == ["hello", "ready", "saved", "stopped"]
    assert start.reports("stopped")[0]["step"] == 5
    assert not start.mailbox.exists()
    assert_same(Job().train(checkpoints=tmp_path), Job().train())


def test_a_stop_at_the_last_step_lets_the_script_finish(tmp_path):
    with Start(tmp_path).here() as start:
        Job().train({STEPS - 1: lambda: start.send("stop")}, checkpoints=tmp_path)
    assert start.events() == ["hello", "ready", "saved", "left"]


def test_a_break_leaves_the_loop_unsaved(tmp_path):
    with Start(tmp_path).here() as start:
        for _ in Job().prepare(checkpoints=tmp_path).trainer:
            break
    assert start.events() == ["hello", "ready", "left"]
    assert not start.mailbox.exists()


def test_workers_exit_if_the_gate_goes_away(tmp_path, monkeypatch):
    monkeypatch.setattr(_handover, "_passed_gate", False)
    monkeypatch.setenv("MOTLEY_GATE", str(tmp_path / "gone"))
    with Start(tmp_path).here() as start, stopping():
        Job().train(checkpoints=tmp_path)
    assert start.events() == ["hello", "standing_by"]


def test_a_schedule_that_cannot_be_moved_on_rules_out_growing_and_forking(tmp_path):
    job = Job()
    with Start(tmp_path, growth=2).here() as start, pytest.raises(PlanError, match="LRScheduler"):
        job.train(extras={"own": job.samples})
    assert not {"grow", "fork"} & set(start.reports("hello")[0]["abilities"]["plans"])
    assert start.reports("hello")[0]["abilities"]["batch"] == BATCH


def test_a_crash_is_reported_once_though_a_library_has_replaced_the_hook(tmp_path, monkeypatch):
    shown = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, *_: shown.append(kind))
    with Start(tmp_path).here() as start:
        Job().prepare()
        Job().prepare()
        sys.excepthook(MemoryError, MemoryError(), None)
    assert shown == [MemoryError]
    assert start.reports("crashed") == [{"version": 1, "event": "crashed", "rank": 0, "cause": "memory"}]


def raised(action):
    with pytest.raises(BaseException) as caught:
        action()
    return caught.value


def average_sharded_weights():
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        torch.zeros(4).lerp_(distribute_tensor(torch.ones(4), init_device_mesh("cpu", (1,)), [Shard(0)]), 0.1)
    finally:
        torch.distributed.destroy_process_group()


def wrapped(cause):
    def fail():
        raise RuntimeError("in stage 2") from cause

    return raised(fail)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (lambda: raised(lambda: torch.empty(2**60, dtype=torch.uint8)), "memory"),
        (lambda: raised(lambda: bytearray(2**60)), "memory"),
        (lambda: wrapped(wrapped(torch.OutOfMemoryError())), "memory"),
        (lambda: CheckpointException("write", {1: (MemoryError(), None)}), "memory"),
        (lambda: wrapped(PlanError()), "plan"),
        (lambda: raised(average_sharded_weights), "plan"),
        (lambda: wrapped(torch.distributed.DistNetworkError("failed to recv")), "peer"),
        (lambda: ConnectionResetError("Connection reset by peer"), None),
        (lambda: CheckpointException("write", {1: (OSError("No space left on device"), None)}), None),
        (lambda: ValueError("out of memory cards"), None),
    ],
)
def test_a_crash_is_put_down_to_its_cause(error, cause):
    assert cause_of(error()) == cause
