import shutil
import signal

import pytest
import torch
from noisy import STEPS, Job, assert_same, in_check
from scheduler import Start, stopping

from motley import _disk
from motley.__main__ import main


class Killed(BaseException):
    """Nothing catches this, so the disk is left as a kill would leave it."""


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def stop():
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_resumed_run_repeats_dropout_and_augmentation_to_the_bit(tmp_path, num_workers):
    options = {"micro_batch": 3, "checkpoints": tmp_path, "num_workers": num_workers}
    with stopping():
        Job(noise=True).train({4: stop}, **options)
    resumed = Job(noise=True, seed=1).train(**options)
    assert_same(resumed, Job(noise=True).train(micro_batch=3))
    assert resumed.losses[6] != Job().train(micro_batch=3).losses[6]


def test_no_random_draw_comes_again_under_another_plan(tmp_path):
    draws = []

    def job():
        made = Job()
        made.model.register_forward_hook(lambda *_: None if in_check() else draws.append(torch.rand(()).item()))
        return made

    with stopping():
        job().train({4: stop}, checkpoints=tmp_path)
    with Start(tmp_path / "start", growth=2, micro_batch=1).here():
        job().train(checkpoints=tmp_path)
    assert len(set(draws)) == len(draws) == 5 + 7 * 4


def test_saves_on_request_are_pruned_and_hold_the_whole_step(tmp_path):
    job = Job().prepare(checkpoints=tmp_path, keep=3)
    for step, _ in job.trainer:
        if step in (1, 3):
            job.trainer.save()
        job.optimizer.step()
        job.schedule.step()
        if step == 5:
            signal.raise_signal(signal.SIGUSR1)
    assert names(tmp_path) == ["step-12", "step-3", "step-6"]
    shutil.rmtree(tmp_path / "step-12")
    shutil.rmtree(tmp_path / "step-6")
    assert_same(Job().train(checkpoints=tmp_path), job)


@pytest.mark.parametrize("renames", range(4))
def test_a_kill_while_a_step_is_saved_again_leaves_it_whole(tmp_path, monkeypatch, renames):
    job, rename, left = Job().train(checkpoints=tmp_path, keep=1), _disk._rename_durably, iter(range(renames))

    def rename_and_die(source, target):
        rename(source, target)
        if next(left, None) is None:
            raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(_disk, "_rename_durably", rename_and_die)
        job.trainer.save()
    resumed = Job(seed=1).train(checkpoints=tmp_path, keep=1)
    assert not resumed.losses
    assert_same(resumed, job)
    resumed.trainer.save()
    assert names(tmp_path) == [f"step-{STEPS}"]


def test_half_written_folders_are_passed_over_and_then_replaced(tmp_path):
    with stopping():
        Job().train({2: stop}, checkpoints=tmp_path)
    for name in ("partial", "step-7", f"step-{STEPS}", "step-of-mine"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__0_0.distcp").write_text("cut sh")
    assert_same(Job().train(checkpoints=tmp_path), Job().train())
    assert names(tmp_path) == ["step-12", "step-3", "step-of-mine"]


def test_a_save_before_the_first_step_changes_nothing(tmp_path):
    job = Job().prepare(checkpoints=tmp_path)
    job.trainer.save()
    resumed = Job(seed=1).prepare(checkpoints=tmp_path)
    assert_same(job.train(), Job().train())
    assert_same(resumed.train(), job)


def test_the_target_loss_is_reached_at_the_same_step_across_a_resume(tmp_path):
    losses = list(Job().train(steps=40).losses.values())
    means = {step: sum(losses[step - 10 : step]) / 10 for step in range(10, 41)}
    target = min(means.values()) + 1e-9
    wanted = min(step for step in means if means[step] <= target)
    with Start(tmp_path / "first", target_loss=target).here(), stopping():
        Job().train({wanted - 4: stop}, steps=41, checkpoints=tmp_path)
    with Start(tmp_path / "second", target_loss=target).here() as start:
        assert max(Job().train(steps=41, checkpoints=tmp_path).losses) == wanted
    assert [(saved["step"], saved["steps"]) for saved in start.reports("saved")] == [(wanted, wanted)]


def test_the_latest_checkpoint_exports_without_the_script(tmp_path, capsys):
    job = Job().train(checkpoints=tmp_path / "checkpoints", save_every_s=0)
    main(["export", str(tmp_path / "checkpoints"), str(tmp_path / "new" / "weights.pt")])
    assert f"step {STEPS}" in capsys.readouterr().out
    fresh = Job(seed=1)
    fresh.model.load_state_dict(torch.load(tmp_path / "new" / "weights.pt"))
    assert_same(fresh, job)

    with pytest.raises(SystemExit, match="holds no checkpoint"):
        main(["export", str(tmp_path), str(tmp_path / "none.pt")])
    for manifest, cause in {'{"version": 3}': "format 3", '{"version": 1}': "lacks", "[": "damaged"}.items():
        (tmp_path / "checkpoints" / "step-11" / "motley.json").write_text(manifest)
        with pytest.raises(SystemExit, match=cause):
            main(["export", str(tmp_path / "checkpoints" / "step-11"), str(tmp_path / "none.pt")])
