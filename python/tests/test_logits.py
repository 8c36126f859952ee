"""A loss that is computed a tile of logits at a time, against one that is computed from all of them."""

import json
import os
from functools import partial

import plan_models
import pytest
import torch
from forked import in_gang, set_plan
from plan_models import VOCABULARY, family
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import motley
from motley._engines.base import Script
from motley._engines.casts import sharing_casts
from motley._engines.parallel.head import held_all_logits, with_deferred_logits
from motley._losses import tiles
from motley._tensors import tensors_in


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "TILE_TOKENS", 16)
    monkeypatch.setattr(tiles, "TILE_WORDS", 25)


class Largest(TorchDispatchMode):
    """Notes the most tokens that any tensor had logits for."""

    rows = 0

    def __torch_dispatch__(self, func, _types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        for one in tensors_in(result):
            if type(one) is torch.Tensor and one.is_floating_point() and one.is_cpu and one.shape[-1:] == (VOCABULARY,):
                self.rows = max(self.rows, one.numel() // VOCABULARY * (one.ndim > 1))
        return result


def batch_of_text():
    generator = torch.Generator().manual_seed(0)
    batch = plan_models.pad([plan_models.text(index, generator) for index in range(5)])
    batch["labels"][1, 2:5] = batch["input_ids"][1, 2:5]
    del batch["index"]
    return batch


def compare(make, loss_of, precision="fp32", tolerance=1e-5):
    """Return whether all the logits were held."""
    results = []
    for defers in (False, True):
        torch.manual_seed(0)
        model = make().model
        script = Script(model, None, loss_of, list, precision=precision)
        with Largest() as largest:
            loss = (with_deferred_logits(script, False) if defers else script).loss(
                batch_of_text(), torch.device("cpu")
            )
            (loss * 64).backward()
        results.append({"loss": loss} | {name: one.grad for name, one in model.named_parameters() if one.requires_grad})
    for name, wanted in results[0].items():
        assert (results[1][name] - wanted).norm() <= tolerance * (wanted.norm() + 1), name
    assert results[1]["loss"].dtype == results[0]["loss"].dtype
    assert (model in held_all_logits) == (largest.rows > 0)
    return model in held_all_logits


def own_loss(model, batch, **options):
    return model(**batch, **options).loss


class Adapted(nn.Module):
    """A frozen layer with a low-rank adapter, under PEFT's names."""

    def __init__(self, layer):
        super().__init__()
        self.base_layer = layer.requires_grad_(False)
        self.lora_A = nn.ModuleDict({"default": nn.Linear(layer.in_features, 3, bias=False)})
        self.lora_B = nn.ModuleDict({"default": nn.Linear(3, layer.out_features, bias=False)})

    def forward(self, x):
        result = self.base_layer(x)
        return (result + self.lora_B["default"](self.lora_A["default"](x)) * 2.0).to(result.dtype)


def with_head(change):
    job = family("llama")
    job.model.lm_head = change(job.model.lm_head)
    return job


MODELS = {
    "soft-capped and tied": partial(
        family, "gemma2", head_dim=4, final_logit_softcapping=0.5, attn_implementation="eager"
    ),
    "multiplied": partial(family, "cohere", logit_scale=3.0),
    "divided": partial(family, "granite", logits_scaling=0.3),
    "frozen": partial(with_head, lambda head: head.requires_grad_(False)),
    "adapted": partial(with_head, Adapted),
    "with a bias": partial(with_head, lambda head: nn.Linear(head.in_features, VOCABULARY)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_models_own_loss_needs_no_whole_logits(name):
    assert not compare(MODELS[name], own_loss)


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 2e-2), ("fp16", 3e-3)])
def test_nor_does_it_in_16_bits(precision, tolerance):
    assert not compare(MODELS["adapted"], own_loss, precision, tolerance)


def from_logits(loss):
    def loss_of(model, batch):
        labels = batch.pop("labels")
        return loss(model(**batch).logits, labels)

    return loss_of


def with_gradient_penalty(model, batch):
    loss = own_loss(model, batch)
    (gradient,) = torch.autograd.grad(loss, model.lm_head.weight, create_graph=True)
    return loss + gradient.square().sum()


def beside_a_teacher(model, batch):
    with torch.no_grad():
        taught = model(batch["input_ids"]).logits
    return own_loss(model, batch) * cross_entropy(taught.flatten(0, 1), batch["labels"].flatten())


IN_TILES = {
    "a count of labels": partial(own_loss, num_items_in_batch=torch.tensor(50)),
    "shifted labels": lambda model, batch: own_loss(model, batch, shift_labels=batch["labels"].flip(1)),
    "cut": from_logits(lambda x, y: cross_entropy(x[..., :-1, :].contiguous().view(-1, x.size(-1)), y[:, 1:].ravel())),
    "transposed": from_logits(lambda x, y: nn.CrossEntropyLoss(reduction="none")(x.transpose(1, 2), y).exp().mean()),
    "masked": from_logits(lambda x, y: cross_entropy(x[y >= 0].float() / 2, y[y >= 0], ignore_index=int(y.max()))),
    "the last token": from_logits(lambda x, y: cross_entropy(x[:, -1], y.amax(1), reduction="sum")),
    "a gradient penalty": with_gradient_penalty,
    "a teacher": beside_a_teacher,
}  # fmt: skip


@pytest.mark.parametrize("name", IN_TILES)
def test_nor_does_a_cross_entropy_that_the_script_takes(name):
    assert not compare(partial(family, "llama"), IN_TILES[name])


class Squared(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.square().mean()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return 2 * gradient * x / x.numel()


def changed_in_place(logits, labels):
    view, copy = logits.view(-1, VOCABULARY), logits.flatten(0, 1) * 2
    logits[..., 0] = -5
    return cross_entropy(view, labels.flatten()) + cross_entropy(copy, labels.flatten())


def with_z_loss(model, batch):
    output = model(**batch)
    return output.loss + output.logits.logsumexp(-1).square().mean()


def checkpointed_head(model, batch, reentrant):
    hidden = model.model(batch["input_ids"]).last_hidden_state.flatten(0, 1)
    return cross_entropy(checkpoint(model.lm_head, hidden, use_reentrant=reentrant), batch["labels"].flatten())


READS = {
    "beside the model's loss": with_z_loss,
    "smoothed labels": from_logits(lambda x, y: cross_entropy(x.transpose(1, 2), y, label_smoothing=0.1)),
    "some words": from_logits(lambda x, y: cross_entropy(x[:, 0, :7], y.amax(1) % 7)),
    "a token twice": from_logits(lambda x, y: cross_entropy(x[[0, 0, 1, 2, 3], 1], y.amax(1))),
    "changed in place": from_logits(changed_in_place),
    "an autograd function": from_logits(lambda x, _: Squared.apply(x[:, 1:] * 3)),
    "checkpointed": partial(checkpointed_head, reentrant=False),
    "checkpointed the old way": partial(checkpointed_head, reentrant=True),
}


@pytest.mark.parametrize("name", READS)
def test_a_script_that_reads_the_logits_gets_them(name):
    assert compare(partial(family, "llama"), READS[name])


def test_compiled_code_gets_them_too():
    model, batch = family("llama").model, batch_of_text()

    def after(logits, labels):
        return cross_entropy(logits.flatten(0, 1), labels.flatten())

    compiled = partial(torch.compile, backend="eager")
    for loss_of in (from_logits(compiled(after)), compiled(from_logits(after))):
        found = with_deferred_logits(Script(model, None, loss_of, list), False).loss_of(model, dict(batch))
        wanted = from_logits(after)(model, dict(batch))
        torch.testing.assert_close(*(torch.autograd.grad(one, model.lm_head.weight) for one in (found, wanted)))


def test_the_hooks_of_a_pipeline_do_not_make_it_hold_them():
    with sharing_casts():
        assert not compare(plan_models.llama, own_loss)


def test_a_label_outside_the_vocabulary_is_refused():
    model, batch = family("llama").model, batch_of_text()
    batch["labels"][0, 3] = VOCABULARY
    with pytest.raises(RuntimeError, match="outside the vocabulary"):
        with_deferred_logits(Script(model, None, own_loss, list), False).loss_of(model, batch)


def train_and_keep(keeps, folder):
    set_plan({"zero": 3})
    os.environ["MOTLEY_REPORTS"] = str(folder / "reports")
    torch.manual_seed(0)
    model, batch, kept = family("llama").model, batch_of_text(), []
    wanted = model(batch["input_ids"][:1]).logits

    def loss_of(model, tokens):
        output = model(tokens, labels=tokens)
        kept.append(output.logits if keeps else wanted)
        return output.loss

    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for step, _ in motley.Trainer(model, optimizer, batch["input_ids"][[0, 0]], loss_of, batch=2, steps=2):
        optimizer.step()
        if step == 1:
            torch.testing.assert_close(kept[-1], wanted)


@pytest.mark.parametrize("keeps", [False, True])
def test_logits_that_are_kept_are_those_of_their_step_and_the_scheduler_is_told(keeps, tmp_path):
    in_gang(2, train_and_keep, keeps, tmp_path)
    reports = map(json.loads, (tmp_path / "reports").read_text().splitlines())
    said = [one["abilities"]["whole_logits"] for one in reports if one["event"] == "hello"]
    assert said == [False] + [True] * keeps
