import multiprocessing
import os
import signal

import numpy
import pytest
import torch
from training import STEPS, build, by_hand, dataset, loss_of, train

import motley
from motley import _disk


def assert_trains_like_plain_pytorch(tmp_path, **options):
    trainer, losses = train(**options)
    trainer.export(tmp_path / "weights.pt")
    weights, wanted_losses = by_hand(batch=5)
    torch.testing.assert_close(torch.load(tmp_path / "weights.pt"), weights, atol=1e-6, rtol=0)
    assert losses == pytest.approx(wanted_losses[STEPS - len(losses) :], abs=1e-6)
    return len(losses)


def stop_early(**options):
    with pytest.raises(SystemExit) as stopped:
        train(stop_at=2, **options)
    assert stopped.value.code == 75


@pytest.mark.parametrize("micro_batch", [None, 2])
def test_alone_it_is_plain_pytorch(tmp_path, micro_batch):
    assert assert_trains_like_plain_pytorch(tmp_path, micro_batch=micro_batch) == STEPS


def test_a_signal_saves_and_the_next_run_continues(tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    stop_early(checkpoints=tmp_path)
    assert signal.getsignal(signal.SIGTERM) == handler
    assert assert_trains_like_plain_pytorch(tmp_path, checkpoints=tmp_path) == 3
    assert assert_trains_like_plain_pytorch(tmp_path, checkpoints=tmp_path) == 0


def test_loader_processes_survive_the_signal_and_end_with_the_loop(tmp_path):
    def signal_all():
        for pid in [*(child.pid for child in multiprocessing.active_children()), os.getpid()]:
            os.kill(pid, signal.SIGTERM)

    stop_early(checkpoints=tmp_path, num_workers=1, stop=signal_all)
    assert not multiprocessing.active_children()
    assert assert_trains_like_plain_pytorch(tmp_path, checkpoints=tmp_path) == 3


@pytest.mark.parametrize("failing_write", range(1, 4))
def test_a_save_cut_short_leaves_the_previous_checkpoint(tmp_path, monkeypatch, failing_write):
    stop_early(checkpoints=tmp_path)
    rename, writes = _disk._rename_durably, iter(range(1, 99))

    def fill_disk(source, target):
        if next(writes) == failing_write:
            raise OSError("disk full")
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(motley.CheckpointError, match="disk full"):
        patch.setattr(_disk, "_rename_durably", fill_disk)
        train(checkpoints=tmp_path)
    assert assert_trains_like_plain_pytorch(tmp_path, checkpoints=tmp_path) == 3


def test_periodic_saves_keep_the_last_two(tmp_path):
    train(checkpoints=tmp_path, save_every_s=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["step-5", "step-6"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"batch": 4}, "batch=5, not 4"),
        ({"parts": build(width=9)}, "Size mismatch"),
        ({"parts": build(optimizer=torch.optim.RMSprop)}, "Missing key"),
        ({"extras": {"other": torch.nn.Identity()}}, "no extra named 'other'"),
    ],
)
def test_a_checkpoint_of_other_training_is_refused(tmp_path, change, cause):
    stop_early(checkpoints=tmp_path)
    with pytest.raises(motley.CheckpointError, match=f"(?s)step-3.*{cause}.*--fresh"):
        train(checkpoints=tmp_path, **change)


@pytest.mark.parametrize("text", ['{"tp": 2}', "{version: 1}", "[1]"])
def test_a_mistyped_plan_is_refused_with_an_example(monkeypatch, text):
    monkeypatch.setenv("MOTLEY_PLAN", text)
    with pytest.raises(ValueError, match="is not a plan; write JSON such as"):
        motley.total_steps(1)


def test_a_newer_checkpoint_format_is_refused(tmp_path):
    stop_early(checkpoints=tmp_path)
    (tmp_path / "step-3" / "motley.json").write_text('{"version": 3}')
    with pytest.raises(motley.CheckpointError, match="format 3"):
        train(checkpoints=tmp_path)


def test_a_parameter_that_is_never_used_does_not_stop_a_resume(tmp_path):
    def parts():
        model, optimizer, schedule = build()
        model.spare = torch.nn.Parameter(torch.ones(2))
        optimizer.param_groups[0]["params"].append(model.spare)
        return model, optimizer, schedule

    stop_early(parts=parts(), checkpoints=tmp_path)
    assert train(parts(), checkpoints=tmp_path)[1] == pytest.approx(by_hand(batch=5)[1][3:], abs=1e-6)


def test_each_trainer_of_a_script_has_its_own_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setenv("MOTLEY_CHECKPOINTS", str(tmp_path))
    assert [len(train()[1]) for _ in range(2)] == [STEPS, STEPS]


def test_a_loop_that_clears_the_gradients_before_its_update_is_refused():
    model, optimizer, _ = build()
    steps = iter(motley.Trainer(model, optimizer, dataset(), loss_of, batch=5, steps=9))
    next(steps)
    optimizer.zero_grad()
    with pytest.raises(RuntimeError, match="remove zero_grad"):
        optimizer.step()


def test_finishing_early_saves_and_lasts(tmp_path):
    def steps_trained():
        model, optimizer, schedule = build()
        options = {"batch": 5, "steps": 9, "checkpoints": tmp_path, "extras": {"schedule": schedule}}
        trainer, seen = motley.Trainer(model, optimizer, dataset(), loss_of, **options), []
        for step, _ in trainer:
            seen.append(step)
            break
        for step, _ in trainer:
            seen.append(step)
            if step == 3:
                trainer.finish()
        return seen

    assert [steps_trained(), steps_trained()] == [[1, 2, 3], []]


def test_numpy_schedules_and_empty_groups_resume(tmp_path):
    def parts():
        model, _, _ = build()
        optimizer = torch.optim.AdamW([{"params": []}, {"params": model.parameters()}], lr=0.05)
        return model, optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: numpy.cos(step / 9))

    stop_early(parts=parts(), checkpoints=tmp_path)
    assert train(parts(), checkpoints=tmp_path)[1] == train(parts())[1][3:]


def test_habits_that_a_resume_would_not_repeat_are_refused(tmp_path):
    with pytest.raises(RuntimeError, match="schedule would restart"):
        train(checkpoints=tmp_path, extras=None)
    parts = build()
    with pytest.raises(RuntimeError, match="requires_grad has changed"):
        train(parts, stop_at=1, stop=lambda: parts[0].scale.requires_grad_(False))


def test_misuse_is_explained():
    model, optimizer, _ = build()
    with pytest.raises(TypeError, match="a list_iterator cannot be read again"):
        motley.Trainer(model, optimizer, iter(dataset()), loss_of, batch=1, steps=1)
    with pytest.raises(ValueError, match="batch must be"):
        motley.Trainer(model, optimizer, dataset(), loss_of, batch=0, steps=1)
    with pytest.raises(ValueError, match="not in the model"):
        motley.Trainer(build()[0], optimizer, dataset(), loss_of, batch=1, steps=1)
    with pytest.raises(TypeError, match="mean loss"):
        list(motley.Trainer(model, optimizer, dataset(), lambda m, b: m(b["x"]), batch=2, steps=1))
