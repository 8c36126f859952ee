"""What the engine promises beyond the result of plain training."""

import copy
import math
import time
from functools import partial

import plan_models
import pytest
import torch
import torch.distributed as dist
from forked import in_gang, set_plan
from plan_runs import build, without_index
from torch import nn

import motley
from motley._engines import make_engine
from motley._engines.base import Script
from motley._engines.parallel.fsdp import _CAN_REDUCE_UNUSED
from motley._gang import join_gang
from motley._losses.weighing import Weighing
from motley._plan import Plan, PlanError

PAUSE_S = 0.1


def engine_for(model, loss_of, batch, plan, optimizer=None, **options):
    script = Script(model, optimizer or torch.optim.SGD(model.parameters(), 0.1), loss_of, lambda: batch, **options)
    return make_engine(script, Plan(**plan), join_gang(Plan(device="cpu")))


def language_engine(make, plan):
    job, optimizer, _, data = build(make, 1)
    batch = without_index(plan_models.pad(data))
    return job.model, engine_for(job.model, job.loss_of, batch, plan, optimizer), batch


def differentiate(engine, batches, shares):
    weighing = Weighing(shares)
    engine.compute_gradients(iter(batches), weighing, lambda: [0.0])
    return [reading.loss for reading in weighing.readings]


def mean_square(model, batch):
    return model(batch).square().mean()


def held_and_saved():
    found = {}
    for name in ("llama", "gpt2"):
        for label, plan in {"ddp": {}, "fsdp": {"zero": 3}, "tp": {"tp": 2}, "pp": {"pp": 2}}.items():
            model, engine, _ = language_engine(getattr(plan_models, name), plan)
            with engine.unguarded():
                state = engine.store.state()
            shapes = {key: getattr(value, "shape", None) for part in state.values() for key, value in part.items()}
            found[name, label] = {name for name, _ in model.named_parameters(remove_duplicate=False)}, shapes
    return found


class Pause(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        time.sleep(PAUSE_S * dist.get_rank())
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        time.sleep(PAUSE_S * dist.get_rank())
        return gradient


class SlowOnSecondWorker(nn.Linear):
    def forward(self, x):
        return Pause.apply(super().forward(x))


def busy_times():
    found = {}
    for zero in (0, 2, 3):
        model, batch = nn.Sequential(*(SlowOnSecondWorker(4, 4) for _ in range(2))), torch.ones(2, 4)
        engine = engine_for(model, mean_square, batch, {"zero": zero})
        for _ in range(3):
            differentiate(engine, [batch], [0.5])
        found[zero] = engine.busy_s()
    return found


def noise_seen():
    """As in diffusion, the loss draws noise that the first stage takes in and the last is to predict."""
    seen = []
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4), nn.Dropout())
    model.condition = nn.Parameter(torch.ones(4))

    def loss_of(model, batch):
        batch = nn.functional.dropout(batch * model.condition)
        seen.append(noise := torch.randn_like(batch))
        return (model(batch + noise) - noise).square().mean()

    engine = engine_for(model, loss_of, torch.ones(2, 4), {"pp": 2}, blocks=list(model))
    seen.clear()
    torch.manual_seed(0)
    differentiate(engine, [torch.ones(2, 4)] * 3, [1 / 3] * 3)
    return torch.stack(seen)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ParameterList(torch.full((4,), 1.0 + number) for number in range(3))

    def forward(self, x):
        return x * self.experts[int(x[0, 0])]


def routed_gradients():
    """With two passes, each replica uses the same two parameters as the other, but never in the same pass."""
    found = {}
    for zero, passes in ((0, 1), (3, 1), (3, 2), (1, 2)):
        model = nn.Sequential(Experts())
        engine = engine_for(model, mean_square, None, {"zero": zero}, find_unused_parameters=True)
        batches = [torch.full((1, 4), (dist.get_rank() + number) % 2 + 0.5) for number in range(passes)]
        try:
            for _ in range(2):
                differentiate(engine, batches, [0.5 / passes] * passes)
        except PlanError as error:
            found[zero, passes] = str(error)
            continue
        gradients = [parameter.grad for parameter in model.parameters()]
        found[zero, passes] = [
            one if one is None else (one.full_tensor() if zero else one).tolist() for one in gradients
        ]
    return found


def messages_gathered(values):
    """The first step gathers them by itself, and the others in DDP's all-reduce."""
    found = []
    for options in ({}, {"find_unused_parameters": True}, {"precision": "fp16"}):
        engine = engine_for(nn.Linear(4, 4), mean_square, None, {}, **options)
        for step in range(3):
            message = partial(list, [step + dist.get_rank() / 7, *values])
            batches = iter([torch.full((1, 4), 10.0)] * 2)
            found.append(engine.compute_gradients(batches, Weighing([1 / 6] * 2), message))
    return found


def leave_out_experts():
    """The first step uses all three."""
    model = nn.Sequential(Experts())
    engine = engine_for(model, lambda model, x: sum(mean_square(model, row[None]) for row in x), None, {})
    differentiate(engine, [torch.arange(3.0)[:, None].expand(3, 4)], [0.5])
    try:
        differentiate(engine, [torch.zeros(1, 4)], [0.5])
    except RuntimeError as error:
        return str(error)
    return ""


def unused_after_a_check():
    """A check uses an expert that the next step does not."""
    model = nn.Sequential(Experts())
    engine = engine_for(model, mean_square, None, {}, find_unused_parameters=True)
    for _ in range(3):
        engine.sketch_gradients(iter([torch.full((1, 4), 2.5)]), Weighing([1.0]))
        differentiate(engine, [torch.full((1, 4), 0.5)], [0.5])
    return [parameter.grad is not None for parameter in model.parameters()]


def normalised(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()) for _ in range(2)))


def statistics_of_a_part():
    """The second worker has nothing for the layer."""
    model, batch = nn.BatchNorm1d(4), torch.arange(12.0).view(3, 4)
    whole, engine = copy.deepcopy(model), engine_for(model, lambda model, x: model(x).sum() / 3, None, {})
    differentiate(engine, [batch[: 3 * (dist.get_rank() == 0)]], [0.5])
    whole(batch)
    return model.state_dict(), whole.state_dict()


def statistics_under_pp():
    model, batch = normalised(), torch.arange(20.0).view(5, 4)
    for block in model:
        block[2].p = 0
    whole = copy.deepcopy(model)
    engine = engine_for(model, mean_square, batch, {"pp": 2, "recompute": True}, blocks=list(model))
    differentiate(engine, [batch], [1.0])
    whole(batch)
    with engine.unguarded():
        return {key: value for key, value, _ in engine.store.made_whole(engine.store.weights())}, whole.state_dict()


def dropout_under_tp():
    model, engine, batch = language_engine(lambda: plan_models.gpt2(dropout=0.3), {"tp": 2, "recompute": True})
    losses = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        losses.append(differentiate(engine, [batch], [1.0]))
    with torch.no_grad():
        return losses, model(**batch).logits, model.eval().generate(batch["input_ids"][:1, :3], max_new_tokens=3)


def overflow_on_one_stage():
    """The second step's gradients overflow, in the first stage only."""
    found = {}
    for precision in ("fp32", "fp16"):
        set_plan({"pp": 2, "precision": precision})
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 4), nn.Linear(4, 1))
        optimizer = torch.optim.SGD(model.parameters(), 1e-2)
        data, calls = [torch.tensor([size, 1.0]) for size in (0.1, 300.0, 0.1)], []

        def loss_of(model, batch, calls=calls):
            calls.append(batch)
            return model(batch).mean() / 10

        trainer = motley.Trainer(model, optimizer, data, loss_of, batch=1, steps=3, shuffle=False, blocks=list(model))
        for _ in trainer:
            optimizer.step()
        found[precision] = len(calls), [parameter.detach() for parameter in model.parameters()]
    return found


CASES = (
    held_and_saved,
    busy_times,
    noise_seen,
    routed_gradients,
    unused_after_a_check,
    statistics_of_a_part,
    statistics_under_pp,
    dropout_under_tp,
    overflow_on_one_stage,
)


def run_cases():
    return {case: case() for case in CASES}


@pytest.fixture(scope="module")
def found():
    first, second = in_gang(2, run_cases)
    return {case: (first[case], second[case]) for case in CASES}


def test_a_stage_holds_only_what_it_needs(found):
    def outline(names):
        return {".".join(name.split(".")[:3]).removesuffix(".weight").removesuffix(".bias") for name in names}

    first, last = (outline(held["llama", "pp"][0]) for held in found[held_and_saved])
    assert first == {"model.embed_tokens", "model.layers.0", "model.layers.1"}
    assert last == {"model.layers.2", "model.layers.3", "model.norm", "lm_head"}
    first, last = (outline(held["gpt2", "pp"][0]) for held in found[held_and_saved])
    assert first == {"transformer.wte", "transformer.wpe", "transformer.h.0", "transformer.h.1", "lm_head"}
    assert last == {"transformer.wte", "transformer.h.2", "transformer.ln_f", "lm_head"}


def test_the_state_has_the_same_names_and_shapes_under_every_plan(found):
    first, second = found[held_and_saved]
    for name, label in first:
        assert first[name, label][1] | second[name, label][1] == first[name, "ddp"][1]


@pytest.mark.parametrize("zero", [0, 2, 3])
def test_busy_time_has_both_directions_and_leaves_out_waiting(found, zero):
    fast, slow = (times[zero] for times in found[busy_times])
    assert slow >= 4 * PAUSE_S
    assert fast < PAUSE_S


def test_stages_draw_the_same_noise_outside_their_blocks(found):
    first, last = found[noise_seen]
    assert torch.equal(first, last)
    assert not torch.equal(first[0], first[1])


@pytest.mark.parametrize(("zero", "passes"), [(0, 1), (3, 1), (3, 2), (1, 2)])
def test_replicas_may_use_different_parameters_or_an_older_fsdp_is_refused(found, zero, passes):
    for gradients in found[routed_gradients]:
        if zero == 3 and not _CAN_REDUCE_UNUSED:
            assert "whose shards FSDP would mix up" in gradients[zero, passes]
        else:
            assert gradients[zero, passes] == [[0.5**2 * 1 / 4] * 4, [1.5**2 * 2 / 4] * 4, None]


def test_a_parameter_that_falls_out_of_use_fails_that_very_step():
    assert all("find_unused_parameters=True" in error for error in in_gang(2, leave_out_experts))


def test_every_worker_gets_every_message_exactly():
    """DDP divides by the number of workers, which rounds unless that is a power of 2."""
    values = [0.1, -1e300, 5e-324, 2.0**53 - 1, math.inf]
    steps = [[[step + rank / 7 for rank in range(3)], *([value] * 3 for value in values)] for step in range(3)]
    assert in_gang(3, messages_gathered, values) == [steps * 3] * 3


def test_a_check_gives_no_parameter_a_gradient_in_the_next_step(found):
    assert found[unused_after_a_check] == ([True, False, False],) * 2


def test_a_replica_may_have_nothing_to_normalise(found):
    torch.testing.assert_close(*found[statistics_of_a_part][1])


def test_running_statistics_follow_their_stage(found):
    torch.testing.assert_close(*found[statistics_under_pp][0])


def test_tensor_shards_drop_out_alike_and_can_generate(found):
    (losses, *first), (_, *second) = found[dropout_under_tp]
    assert losses[0] != losses[1]
    torch.testing.assert_close(first, second)


def test_a_step_that_overflows_is_redone_on_every_stage(found):
    for results in found[overflow_on_one_stage]:
        assert results["fp16"][0] > results["fp32"][0]
        torch.testing.assert_close(results["fp16"][1], results["fp32"][1], atol=2e-3, rtol=0)


def test_recomputation_changes_no_name_gradient_or_statistic():
    models, batch, runs = [normalised(), normalised()], torch.randn(5, 4), []
    for model, recompute in zip(models, (False, True), strict=True):
        model[0][0].register_forward_hook(lambda *_, recompute=recompute: runs.append(recompute))
        engine = engine_for(model, mean_square, batch, {"recompute": recompute})
        torch.manual_seed(1)
        differentiate(engine, [batch], [1.0])
    assert runs == [False, True, True]
    torch.testing.assert_close(*(model.state_dict() for model in models))
    torch.testing.assert_close(*([parameter.grad for parameter in model.parameters()] for model in models))


def test_an_offloaded_optimiser_steps_on_copies_and_keeps_the_scripts_changes():
    model, stepped = nn.Linear(4, 1), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    engine = engine_for(model, lambda model, batch: model(batch).mean(), None, {"offload": True}, optimizer)
    optimizer.register_step_pre_hook(lambda *_: stepped.append(optimizer.param_groups[0]["params"][0].data_ptr()))
    for _ in range(2):
        differentiate(engine, [torch.ones(1, 4)], [1.0])
        model.weight.data.zero_()
        optimizer.step()
    assert stepped[0] == stepped[1] != model.weight.data_ptr()
    torch.testing.assert_close(model.weight.detach(), torch.full((1, 4), -0.1))


def test_a_step_that_is_redone_gets_its_batch_as_it_was():
    seen = []

    def loss_of(model, batch):
        seen.append(batch.pop("x").mul_(2))
        return model(seen[-1]).mean()

    engine = engine_for(nn.Linear(4, 1), loss_of, None, {}, precision="fp16")
    differentiate(engine, [{"x": torch.ones(1, 4)}], [1.0])
    assert len(seen) > 1
    assert all(torch.equal(x, torch.full((1, 4), 2.0)) for x in seen)
