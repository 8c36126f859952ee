"""Hugging Face scripts under the callback, on other numbers of workers, against the same scripts without Motley."""

import os
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from forked import in_gang
from heads import HEADS, PAUSED, WHOLE
from scheduler import Start, stopping

from motley import _environment
from motley._plan import PlanError


@contextmanager
def under_motley(folder, **plan):
    _environment._trainers.clear()
    variables = {"MOTLEY_CHECKPOINTS": str(folder / "saved"), "ACCELERATE_USE_CPU": "true"}
    with Start(folder, max_gpus=4, **plan).here() as start, mock.patch.dict(os.environ, variables):
        yield start


def train_all(folder):
    found = {}
    for name, script in (HEADS | {name: script for name, (script, _) in PAUSED.items()} | WHOLE).items():
        with under_motley(folder / name) as start:
            found[name] = *script.train(folder / name), start.reports("hello")[-1]["abilities"]
    return found


@pytest.fixture(scope="module")
def on_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    for name, (script, step) in PAUSED.items():
        with under_motley(folder / name), stopping():
            script.train(folder / name, stop_at=step)
    return in_gang(2, train_all, folder)[0]


def assert_as_without_motley(found, script, folder):
    weights, told = script.train(folder / "plain")
    torch.testing.assert_close(found[0], weights, atol=2e-5, rtol=1e-4)
    assert found[1] == pytest.approx(told, rel=1e-4)


@pytest.mark.parametrize("name", HEADS)
def test_each_kind_of_head_trains_on_two_workers_as_on_one(on_two, tmp_path, name):
    assert_as_without_motley(on_two[name], HEADS[name], tmp_path)
    assert on_two[name][2].get("keeps_passes") == ("batch_norm" if name in ("resnet", "segments") else None)


@pytest.mark.parametrize("name", PAUSED)
def test_a_pause_and_a_resize_change_neither_the_samples_nor_what_the_script_is_told(on_two, tmp_path, name):
    assert_as_without_motley(on_two[name], PAUSED[name][0], tmp_path)


@pytest.mark.parametrize("name", ["causal", "t5, accumulated", "two heads"])
def test_smaller_passes_change_nothing(tmp_path, name):
    with under_motley(tmp_path, micro_batch=2):
        found = HEADS[name].train(tmp_path)
    assert_as_without_motley(found, HEADS[name], tmp_path)


@pytest.mark.parametrize("name", WHOLE)
def test_a_loss_that_does_not_split_has_its_passes_dealt_out_whole(on_two, tmp_path, name):
    assert_as_without_motley(on_two[name], WHOLE[name], tmp_path)
    assert (on_two[name][2]["keeps_passes"], on_two[name][2]["replicas"]) == ("loss", [1, 2])
    with under_motley(tmp_path, micro_batch=2), pytest.raises(PlanError, match="cannot be cut"):
        WHOLE[name].train(tmp_path)
