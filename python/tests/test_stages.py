"""Interleaved stages and selective recomputation on real processes."""

import copy
from functools import partial
from unittest import mock

import plan_models
import pytest
import torch
from forked import in_gang
from plan_runs import STEPS_IN_A_LEG, by_hand, in_chain
from test_engine import differentiate, engine_for, language_engine, mean_square
from test_plans import assert_alike
from test_recomputation import Watch
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef

from motley._engines.parallel.draws import HostDraws
from motley._random import seed_all
from motley._tensors import local


def deep(name="llama", **settings):
    config = plan_models.AutoConfig.for_model(name, **plan_models.LLAMA_SHAPE | plan_models.SMALL | settings)
    return plan_models.language_job(plan_models.AutoModelForCausalLM.from_config(config))


tied = partial(deep, num_hidden_layers=7, tie_word_embeddings=True)
CHAINS = {
    "tied": (
        tied,
        [
            (2, {"pp": 2, "chunks": 3, "stages": [4, 3], "micro_batch": 1, "selective": True}),
            (3, {"pp": 3, "chunks": 2, "stages": [2, 3, 2], "micro_batch": 4}),
            (4, {"pp": 2, "chunks": 2, "zero": 3, "micro_batch": 1, "selective": True}),
            (4, {"pp": 2, "chunks": 2, "tp": 2, "stages": [2, 5], "micro_batch": 3, "selective": True}),
        ],
    ),
    "tower": (
        plan_models.tower,
        [
            (4, {"pp": 2, "chunks": 2, "zero": 1, "shares": [6, 1], "micro_batch": 2}),
            (4, {"pp": 2, "stages": [1, 3], "zero": 1, "micro_batch": 1}),
            (4, {"pp": 2, "chunks": 2, "micro_batch": 2}),
        ],
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_interleaved_stages_train_like_plain_pytorch(name, tmp_path):
    make, legs = CHAINS[name]
    assert_alike(in_chain(make, legs, tmp_path), by_hand(make, len(legs) * STEPS_IN_A_LEG))


class Conditioned(nn.Module):
    """Every block needs what the stem makes, so every chunk runs the stem."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), nn.BatchNorm1d(4)
        self.blocks = nn.ModuleList(nn.Bilinear(4, 4, 4) for _ in range(4))

    def forward(self, x):
        x = condition = self.stem(x)
        for block in self.blocks:
            x = block(x, condition).relu_()
        return self.head(x)


def popping_loss(model, batch):
    return (model(batch.pop("x")) - 1).relu().mean()


def statistics_around_chunks():
    torch.manual_seed(0)
    model, rows = Conditioned(), torch.randn(3, 5, 4)
    whole = copy.deepcopy(model)
    optimizers = [torch.optim.SGD(one.parameters(), 1.0) for one in (model, whole)]
    plan = {"pp": 2, "chunks": 2}
    engine = engine_for(model, popping_loss, {"x": rows[0]}, plan, optimizers[0], blocks=list(model.blocks))
    differentiate(engine, [{"x": x} for x in rows], [1 / 3] * 3)
    for x in rows:
        (popping_loss(whole, {"x": x}) / 3).backward()
    for optimizer in optimizers:
        optimizer.step()
    found = {name: one.detach() for name, one in (*model.named_parameters(), *model.named_buffers())}
    return found, {name: whole.state_dict()[name] for name in found}


def alive_in_flight():
    """Return how many results, and how many 16-bit copies of a weight, the first stage holds as each pass begins."""
    model = nn.Sequential(*(nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 4)) for _ in range(4)))
    batch, results, casts, alive = torch.ones(3, 4), [], [], []
    engine = engine_for(model, mean_square, batch, {"pp": 2, "chunks": 2}, blocks=list(model), precision="bf16")

    class Casts(Watch):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            if func is torch.ops.aten._to_copy.default and args[0] is model[0][1].weight:
                casts.append(StorageWeakRef(result.untyped_storage()))
            return result

    def count(*_):
        alive.append([sum(not one.expired() for one in storages) for storages in (results, casts)])

    model[0][0].register_forward_pre_hook(count)
    model[0][1].register_forward_hook(lambda _, __, result: results.append(StorageWeakRef(result.untyped_storage())))
    with Casts():
        differentiate(engine, [batch] * 6, [1 / 6] * 6)
    return alive


def sums_under_tp():
    found = {}
    for kind in ("plain", "recompute", "selective"):
        _, engine, batch = language_engine(plan_models.llama, {"tp": 2} | ({} if kind == "plain" else {kind: True}))
        differentiate(engine, [batch], [1.0])
        peaks = []
        engine._script.model.model.norm.register_forward_pre_hook(lambda *_: peaks.append(watch.bytes_alive()))  # noqa: B023
        with Watch() as watch:
            differentiate(engine, [batch], [1.0])
        found[kind] = watch.calls["mm"], watch.calls["all_reduce"], peaks[0] / batch["input_ids"].numel()
    return found


CASES = statistics_around_chunks, alive_in_flight, sums_under_tp


def run_cases():
    return {case: case() for case in CASES}


@pytest.fixture(scope="module")
def found():
    return in_gang(2, run_cases)


def test_what_every_chunk_runs_counts_once(found):
    for worker in found:
        torch.testing.assert_close(*worker[statistics_around_chunks])


def test_a_stage_frees_what_it_has_sent_and_keeps_one_copy_of_a_weight(found):
    results, casts = zip(*found[0][alive_in_flight], strict=True)
    assert max(results) <= 1, "the one that is on its way"
    assert max(casts) == 1


def test_selective_recomputation_keeps_a_sum_over_shards_and_not_its_parts(found):
    plain, whole, selective = found[0][sums_under_tp].values()
    assert selective[:2] == plain[:2]
    width, keys, mlp, heads = 32, 16, 44, 8
    assert selective[2] - whole[2] == 4 * 4 * ((2 * width + 2 * keys + 2 * mlp + heads) / 2 + 2 * width)


def test_stages_on_unlike_gpus_draw_on_the_host_until_their_blocks():
    devices = []

    class Draws(Watch):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            if torch.Tag.nondeterministic_seeded in func.tags:
                devices.append(result.device.type)
            return result

    draws = HostDraws()
    with FakeTensorMode(), Draws(), draws.until_stopped():
        x = torch.empty(4, device="meta")
        made = [torch.randn(4, device="meta"), torch.rand_like(x), x.normal_()]
        draws.stop()
        made.append(torch.rand_like(x))
    assert devices == ["cpu", "cpu", "cpu", "meta"]
    assert {one.device.type for one in made} == {"meta"}


def denoising_loss(model, batch):
    noise = torch.randn(*batch.shape, 32)
    inputs = model.transformer.wte(batch) + noise
    return (model.transformer(inputs_embeds=inputs).last_hidden_state - noise).square().mean()


def unequal_stages(plan, alike):
    """Return this worker's gradients, and whether it drew the noise under HostDraws."""
    seed_all(0, torch.device("cpu"))
    model, batch, seen = plan_models.gpt2(dropout=0.2).model, torch.arange(12).view(2, 6), set()
    dispatch = HostDraws.__torch_dispatch__

    def watched(self, func, *rest):
        seen.add(func)
        return dispatch(self, func, *rest)

    with mock.patch("motley._engines.parallel.pipeline.draw_alike", lambda _: alike):
        engine = engine_for(model, denoising_loss, batch, {"pp": 2, "stages": [1, 2], **plan}, precision="bf16")
    with mock.patch.object(HostDraws, "__torch_dispatch__", watched):
        differentiate(engine, [batch] * 3, [1 / 6] * 3)
    engine._show_gradients()
    gradients = {name: local(one.grad) for name, one in model.named_parameters() if one.grad is not None}
    return gradients, torch.ops.aten.randn.default in seen, torch.ops.aten.addmm.default in seen


def on_unlike_gpus():
    plans = {"zero": 1}, {"zero": 3, "selective": True}
    return [[unequal_stages(plan, alike) for alike in (True, False)] for plan in plans]


def test_sharded_unequal_stages_train_the_same_when_they_draw_on_the_host():
    for worker in in_gang(4, on_unlike_gpus):
        for (wanted, *usual), (found, drew_noise, ran_blocks) in worker:
            assert (usual, drew_noise, ran_blocks) == ([False, False], True, False)
            assert any(gradient.any() for gradient in found.values())
            torch.testing.assert_close(found, wanted, rtol=0, atol=0)
