"""One worker of test_training.py. All its cases share a launch, and each writes whether it passed."""

import copy
import json
import os
import random
import signal
import sys
from pathlib import Path

import pytest
import reference
import torch
import zoo
from torch import nn

import motley
from motley._engines.shard.interpreter import Interpreter
from motley._engines.shard.program import Form, Move, Program, rule
from motley._engines.shard.trace import trace
from motley._gang import join_gang
from motley._plan import Plan, PlanError

FOLDER = Path(sys.argv[1])
GANG = join_gang(Plan(device="cpu"))


def trainer_for(model, optimizer, loss_of, batch, plan, **options):
    os.environ["MOTLEY_PLAN"] = json.dumps({"version": 1} | plan)
    options = {"batch": zoo.SAMPLES, "steps": 2, "collate_fn": lambda _: batch} | options
    return motley.Trainer(model, optimizer, range(zoo.SAMPLES), loss_of, **options)


def synthesised(name, program):
    """Two steps have a single process's losses, gradients and buffers, and leave its weights."""
    model, loss_of, batch = zoo.build(name)
    alone, stored = copy.deepcopy(model), Program(program).stored
    optimizer, own_optimizer = (torch.optim.SGD(each.parameters(), 0.05, 0.9) for each in (model, alone))
    trainer = trainer_for(model, optimizer, loss_of, batch, {"program": program})
    for _, loss in trainer:
        alone.zero_grad()
        (wanted := loss_of(alone, batch)).backward()
        assert loss == pytest.approx(wanted.item(), abs=1e-4)
        reference.assert_like(dict([*model.named_parameters(), *model.named_buffers()]), alone, stored, GANG.rank)
        optimizer.step()
        own_optimizer.step()
    trainer.export(FOLDER / "weights.pt")
    torch.testing.assert_close(torch.load(FOLDER / "weights.pt"), alone.state_dict(), rtol=0, atol=1e-4)


def any_rules(name, programs):
    model, loss_of, batch = zoo.build(name)
    graph, (wanted, stepped) = trace(model, loss_of, batch), reference.one_step(model, loss_of, batch)
    for seed in range(programs):
        steps, stored = reference.random_program(graph, GANG.size, random.Random(seed))
        tensors = reference.own_tensors(model, batch, stored, GANG.rank)
        loss = Interpreter(graph, steps, stored, GANG, mixed=False, draws_alike=True).run(tensors)
        assert GANG.sum([float(loss)])[0] == pytest.approx(wanted, abs=1e-4)
        reference.assert_like(tensors, stepped, stored, GANG.rank)


def dropout():
    """A weight's gradient shows the mask of each worker."""
    model, ones = nn.ParameterDict({"weight": torch.ones(GANG.size, 200)}), torch.ones(GANG.size, 200)
    graph = trace(model, lambda model, x: nn.functional.dropout(model["weight"] * x).sum(), ones)
    (product, dropped, total), (weight,), rows = graph.nodes, graph.parameters, (1,) * GANG.size
    split, whole = Form("G", 0, rows), Form("I")
    sliced = [Move(graph.inputs[0], whole, split), rule(product, "a", rows)]
    independent = [*sliced, rule(dropped, "a", rows), rule(total, "a", rows)]
    gathered = [*sliced, Move(product.results[0], split, whole), rule(dropped), Move(dropped.results[0], whole, split)]

    def mask(steps, draws_alike=True):
        tensors = reference.own_tensors(model, ones, {weight.name: split}, GANG.rank)
        Interpreter(graph, steps, {weight.name: split}, GANG, False, draws_alike).run(tensors)
        return torch.tensor(GANG.gather(tensors[weight.name].grad[0].tolist())).T

    torch.manual_seed(GANG.rank)
    first, second = mask(independent), mask(independent)
    assert 0.3 < (first[0] == first[1]).float().mean() < 0.7
    assert not torch.equal(first, second)
    # Each worker uses one row of the mask that it drew. They must all be rows of the mask that rank 0 drew.
    masks = []
    for draws_alike in (True, False):
        torch.manual_seed(GANG.rank)
        masks.append(mask([*gathered, rule(total, "a", rows)], draws_alike))
    assert torch.equal(*masks)
    assert set(masks[0].flatten().tolist()) == {0, 2}


def leg(folder, plan, stop_at, clip_in_body=False):
    """Part of one training run, which changes its plan at each checkpoint."""
    model, loss_of = zoo.partly_frozen(seed=GANG.rank)  # the workers must all start from the weights of rank 0
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, eps=1e-4)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
    os.environ["MOTLEY_PLAN"] = json.dumps({"version": 1} | plan)
    options = {"extras": {"schedule": schedule}, "max_grad_norm": None if clip_in_body else 0.1, "steps": 12}
    trainer = motley.Trainer(model, optimizer, zoo.sentences(), loss_of, batch=7, checkpoints=folder, **options)
    try:
        for step, _ in trainer:
            if clip_in_body:
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            schedule.step()
            if step == stop_at - 1:
                signal.raise_signal(signal.SIGTERM)
    except SystemExit:
        assert Path(folder, f"step-{stop_at}").exists()
        return
    with torch.no_grad():
        results = {"loss": trainer.evaluate(zoo.sentences()), "scores": model(zoo.sentences()[0][0][None])}
    trainer.export(Path(folder, "weights.pt"))
    if GANG.rank == 0:
        torch.save(results, Path(folder, "results.pt"))


def from_the_meta_device(program):
    """The second start takes its frozen weights from the file, and the rest from the first's checkpoint."""
    alone, loss_of = zoo.partly_frozen(seed=0)
    batch, own_optimizer = zoo.build("moe")[2], torch.optim.SGD(alone.parameters(), 0.05)
    if GANG.rank == 0:
        torch.save(alone.state_dict(), FOLDER / "source.pt")
    GANG.sum([0])
    options = {"weights": FOLDER / "source.pt", "checkpoints": FOLDER / "meta"}
    for steps in (1, 2):
        with torch.device("meta"):
            model, _ = zoo.partly_frozen(seed=0)
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        trainer = trainer_for(model, optimizer, loss_of, batch, {"program": program}, steps=steps, **options)
        for _ in trainer:
            alone.zero_grad()
            loss_of(alone, batch).backward()
            optimizer.step()
            own_optimizer.step()
    assert (FOLDER / "meta/step-2/frozen.json").exists()
    trainer.export(FOLDER / "weights.pt")
    torch.testing.assert_close(torch.load(FOLDER / "weights.pt"), alone.state_dict(), rtol=0, atol=1e-4)


def state_from_the_start(program):
    """Adagrad has state before its first step. Under bf16, only the products are rounded."""
    model, loss_of, batch = zoo.build("mlp")
    alone = copy.deepcopy(model)
    optimizers = [torch.optim.Adagrad(m.parameters(), initial_accumulator_value=0.1) for m in (model, alone)]
    for _, loss in trainer_for(model, optimizers[0], loss_of, batch, {"program": program}, precision="bf16", steps=4):
        alone.zero_grad()
        (wanted := loss_of(alone, batch)).backward()
        assert 1e-7 < abs(loss - wanted.item()) < 0.01
        for optimizer in optimizers:
            optimizer.step()


def refused(program):
    model, loss_of, batch = zoo.build("mlp")
    model[1] = nn.Sigmoid()
    with pytest.raises(PlanError, match="another model"):
        list(trainer_for(model, torch.optim.SGD(model.parameters()), loss_of, batch, {"program": program}))


if __name__ == "__main__":
    for number, (function, *args) in enumerate(json.loads((FOLDER / "cases.json").read_text())):
        globals()[function](*args)
        (FOLDER / f"passed-{number}-{GANG.rank}").touch()
