"""Checkpoints that commit c729e00 wrote, of the scripts in noisy.py and llama.py, stopped after step 5."""

import tarfile
from pathlib import Path

import llama
import pytest
import test_huggingface
from noisy import Job, assert_same


@pytest.fixture
def saved(tmp_path):
    with tarfile.open(Path(__file__).with_name("checkpoints-v1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("cut_off", [None, "__0_0.distcp", ".metadata", "extras.pt"])
def test_a_trainer_goes_on_from_the_latest_that_is_whole(saved, cut_off):
    if cut_off:
        path = saved / "motley" / "step-5" / cut_off
        path.write_bytes(path.read_bytes()[:-40])
    resumed = Job(seed=1).train(checkpoints=saved / "motley")
    assert min(resumed.losses) == (5 if cut_off else 6)
    assert_same(resumed, Job().train(), within=1e-5)


def test_the_callback_goes_on_in_the_middle_of_an_epoch(saved):
    with test_huggingface.alone(saved / "start", saved / "transformers") as start:
        resumed = llama.train(saved)
    assert start.reports("ready")[0]["step"] == 5
    test_huggingface.assert_same(resumed.model, llama.train(saved / "plain").model)
