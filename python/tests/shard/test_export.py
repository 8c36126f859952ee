"""Exporting a graph, and refusing what cannot run, in one process."""

import copy
import json
from functools import partial
from types import SimpleNamespace

import command
import paper
import pytest
import torch
import zoo
from torch import nn

import motley
from motley._engines.shard.inputs import settings_of
from motley._plan import PlanError


def test_a_real_model_is_left_alone_and_gives_the_graph_of_a_meta_one(tmp_path):
    model, loss_of, batch = zoo.build("odd")
    before, parameters, random = copy.deepcopy(model.state_dict()), list(model.parameters()), torch.get_rng_state()
    motley.export_graph(model, loss_of, batch, tmp_path / "real.json")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(old is new and new.grad is None for old, new in zip(parameters, model.parameters(), strict=True))
    assert torch.equal(torch.get_rng_state(), random)
    loss_of(model, batch).backward()
    with torch.device("meta"):
        motley.export_graph(*zoo.build("odd"), tmp_path / "new" / "meta.json")
    assert (tmp_path / "real.json").read_text() == (tmp_path / "new" / "meta.json").read_text()


@pytest.mark.parametrize(
    ("loss_of", "message"),
    [
        (lambda model, batch: model(batch["x"])[batch["x"] > 0].mean(), "index in .* gives a dynamic shape"),
        (lambda model, batch: model(batch["x"]).sum() * (2 if batch["x"].sum() > 0 else 1), "branch that depends"),
        (lambda model, batch: model(batch["x"]), "must return one number"),
        (lambda model, batch: model(batch["x"]).sum() * (batch["task"] == "a"), r"uses batch\['task'\]"),
        (lambda model, batch: model.weight.detach().clamp_(0, 1).sum(), "changes weight in place"),
        (lambda model, batch: model(batch["x"]).register_hook(torch.neg), "sets a hook"),
        (lambda model, batch: model(batch["y"]), "cannot trace .* KeyError"),
    ],
)
def test_what_has_no_fixed_graph_is_refused(tmp_path, loss_of, message):
    model = nn.Linear(3, 3)
    with pytest.raises(RuntimeError, match=message):
        motley.export_graph(model, loss_of, {"x": torch.ones(2, 3), "task": "a"}, tmp_path / "graph.json")
    assert not list(tmp_path.iterdir())
    assert type(model.weight) is nn.Parameter


def test_vgg19_splits_convolutions_by_batch_and_sums_no_wide_gradient(tmp_path):
    paper.export("vgg19", tmp_path / "vgg19.json")
    report = command.shard(tmp_path / "vgg19.json", command.ROOT / "examples/shard/testbed.yaml")
    lines = [line for section in report["program"] for line in section["lines"]]
    assert {tuple(line["from"]) for line in lines if line["does"] == "conv2d"} == {("G0", "I", "I")}
    assert all(line["from"][1] != "I" for line in [line for line in lines if line["does"] == "linear"][:2])
    assert report["step_s"] < report["proportional_dp"]["step_s"] / 2


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("program")
    motley.export_graph(*zoo.build("mlp"), folder / "graph.json")
    command.shard(folder / "graph.json", "1xcpu", "--out", folder / "program.json")
    return (folder / "program.json").read_text()


def train(path, monkeypatch, change=None, optimizer=torch.optim.SGD, **options):
    model, loss_of, batch = zoo.build("mlp")
    if change:
        change(model)
    monkeypatch.setenv("MOTLEY_PLAN", json.dumps({"version": 1, "device": "cpu", "program": str(path)}))
    data, options = torch.utils.data.TensorDataset(*batch), {"batch": zoo.SAMPLES, "steps": 1} | options
    return list(motley.Trainer(model, optimizer(model.parameters()), data, loss_of, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch": 6}, "for one pass of 7 samples, not 6"),
        ({"micro_batch": 2}, "the whole batch in one pass"),
        ({"precision": "fp16"}, "use bf16 or fp32"),
        ({"optimizer": torch.optim.Adafactor}, "not element-wise"),
        ({"change": lambda model: model.__setitem__(0, nn.Linear(50, 96, bias=False))}, "0.bias of shape"),
        ({"change": lambda model: model[0].requires_grad_(False)}, "another model"),
        ({"change": lambda model: model.append(nn.Linear(3, 3))}, "another model"),
    ],
)
def test_a_program_for_another_script_is_refused(program, tmp_path, monkeypatch, options, message):
    (tmp_path / "program.json").write_text(program)
    with pytest.raises(PlanError, match=message):
        train(tmp_path / "program.json", monkeypatch, **options)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda fields: fields.update(version=2), "has version 2"),
        (lambda fields: fields.update(format="motley-graph"), "is not a program"),
        (lambda fields: fields.update(devices=2, splits=[[3, 4]]), "for 2 workers, and 1 were started"),
        (lambda fields: fields.update(splits=[[-7]]), "is no split"),
        (lambda fields: fields.update(splits=[[5]]), "5 pieces do not divide"),
        (lambda fields: fields.pop("steps"), "is damaged"),
        (lambda fields: fields["steps"].pop(), "stops short"),
        (lambda fields: fields["steps"].reverse(), "before it is made"),
        (lambda fields: fields["steps"].append({"op": "os.system"}), "is damaged"),
        (lambda fields: fields["steps"].append({"op": 1, "partial": [0]}), "relu cannot take partial sums"),
        (lambda fields: fields["steps"].append({"op": 1, "factors": [0, 0]}), "relu has no sufficient factors"),
    ],
)
def test_a_damaged_program_is_refused(program, tmp_path, monkeypatch, damage, message):
    damage(fields := json.loads(program))
    (tmp_path / "program.json").write_text(json.dumps(fields))
    with pytest.raises(PlanError, match=message):
        train(tmp_path / "program.json", monkeypatch)


def test_a_missing_or_truncated_program_is_refused(program, tmp_path, monkeypatch):
    for text in (None, program[:200]):
        if text:
            (tmp_path / "program.json").write_text(text)
        with pytest.raises(PlanError, match="cannot read the program"):
            train(tmp_path / "program.json", monkeypatch)
    (tmp_path / "program.json").write_text(program)
    assert len(train(tmp_path / "program.json", monkeypatch)) == 1


def test_numbers_that_the_loop_changes_are_followed(tmp_path, monkeypatch):
    model, data, scale = nn.Sequential(nn.Linear(2, 2), nn.Threshold(9, 1.0)), torch.ones(4, 2), 1.0

    def loss_of(model, batch):
        return model(batch).mean() * scale

    motley.export_graph(model, loss_of, data, tmp_path / "graph.json")
    command.shard(tmp_path / "graph.json", "1xcpu", "--out", tmp_path / "program.json")
    monkeypatch.setenv("MOTLEY_PLAN", json.dumps({"version": 1, "program": str(tmp_path / "program.json")}))
    losses = []
    for step, loss in motley.Trainer(model, torch.optim.SGD(model.parameters()), data, loss_of, batch=4, steps=3):
        losses.append(loss)
        scale, model[1].value = 2.0, float(step)
    assert losses == [1, 2, 4]


def test_numbers_in_containers_and_objects_are_followed_and_logs_are_not():
    model, config, weights = nn.Linear(2, 2), SimpleNamespace(inner=SimpleNamespace(scale=1.0)), {"aux": [0.5]}
    model.options, log = {"temperature": 1.0}, list(range(100))

    def weigh(loss):
        return loss * weights["aux"][0] * config.inner.scale

    def loss_of(model, batch, times):
        log.append(1)
        return weigh(model(batch).mean()) * times

    keys = set()
    for change in ({}, {"temperature": 2.0}):
        model.options |= change
        for config.inner.scale, weights["aux"][0] in ((1.0, 0.5), (3.0, 0.5), (3.0, 0.25), (1.0, 0.5)):
            log.append(0)
            keys.add(settings_of(model, partial(loss_of, times=2), {}))
    assert len(keys) == 6
