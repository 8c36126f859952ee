"""What the data-parallel plans send and hold, and the cases in which their sums could go wrong."""

import copy
import weakref
from collections import Counter
from functools import partial
from unittest import mock

import plan_models
import pytest
import torch
import torch.distributed as dist
from forked import in_gang, set_plan
from plan_models import mixtral
from plan_runs import build, without_index
from test_data_parallel import as_if_large
from test_engine import differentiate, engine_for, mean_square
from torch import nn
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode

import motley
from motley._engines.parallel import optimizer as stepping
from motley._tensors import tensors_in

PASSES = 3


class Watch(TorchDispatchMode):
    """Lists the collectives, and weighs the storage that operators have made and that is still alive."""

    def __init__(self):
        super().__init__()
        self.events, self.peak, self._live = [], 0, {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        result = func(*args, **kwargs or {})
        if func.namespace == "c10d":
            tensor = max(tensors_in(args), key=torch.numel)
            self.events.append((func.__name__.strip("_").partition("_base")[0], tensor.dtype, tensor.numel()))
        given = set(map(id, _storages((args, kwargs))))
        for storage in _storages(result):
            if (key := id(storage)) not in given:
                self._live[key] = storage.nbytes()
                weakref.finalize(storage, self._live.pop, key)
        self.peak = max(self.peak, sum(self._live.values()))
        return result


def _storages(value):
    return [one.untyped_storage() for one in tensors_in(value) if not isinstance(one, DTensor) and not one.is_sparse]


def whole_gradients(model):
    gradients = {name: one.grad for name, one in model.named_parameters() if one.grad is not None}
    return {name: one.full_tensor() if isinstance(one, DTensor) else one for name, one in gradients.items()}


def trained_beside_one_process(model, loss_of, batches, plan, **options):
    """Each replica has a list of batches. Return the second step's gradients, one process's, and that step's watch."""
    alone, every = copy.deepcopy(model), [batch for own in batches for batch in own]
    with torch.autocast("cpu", enabled=options.get("precision") == "bf16"):
        loss = sum(loss_of(alone, batch) for batch in every) / len(every)
    loss.backward()
    engine = engine_for(model, loss_of, every[0], plan, **options)
    own = batches[engine.replica]
    differentiate(engine, own, [1 / len(every)] * len(own))
    with Watch() as watch:
        differentiate(engine, own, [1 / len(every)] * len(own))
    engine._show_gradients()
    return whole_gradients(model), whole_gradients(alone), watch.events


def text_batches(make, passes):
    job, _, _, data = build(make, 1)
    batches = [without_index(plan_models.pad([sample])) for sample in data]
    return job, [batches[:passes], batches[passes : 2 * passes]]


def zero_levels():
    found = {}
    for zero in (1, 2, 3):
        job, batches = text_batches(partial(plan_models.family, "llama"), PASSES)
        types, block = set(), job.model.model.layers[0]
        block.register_forward_pre_hook(
            lambda block, args, types=types: types.add((args[0].dtype, block.input_layernorm.weight.dtype))
        )
        found[zero] = (
            *trained_beside_one_process(job.model, job.loss_of, batches, {"zero": zero}, precision="bf16"),
            types,
        )
    return found


class Adapted(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.down, self.up = base, nn.Linear(base.in_features, 2), nn.Linear(2, base.out_features)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x.to(self.down.weight.dtype))).to(x.dtype)


def adapters():
    found = {}
    for zero, precision in ((1, "bf16"), (3, "fp32")):
        job, batches = text_batches(partial(plan_models.family, "llama"), 2)
        job.model.bfloat16().requires_grad_(False)
        for block in job.model.model.layers:
            block.self_attn.v_proj = Adapted(block.self_attn.v_proj)
        plan = {"zero": zero, "recompute": True}
        gradients = trained_beside_one_process(job.model, job.loss_of, batches, plan, precision=precision)[:2]
        found[zero] = gradients, {(one.requires_grad, one.dtype) for one in job.model.parameters()}
    return found


def ddp_peaks():
    found = {}
    for find_unused in (False, True):
        model = nn.Sequential(*(nn.Linear(128, 128) for _ in range(10)))
        engine = engine_for(model, mean_square, None, {}, find_unused_parameters=find_unused)
        size = sum(parameter.nbytes for parameter in model.parameters())
        with Watch() as watch, pytest.MonkeyPatch.context() as patch:
            patch.setattr("motley._tensors._BUCKET_BYTES", 1 << 16)
            for _ in range(4):
                differentiate(engine, [torch.ones(1, 128)] * PASSES, [1 / 2 / PASSES] * PASSES)
        found[find_unused] = watch.peak / size
    return found


def sparse_rows():
    """The second worker has more rows, and alone uses one of the tables. No layer says that it is sparse."""

    def loss_of(model, rows):
        tables = model[: len(rows)]
        return sum(nn.functional.embedding(rows, table.weight, sparse=True).square().sum() for table in tables)

    torch.manual_seed(0)
    model = nn.ModuleList(nn.Embedding(5, 2) for _ in range(3))
    return trained_beside_one_process(model, loss_of, [[torch.tensor([1])], [torch.tensor([1, 3])]], {})


def idle_experts():
    """Every token goes to the first two of four experts, so the second worker computes none."""
    found = {}
    for zero in range(4):
        job, batches = text_batches(mixtral, 1)
        for block in job.model.model.layers:
            block.mlp.gate.register_forward_hook(lambda _, __, routed: (*routed[:2], routed[2] % 2))
        found[zero] = trained_beside_one_process(job.model, job.loss_of, batches, {"ep": 2, "zero": zero})[:2]
    return found


def experts_in_16_bits():
    found = {}
    for ep, zero in ((2, 1), (1, 0), (1, 3)):
        job, batches = text_batches(partial(mixtral, num_experts_per_tok=4, intermediate_size=16), 2)
        plan = {"ep": ep, "zero": zero, "recompute": True}
        found[ep, zero] = trained_beside_one_process(job.model, job.loss_of, batches, plan, precision="bf16")
    return found


def balanced_router():
    """The auxiliary loss is no mean over samples, so the script's own passes of two have to stay whole."""
    set_plan({"ep": 2, "job_micro_batch": 2, "micro_batch": 2, "shares": [3, 1]})
    job, _, _, data = build(partial(mixtral, output_router_logits=True, router_aux_loss_coef=1.0), 1)
    data, alone = list(map(without_index, data[:4])), copy.deepcopy(job.model)
    sum(job.loss_of(alone, plan_models.pad(data[at : at + 2])) / 2 for at in (0, 2)).backward()
    optimizer = torch.optim.SGD(job.model.parameters(), 0.0)
    options = {"batch": 4, "steps": 1, "shuffle": False, **job.options}
    for _ in motley.Trainer(job.model, optimizer, data, job.loss_of, **options):
        optimizer.step()
    return whole_gradients(job.model), whole_gradients(alone)


def sums_and_ends():
    """A barrier marks the point at which each backward pass reaches the embedding."""
    found = {}
    for name, plan in {"zero1": {"zero": 1}, "ep": {"ep": 2}}.items():
        job, batches = text_batches(partial(as_if_large, mixtral), 2)

        def mark(_, __, embedded):
            embedded.register_hook(lambda _: dist.barrier())

        job.model.model.embed_tokens.register_forward_hook(mark)
        found[name] = trained_beside_one_process(job.model, job.loss_of, batches, plan)[2]
    return found


CASES = (
    *(zero_levels, adapters, ddp_peaks, sparse_rows),
    *(idle_experts, experts_in_16_bits, balanced_router, sums_and_ends),
)


def run_cases():
    return {case: case() for case in CASES}


@pytest.fixture(scope="module")
def found():
    return in_gang(2, run_cases)[1]


def assert_close_in_16_bits(found, wanted):
    assert list(found) == list(wanted)
    for name in wanted:
        assert (found[name] - wanted[name]).norm() < 0.05 * wanted[name].norm(), name


@pytest.mark.parametrize(("zero", "gathers", "sums"), [(1, 1, 1), (2, 1, PASSES), (3, 2 * PASSES, PASSES)])
def test_each_level_of_zero_sends_what_it_should(found, zero, gathers, sums):
    """There are two blocks, the vocabulary, and the root with the five norms. Those two are gathered once a pass."""
    gradients, wanted, events, types = found[zero_levels][zero]
    outer_gathers = -(-gathers // 2)
    assert Counter(event[:2] for event in events if event[0] in ("allgather", "reduce_scatter")) == {
        ("allgather", torch.bfloat16): 2 * gathers + outer_gathers,
        ("allgather", torch.float32): outer_gathers,
        ("reduce_scatter", torch.float32): 4 * sums,
    }
    assert {size for *kind, size in events if kind == ["allgather", torch.float32]} == {5 * 32}
    assert types == {(torch.float32, torch.float32)}, "the residual stream and the norms keep 32 bits"
    assert_close_in_16_bits(gradients, wanted)


@pytest.mark.parametrize("zero", [1, 3])
def test_frozen_weights_stay_in_16_bits_beside_trained_ones(found, zero):
    gradients, types = found[adapters][zero]
    assert types == {(False, torch.bfloat16), (True, torch.float32)}
    assert_close_in_16_bits(*gradients)


@pytest.mark.parametrize("find_unused", [False, True])
def test_ddp_holds_the_gradients_once_in_every_step(found, find_unused):
    assert 1 <= found[ddp_peaks][find_unused] < 1.4


def test_sparse_gradients_travel_as_dense_rows(found):
    gradients, wanted, events = found[sparse_rows]
    assert all(gradient.is_sparse for gradient in gradients.values())
    assert {dtype for kind, dtype, _ in events if kind.startswith("allreduce")} <= {torch.int64, torch.float64}
    torch.testing.assert_close(*({name: one.to_dense() for name, one in own.items()} for own in (gradients, wanted)))


@pytest.mark.parametrize("zero", range(4))
def test_a_worker_whose_experts_get_no_token_keeps_in_step(found, zero):
    gradients, wanted = found[idle_experts][zero]
    assert not wanted["model.layers.0.mlp.experts.down_proj"][2:].any()
    torch.testing.assert_close(gradients, wanted)


@pytest.mark.parametrize(("ep", "zero"), [(2, 1), (1, 0), (1, 3)])
def test_experts_compute_in_mixed_precision(found, ep, zero):
    assert_close_in_16_bits(*found[experts_in_16_bits][ep, zero][:2])


@pytest.mark.skipif(not hasattr(nn.functional, "grouped_mm"), reason="this PyTorch has no grouped products")
@pytest.mark.parametrize(("kernel", "types"), [(None, {torch.bfloat16}), ("batched_mm", set())])
def test_experts_on_one_worker_multiply_in_16_bits_unless_the_script_chose_a_kernel(kernel, types):
    job, batches = text_batches(partial(mixtral, intermediate_size=16, experts_implementation=kernel), 1)
    engine = engine_for(job.model, job.loss_of, batches[0][0], {}, precision="bf16")
    with mock.patch.object(nn.functional, "grouped_mm", wraps=nn.functional.grouped_mm) as multiply:
        differentiate(engine, batches[0], [1.0])
    assert {one.dtype for call in multiply.call_args_list for one in call.args} == types


def test_a_recomputation_does_not_send_the_experts_results_again(found):
    """In each of two passes and two blocks, they go back once, and three gradients travel."""
    assert sum(kind == "alltoall" for kind, *_ in found[experts_in_16_bits][2, 1][2]) == 2 * 2 * (1 + 3)


def test_a_loss_that_balances_the_experts_keeps_its_passes(found):
    torch.testing.assert_close(*found[balanced_router])


@pytest.mark.parametrize("plan", ["zero1", "ep"])
def test_sums_begin_inside_the_last_backward_pass(found, plan):
    events = [(kind.partition(".")[0].strip("_"), dtype) for kind, dtype, _ in found[sums_and_ends][plan]]
    kinds = [kind for kind, dtype in events if kind == "barrier" or dtype == torch.float32]
    first, last = (at for at, kind in enumerate(kinds) if kind == "barrier")
    sums = {"allreduce", "reduce_scatter"}
    assert not sums.intersection(kinds[:first])
    assert sums.intersection(kinds[first:last])


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.branch = nn.Linear(8, 16), nn.Linear(16, 8), nn.Linear(8, 8)

    def forward(self, x, takes_branch):
        x = x + self.down(self.up(x).tanh())
        return self.branch(x) if takes_branch else x


def branching_loss(model, x):
    """The batch decides on the branches, and the last block's weight is also read before the first block."""
    takes_branch, x = bool(x[0, 0] > 0), x @ model[-1].branch.weight
    for block in model:
        x = block(x, takes_branch)
    return x.square().mean()


def overlapped_sums():
    torch.manual_seed(0)
    model = as_if_large(lambda: nn.ModuleList(Branching() for _ in range(3)))
    batches = [[sign * torch.rand(2, 8) for _ in range(2)] for sign in (1, -1)]
    options = {"blocks": list(model), "tensor_plan": {"*.up": "colwise", "*.down": "rowwise"}}

    def loss_of(model, x):
        x = x.clone().requires_grad_()
        if dist.is_initialized():  # it marks the end of each backward pass among the collectives
            x.register_hook(lambda _: dist.barrier())
        return branching_loss(model, x)

    return trained_beside_one_process(model, loss_of, batches, {"tp": 2}, **options)


def test_sums_begin_in_the_last_backward_pass_in_one_order_whichever_weights_were_used():
    results = in_gang(4, overlapped_sums)
    for gradients, wanted, events in results:
        torch.testing.assert_close(gradients, wanted)
        assert events == results[0][2]
    ends = [at for at, event in enumerate(events) if event[0].startswith("barrier")]
    during = [size for _, dtype, size in events[ends[0] : ends[1]] if dtype == torch.float32]
    assert during == [64] * 5, "the last two blocks' matrices, but for the one that came late in the first step"


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.RMSprop])
def test_a_step_in_runs_is_the_same_with_smaller_temporaries(kind, monkeypatch):
    def train(most_bytes):
        monkeypatch.setattr(stepping, "MOST_BYTES_AT_ONCE", most_bytes)
        torch.manual_seed(0)
        model = nn.Sequential(*(nn.Linear(32, 32, bias=False) for _ in range(8)))
        optimizer = kind(model.parameters(), foreach=True)
        engine, groups = engine_for(model, mean_square, None, {}, optimizer), optimizer.param_groups
        for _ in range(2):
            differentiate(engine, [torch.ones(1, 32)], [1.0])
            with Watch() as watch:
                optimizer.step()
        assert optimizer.param_groups is groups
        return model.state_dict(), watch.peak / (8 * 32 * 32 * 4)

    (in_runs, lean), (at_once, whole) = train(32 * 32 * 4), train(1 << 30)
    torch.testing.assert_close(in_runs, at_once, rtol=0, atol=0)
    assert lean < 0.3 < 1 <= whole


def test_an_offloaded_adam_is_fused_and_keeps_its_settings():
    model = nn.Linear(4, 4)
    alone = copy.deepcopy(model)
    optimizer, plain = torch.optim.AdamW(model.parameters()), torch.optim.AdamW(alone.parameters())
    engine, batch = engine_for(model, mean_square, None, {"offload": True}, optimizer), torch.randn(3, 4)
    with torch.profiler.profile() as profile:
        for _ in range(3):
            differentiate(engine, [batch], [1.0])
            optimizer.step()
            plain.zero_grad()
            mean_square(alone, batch).backward()
            plain.step()
    assert sum(event.name == "aten::_fused_adamw_" for event in profile.events()) == 3
    torch.testing.assert_close(model.state_dict(), alone.state_dict())
    assert optimizer.state_dict()["param_groups"] == plain.state_dict()["param_groups"]
