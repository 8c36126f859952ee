"""One process, whose plan cuts the batch into passes, against plain PyTorch on the whole batch."""

from contextlib import nullcontext

import numpy
import pytest
import torch
from losses import (
    CLASSES,
    LOSSES,
    SPLITTING,
    WHOLE,
    build,
    first_scores,
    masked,
    of_samples,
    pad,
    plain_loss,
    rows,
    train_plainly,
)
from scheduler import Start
from torch.nn import functional as F

import motley
from motley._plan import PlanError

BATCH, STEPS = 8, 6
DATA = rows(BATCH * STEPS)


def batches(data):
    return [data[at : at + BATCH] for at in range(0, len(data), BATCH)]


def train(name, data=DATA, loss_of=None, parts=None, **options):
    model, optimizer = parts or build(name)
    options = {"batch": BATCH, "steps": STEPS, "shuffle": False, "collate_fn": pad} | options
    trainer, losses = motley.Trainer(model, optimizer, data, loss_of or LOSSES[name], **options), []
    for _, loss in trainer:
        optimizer.step()
        losses.append(loss)
    return trainer, model, losses


def assert_same(model, wanted):
    torch.testing.assert_close(model.state_dict(), wanted.state_dict(), atol=1e-5, rtol=0)


def limits(start):
    abilities = start.reports("hello")[-1]["abilities"]
    return {name: abilities[name] for name in ("keeps_passes", "replicas") if name in abilities}


@pytest.mark.parametrize("micro_batch", [1, 5])
@pytest.mark.parametrize("name", SPLITTING)
def test_a_weighted_mean_splits_exactly(tmp_path, name, micro_batch):
    with Start(tmp_path, micro_batch=micro_batch).here() as start:
        trainer, model, losses = train(name)
        held_out = trainer.evaluate(DATA[:19])
    wanted, wanted_losses = train_plainly(name, batches(DATA))
    assert_same(model, wanted)
    assert losses == pytest.approx(wanted_losses, abs=1e-5)
    assert held_out == pytest.approx(plain_loss(name, wanted, DATA[:19]).item(), abs=1e-5)
    assert limits(start) == {}


def test_the_scripts_own_passes_are_weighed_too():
    assert_same(train("masked", micro_batch=3)[1], train_plainly("masked", batches(DATA))[0])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", WHOLE)
def test_a_loss_that_does_not_split_is_never_cut(tmp_path, name, precision):
    refused = pytest.raises(PlanError, match="passes of 8 samples cannot be cut, as its loss does not split")
    with Start(tmp_path, micro_batch=4, precision=precision).here() as start, refused:
        train(name)
    assert limits(start) == {"keeps_passes": "loss", "replicas": [1]}
    assert start.events() == ["hello", "hello"]


@pytest.mark.parametrize("name", ["masked", "two heads"])
def test_rounding_in_16_bits_is_not_taken_for_a_difference(tmp_path, name):
    with Start(tmp_path, micro_batch=4, precision="bf16").here() as start:
        train(name)
    assert limits(start) == {}


@pytest.mark.parametrize("name", ["contrastive", "dice"])
def test_it_is_found_out_before_the_job_grows_and_keeps_its_own_passes(tmp_path, name):
    with Start(tmp_path, max_gpus=8).here() as start:
        trainer, model, _ = train(name, micro_batch=2)
        held_out = trainer.evaluate(DATA[:8])
    assert limits(start) == {"keeps_passes": "loss", "replicas": [1, 2, 4]}
    assert "pp" in start.reports("hello")[-1]["abilities"]["obstacles"]
    wanted = train_plainly(name, batches(DATA), passes=4)[0]
    assert_same(model, wanted)
    assert held_out == pytest.approx(sum(plain_loss(name, wanted, DATA[at : at + 2]).item() for at in (0, 2, 4, 6)) / 4)


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return iter(self.data)


def switched_on(after):
    def loss_of(model, batch):
        return of_samples(model, batch) + (model.steps_done >= after) * LOSSES["dice"](model, batch)

    return loss_of


@pytest.mark.parametrize("name", ["hidden divisor", "over padding"])
def test_lucky_first_batches_are_not_trusted(tmp_path, name):
    data = rows(BATCH * STEPS, alike=2 * BATCH + 5)
    with Start(tmp_path / "indexed", micro_batch=4).here() as start, pytest.raises(PlanError):
        train(name, data)
    assert "ready" not in start.events()

    # A stream shows its unlike rows only in the third step. The first two are kept.
    with Start(tmp_path / "cut", micro_batch=4).here() as start, pytest.raises(PlanError):
        train(name, Stream(data), checkpoints=tmp_path / "saved")
    assert [report["step"] for report in start.reports("saved")] == [2]
    assert_same(train(name, Stream(data), checkpoints=tmp_path / "saved")[1], train_plainly(name, batches(data))[0])


def test_a_batch_wide_term_that_comes_later_is_found_in_its_first_step(tmp_path):
    model, optimizer = build()
    model.steps_done = 0
    optimizer.register_step_post_hook(lambda *_: setattr(model, "steps_done", model.steps_done + 1))
    with Start(tmp_path, micro_batch=4).here(), pytest.raises(PlanError):
        train("", loss_of=switched_on(after=2), parts=(model, optimizer))
    assert model.steps_done == 2


def test_a_term_that_a_block_computes_is_seen(tmp_path):
    model, optimizer = build()
    spreads = []
    model.blocks[0].up.register_forward_hook(lambda _, __, x: spreads.append(x[:, 0].mean(0).square().sum()))

    def loss_of(model, batch):
        return of_samples(model, batch) + 1e-4 * spreads.pop()

    with Start(tmp_path, micro_batch=4, precision="bf16").here(), pytest.raises(PlanError):
        train("", loss_of=loss_of, parts=(model, optimizer))


@pytest.mark.parametrize("name", ["masked", "two heads"])
def test_a_resumed_run_weighs_its_passes_alike_to_the_bit(tmp_path, name):
    train(name, micro_batch=3, steps=3, checkpoints=tmp_path)
    resumed, unbroken = train(name, micro_batch=3, checkpoints=tmp_path)[1], train(name, micro_batch=3)[1]
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)


def diffusion(model, batch):
    scores = model(batch["tokens"])[:, :2]
    noise, level = torch.randn_like(scores), torch.randint(1, 10, (len(scores), 1, 1))
    hidden = torch.rand(scores.shape[:2]) < 0.7
    attended = F.scaled_dot_product_attention(*[scores + noise * level] * 3, dropout_p=0.1)
    return (attended - noise)[hidden].square().mean()


def masked_by_numpy(model, batch):
    if model.training:
        batch["tokens"][:, 0] = torch.tensor(numpy.random.randint(1, 11, len(batch["tokens"])))
    return of_samples(model, batch)


def with_a_negative(model, batch):
    while (other := torch.randint(CLASSES, ()).item()) == 3:
        pass
    return of_samples(model, batch) + first_scores(model, batch)[:, other].square().mean()


@pytest.mark.parametrize("loss_of", [diffusion, masked_by_numpy, with_a_negative])
def test_random_draws_are_not_taken_for_a_difference(tmp_path, loss_of):
    with Start(tmp_path, micro_batch=4).here() as start:
        train("", loss_of=loss_of, parts=build(dropout=0.3))
    assert limits(start) == {}


def test_a_loss_may_have_a_gradient_in_it(tmp_path):
    with Start(tmp_path, micro_batch=3).here():
        assert_same(train("with a gradient")[1], train_plainly("with a gradient", batches(DATA))[0])


def test_a_buffer_may_take_its_shape_in_the_first_pass(tmp_path):
    model, optimizer = build()
    model.observer = torch.ao.quantization.PerChannelMinMaxObserver(ch_axis=1)

    def loss_of(model, batch):
        return F.cross_entropy(model.observer(first_scores(model, batch)), batch["kind"])

    with Start(tmp_path, micro_batch=4).here() as start:
        train("", loss_of=loss_of, parts=(model, optimizer))
    assert limits(start) == {}


def test_batch_normalisation_that_some_passes_skip_keeps_the_job_at_its_size(tmp_path):
    def loss_of(model, batch):
        scores = model(batch["tokens"])[:, 0]
        return F.cross_entropy(model.norm(scores) if torch.rand(()) > 0.1 else scores, batch["kind"])

    with Start(tmp_path, max_gpus=2).here() as start:
        train("normalised", loss_of=loss_of)
    assert limits(start) == {"keeps_passes": "batch_norm", "replicas": [1]}


def test_a_check_leaves_no_trace(tmp_path):
    with Start(tmp_path, max_gpus=2).here() as start:
        checked = train("normalised", parts=build("normalised", dropout=0.3))[1]
    unchecked = train("normalised", parts=build("normalised", dropout=0.3))[1]
    torch.testing.assert_close(checked.state_dict(), unchecked.state_dict(), atol=0, rtol=0)
    assert limits(start) == {"keeps_passes": "batch_norm"}


def test_batch_normalisation_is_never_given_smaller_passes(tmp_path):
    with Start(tmp_path, micro_batch=4).here() as start, pytest.raises(PlanError, match="batch normalisation"):
        train("normalised")
    assert limits(start) == {"keeps_passes": "batch_norm"}


@pytest.mark.parametrize("name", ["class weights", "by hand"])
def test_a_compiled_loss_is_cut_only_if_that_is_right(request, tmp_path, name):
    compiled = torch.compile(LOSSES[name], backend="aot_eager", fullgraph=True, dynamic=True)
    request.addfinalizer(torch.compiler.reset)
    with Start(tmp_path, micro_batch=5).here(), pytest.raises(PlanError) if name == "by hand" else nullcontext():
        assert_same(train("", loss_of=compiled)[1], train_plainly(name, batches(DATA))[0])


def test_a_batch_with_no_labels_has_no_loss_and_no_gradient():
    data = [row | {"labels": torch.full_like(row["labels"], -100)} for row in DATA]
    for micro_batch in (None, 3):
        _, model, losses = train("by hand", data, micro_batch=micro_batch)
        assert losses == [0] * STEPS
        assert_same(model, build()[0])


def test_a_stated_weight_must_be_one_number():
    with pytest.raises(TypeError, match="the weight is one number"):
        train("", loss_of=lambda model, batch: (masked(model, batch), batch["labels"] != -100))
