"""What a script is offered, and what is refused so that it cannot train wrongly."""

import copy
from functools import partial

import plan_models
import pytest
import torch
from forked import in_gang, set_plan
from plan_models import Block, Job, Tower, point, tower
from torch import nn

import motley
from motley._engines import abilities, guards
from motley._engines.base import Script
from motley._engines.parallel.stages import stage_ranges
from motley._plan import Plan, PlanError

DATA_PARALLEL = {"ddp", "zero1", "fsdp", "offload", "recompute", "selective", "uneven", "program"}
TOWER = DATA_PARALLEL | {"tp", "pp", "chunks"}


def offered(job, optimizer=torch.optim.AdamW, **options):
    declared = {key: value for key, value in job.options.items() if key != "collate_fn"} | options
    matrices = [parameter for parameter in job.model.parameters() if parameter.ndim == 2]
    found = abilities(Script(job.model, optimizer(matrices, lr=0.0), job.loss_of, list, **declared), {})
    return set(found["plans"]), found["tp_degrees"], found["blocks"]


class Sign(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def direction(self, gradient, group):
        return gradient.sign()

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter -= group["lr"] * self.direction(parameter.grad, group)


class Normalised(Sign):
    def direction(self, gradient, group):
        return gradient / sum(parameter.grad.norm() for parameter in group["params"])


def test_a_model_is_offered_what_it_can_run():
    assert offered(plan_models.llama()) == (TOWER | {"sp", "cp"}, [2, 4], 4)
    assert offered(plan_models.gpt2()) == (DATA_PARALLEL | {"tp", "sp", "cp", "pp"}, [2, 4], 3)
    assert offered(plan_models.family("phi3")) == (DATA_PARALLEL | {"cp", "pp"}, [], 2)
    assert offered(plan_models.family("mixtral")) == (DATA_PARALLEL | {"cp", "ep"}, [], 2)
    assert offered(tower()) == (TOWER, [2, 3, 4, 6, 12], 4)
    assert offered(tower(), blocks=None, tensor_plan=None) == (DATA_PARALLEL, [], 4)
    assert "program" not in offered(Job(torch.compile(nn.Linear(2, 2)), None, None))[0]
    assert offered(Job(nn.Linear(2, 2), None, None)) == (DATA_PARALLEL - {"recompute", "selective"}, [], 0)


@pytest.mark.parametrize(
    ("optimizer", "lost"),
    [
        (Sign, set()),
        (torch.optim.Adafactor, {"zero1", "fsdp", "tp", "program"}),
        pytest.param(
            getattr(torch.optim, "Muon", None),
            {"zero1", "fsdp", "tp", "program"},
            marks=pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this PyTorch has no Muon"),
        ),
        (Normalised, {"zero1", "fsdp", "tp", "pp", "chunks", "program"}),
        (partial(torch.optim.AdamW, capturable=True), {"offload"}),
    ],
)
def test_an_optimiser_is_offered_only_plans_that_keep_its_result(optimizer, lost):
    assert offered(tower(), optimizer)[0] == TOWER - lost


def test_weights_with_hooks_are_not_replaced_by_shards():
    job = tower()
    job.model.head.weight.register_hook(torch.tril)
    assert offered(job)[0] == TOWER - {"zero1", "fsdp", "tp", "program"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"blocks": [nn.Linear(1, 1)]}, r"blocks\[0\] is not a layer"),
        ({"tensor_plan": ["up"]}, "must be a dict"),
        ({"tensor_plan": {"blocks.*.upp": "colwise"}}, "matches no layer"),
        ({"tensor_plan": {"blocks.*.up": "columns"}}, "must be 'colwise'"),
        ({"tensor_plan": {"blocks.*.norm": "colwise"}}, "blocks.0.norm, which is no Linear"),
    ],
)
def test_a_mistaken_declaration_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        offered(tower(), **options)


def train_scripted(plan):
    set_plan(plan)
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Sequential(nn.Linear(3, 3), torch.jit.script(nn.BatchNorm1d(3))) for _ in range(2)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    data = torch.randn(64, 3)
    for _ in motley.Trainer(model, optimizer, data, lambda model, x: (model(x) - x).square().mean(), batch=8, steps=3):
        optimizer.step()
    return torch.cat([tensor.flatten() for tensor in model.state_dict().values()]).tolist()


def test_a_torchscript_layer_keeps_its_statistics_through_the_check_of_the_loss():
    (wanted,) = in_gang(1, partial(train_scripted, {}))
    (found,) = in_gang(1, partial(train_scripted, {"min_gpus": 1, "max_gpus": 2}))
    assert found == pytest.approx(wanted, abs=1e-6)
    assert "recompute" not in offered(Job(nn.Sequential(torch.jit.script(nn.Linear(2, 2))), None, None))[0]


def test_stages_that_were_cut_for_another_model_are_made_even():
    with pytest.warns(UserWarning, match="a model of 5 blocks and this one has 4"):
        assert stage_ranges(Plan(pp=2, stages=[1, 4]), 4) == [[0, 1], [2, 3]]


class Skipping(Tower):
    def forward(self, x):
        condition, x, penalty, seen = self.condition(x), self.first(x), x.new_zeros(()), torch.zeros(len(x), 7)
        for block in self.blocks:
            x, penalty = block(x, penalty, condition)
            seen.add_(x.detach())
        return self.head(seen + x), penalty


class Leaking(Tower):
    def __init__(self):
        super().__init__()
        self.extra = 0
        self.blocks[1].up.register_forward_hook(lambda _, __, result: setattr(self, "extra", result.mean()))

    def forward(self, x):
        predicted, penalty = super().forward(x)
        return predicted, penalty + self.extra


class Twice(Tower):
    def forward(self, x):
        return super().forward(x)[0], super().forward(-x)[1]


class Peeking(Tower):
    def forward(self, x):
        return super().forward(x + self.blocks[2].norm.bias[:4])


class Choosy(Tower):
    def __init__(self):
        super().__init__()
        self.requires_grad_()  # blocks of one size, which nothing else would tell apart

    def forward(self, x):
        block = self.blocks[1 + torch.distributed.get_rank()]
        x, penalty = block(self.first(x), x.new_zeros(()), self.condition(x))
        return self.head(x), penalty


def tower_with(middle):
    class Changed(Block):
        def forward(self, x, penalty, condition):
            return x + self.down(middle(self, self.up(self.norm(x) + condition))), penalty

    job = tower()
    for block in job.model.blocks:
        block.__class__ = Changed
    return job


def tower_with_own_data():
    job = tower()
    job.sample = lambda index, _: point(index, torch.Generator().manual_seed(torch.distributed.get_rank()))
    return job


def clip(model, _early):
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)


def call(model, _early):
    model(torch.full((1, 4), float(torch.distributed.get_rank())))


def call_on_one(model, early):
    guards.ROLL_CALL_S = 0.2
    if torch.distributed.get_rank() == 0:
        call(model, early)


def train_again(model, _early):
    motley.Trainer(model, torch.optim.SGD(model.parameters()), [0], None, batch=1, steps=1)


PP, TP, FSDP = {"pp": 2}, {"tp": 2}, {"zero": 3}
REFUSALS = {
    "clipping under pp": (PP, {"body": clip}, "max_grad_norm="),
    "clipping under tp": (TP, {"body": clip}, "max_grad_norm="),
    "clipping shards and a scalar": (FSDP, {"body": clip}, "max_grad_norm="),
    "clipping an old list": (FSDP, {"body": lambda _, early: nn.utils.clip_grad_norm_(early, 1)}, "no longer trains"),
    "a second optimiser": (FSDP, {"body": lambda _, early: torch.optim.SGD(early).step()}, "no longer trains"),
    "calling a stage": (PP, {"body": call}, "trainer.evaluate()"),
    "calling a block": (PP, {"body": lambda model, _: model.blocks[0](0, 0, 0)}, "trainer.evaluate()"),
    "reading a block's weight": (FSDP, {"make": partial(tower, Peeking)}, "a weight that is sharded"),
    "calling shards with unlike inputs": (TP, {"body": call}, "different inputs"),
    "saving a stage": (PP, {"body": lambda model, _: model.state_dict()}, "trainer.export"),
    "copying a stage": (PP, {"body": lambda model, _: copy.deepcopy(model)}, "cannot be copied"),
    "copying shards": (FSDP, {"body": lambda model, _: copy.deepcopy(model)}, "cannot be copied"),
    "a second Trainer": (FSDP, {"body": train_again}, "an earlier Trainer has split"),
    "a skip connection": (PP, {"make": partial(tower, Skipping)}, "the loss uses a value from block 0"),
    "a hidden auxiliary loss": (PP, {"make": partial(tower, Leaking)}, "the loss uses a value from block 1"),
    "blocks that run twice": (PP, {"make": partial(tower, Twice)}, "block 0 ran out of turn"),
    "shapes from values": (PP, {"make": partial(tower_with, lambda _, x: x * x[x > 0].mean())}, "on shapes alone"),
    "no blocks": (PP, {"blocks": None}, "pass blocks="),
    "an empty stage": (PP | {"stages": [4, 0]}, {}, "give each at least one"),
    "too few workers": ({"tp": 2, "pp": 2}, {}, "does not divide 2 workers"),
    "no tensor plan": (TP, {"tensor_plan": None}, "pass tensor_plan="),
    "a split that mixes": (TP, {"make": partial(tower_with, lambda _, x: x.softmax(-1))}, "computes something else"),
    "a fixed width": (TP, {"make": partial(tower_with, lambda _, x: x.view(len(x), 12))}, "fails once it is split"),
    "a weight within a split": (TP, {"make": partial(tower_with, lambda at, x: x * at.idle[0])}, "idle gets another"),
    "unlike data": (TP, {"make": tower_with_own_data}, "loaded different samples"),
    "unlike blocks": (FSDP, {"make": partial(tower, Choosy)}, "ran different layers"),
    "a factored optimiser": (FSDP, {"optimizer": torch.optim.Adafactor}, "Adafactor is not element-wise"),
    "ZeRO-4": ({"zero": 4}, {}, "use 0, 1, 2 or 3"),
    "calling shards on one worker": (FSDP, {"body": call_on_one}, "every worker must call it"),
}


def refusal(plan, make=tower, optimizer=torch.optim.AdamW, body=lambda *_: None, **options):
    set_plan(plan)
    job, generator = make(), torch.Generator().manual_seed(0)
    early, data = list(job.model.parameters()), [job.sample(index, generator) for index in range(4)]
    try:
        trainer = motley.Trainer(
            job.model, optimizer(early), data, job.loss_of, batch=4, steps=1, **job.options | options
        )
        next(steps := iter(trainer))
        body(job.model, [parameter for parameter in early if parameter.ndim])
        steps.close()
    except PlanError as error:
        return str(error)
    return "it was not refused"


def all_refusals():
    return {name: refusal(plan, **options) for name, (plan, options, _) in REFUSALS.items()}


@pytest.fixture(scope="module")
def refusals():
    return in_gang(2, all_refusals)[0]


@pytest.mark.parametrize("name", REFUSALS)
def test_what_would_train_wrongly_is_refused(refusals, name):
    assert REFUSALS[name][2] in refusals[name]
