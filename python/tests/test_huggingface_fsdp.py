"""Scripts with the callback, under FSDP and in chains of plans, against the same scripts without Motley."""

import copy
import os
import tarfile
import weakref
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import plan_models
import pytest
import torch
import transformers
from forked import in_gang
from scheduler import Start
from torch.distributed.tensor import DTensor

from motley import _environment
from motley._engines import guards
from motley._plan import PlanError

STEPS = 8
SETTINGS = {
    "per_device_train_batch_size": 2,
    "per_device_eval_batch_size": 2,
    "gradient_accumulation_steps": 4,
    "max_steps": STEPS,
    "learning_rate": 1e-2,
    "adam_epsilon": 1e-3,
    "weight_decay": 0.1,
    "logging_steps": 1,
    "save_strategy": "no",
    "disable_tqdm": True,
    "report_to": "none",
    "use_cpu": True,
}


@contextmanager
def under(folder, name="start", **plan):
    """The callback is imported in here, as it reads the plan."""
    _environment._trainers.clear()
    start = Start(folder / name, max_gpus=4, **plan)
    with mock.patch.dict(os.environ, start.env, MOTLEY_CHECKPOINTS=str(folder / "checkpoints")):
        import motley.huggingface  # noqa: F401

        yield start


def on(event, act):
    return type("On", (transformers.TrainerCallback,), {event: lambda _, *args, **named: act(*args, **named)})()


def tied():
    return plan_models.qwen3().model


def make(folder, model=tied, kind=transformers.Trainer, callbacks=(), options=None, **settings):
    from motley.huggingface import MotleyCallback

    transformers.set_seed(0)
    model = model() if not isinstance(model, torch.nn.Module) else model
    rows = torch.randint(plan_models.VOCABULARY, (29, 6), generator=torch.Generator().manual_seed(0))
    data = [{"input_ids": row, "labels": row.masked_fill(row % 4 == 0, -100)} for row in rows]
    args = transformers.TrainingArguments(str(folder / "output"), **SETTINGS | settings)
    trainer = kind(model, args, train_dataset=data, eval_dataset=data[:5], callbacks=list(callbacks), **options or {})
    trainer.add_callback(MotleyCallback(trainer))
    return trainer


def outcome(trainer):
    logged = {
        f"{name} at {entry['step']}": entry[name]
        for entry in trainer.state.log_history
        for name in ("loss", "grad_norm", "eval_loss")
        if name in entry
    }
    return dict(trainer.model.state_dict()), logged


def trained(folder, *args, **settings):
    trainer = make(folder, *args, **settings)
    trainer.train()
    return outcome(trainer)


def assert_alike(found, wanted, within=2e-5):
    torch.testing.assert_close(found, wanted, atol=within, rtol=within)


def with_lora():
    import peft

    config = peft.LoraConfig(r=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    return peft.get_peft_model(tied(), config)


def chained(folder, model, plan, stop_at):
    """The script keeps checkpoints of its own too, and ends with the best of them."""

    def stop(_, state, *__, **___):
        if state.global_step + 1 == stop_at and state.is_world_process_zero:
            start.send("stop")

    own = {"eval_strategy": "steps", "eval_steps": 3, "save_strategy": "steps", "save_steps": 3}
    own |= {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    if plan is None:
        return trained(folder, model, **own)
    with under(folder, f"until-{stop_at}", **plan) as start, suppress(SystemExit):
        return trained(folder, model, callbacks=[on("on_step_begin", stop)], **own)


def legs(folder, model, plans):
    return [chained(folder, model, *plan) for plan in plans][-1]


@pytest.mark.parametrize("model", [tied, with_lora])
def test_a_chain_of_plans_and_sizes_trains_as_without_motley(model, tmp_path):
    if model is with_lora:
        pytest.importorskip("peft")
    in_gang(2, legs, tmp_path, model, [({"zero": 3, "recompute": True}, 2), ({"selective": True}, 4)])
    results = in_gang(4, legs, tmp_path, model, [({"zero": 1, "micro_batch": 1}, 5), ({"zero": 2}, None)])
    wanted = chained(tmp_path / "plain", model, None, None)
    for found in results:
        assert_alike(found, wanted)
    assert [report["step"] for report in Start(tmp_path / "until-None").reports("ready")] == [5]
    for name in ("output/checkpoint-6", "output/checkpoint-3"):
        folders = tmp_path / name, tmp_path / "plain" / name
        assert_alike(*(torch.load(folder / "optimizer.pt")["state"] for folder in folders))
        assert len({frozenset(path.name for path in one.iterdir() if "rng" not in path.name) for one in folders}) == 1


def placement(folder):
    """Return the part of the weights, gradients and state that a step holds, and which shards are gone by the end."""

    def weigh(*_, model, optimizer, **__):
        states = [one for state in optimizer.state.values() for one in state.values() if one.ndim]
        for tensors in (list(model.parameters()), [one.grad for one in model.parameters()], states):
            parts.append(sum(one.to_local().numel() for one in tensors) / sum(one.numel() for one in tensors))

    def note(*_, model, **__):
        shards.extend(weakref.ref(one) for one in model.parameters() if isinstance(one, DTensor))

    parts, shards = [], []
    with under(folder, zero=3) as start:
        trainer = make(folder, callbacks=[on("on_optimizer_step", weigh), on("on_log", note)], max_steps=1)
        trainer.train()
        trainer.evaluate()
    return trainer.place_model_on_device, parts, [one() is None for one in shards], start.reports("hello")


def whole_script(folder):
    """It evaluates first, saves in and after training, trains again, and hands the model to a second Trainer."""

    def save(_, state, *__, model, **___):
        trainer.save_model(folder / "during")
        if state.is_world_process_zero:
            model.save_pretrained(folder / "by-callback")
        found["generated"] = model.generate(torch.tensor([[3, 4]]), max_new_tokens=3, do_sample=False)

    trainer, found = make(folder, callbacks=[on("on_epoch_end", save)], max_steps=2), {}
    model, parameters = trainer.model, list(trainer.model.parameters())
    found["before"] = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert all(old is new for old, new in zip(parameters, model.parameters(), strict=True))
    model.load_state_dict(model.state_dict())
    found["predicted"] = trainer.predict(trainer.eval_dataset).predictions
    found["copy"] = copy.deepcopy(model)(torch.tensor([[3, 4]])).logits.detach()
    if trainer.is_world_process_zero():
        trainer.save_model(folder / "after")
        for name in ("during", "by-callback", "after"):
            found[name] = transformers.AutoModelForCausalLM.from_pretrained(folder / name).state_dict()
    trainer.train()
    found["again"] = copy.deepcopy(outcome(trainer))
    model.model.layers[0].requires_grad_(False)
    return found | {"second": trained(folder, model, max_steps=1)}


class Contrastive(transformers.Trainer):
    """Its loss does not split. It calls a part of the model, and reads the head's weight."""

    def compute_loss(self, model, inputs, **_):
        model = getattr(model, "module", model)
        words = model.model(inputs["input_ids"]).last_hidden_state.mean(1) @ model.lm_head.weight.T
        return torch.nn.functional.cross_entropy(words @ words.T / 20, torch.arange(len(words)).flip(0))


class Picky(transformers.Trainer):
    """It fails in the middle of the check."""

    def compute_loss(self, model, inputs, **options):
        loss = super().compute_loss(model, inputs, **options)
        assert len(inputs["input_ids"]) == 2
        return loss


class Penalised(transformers.Trainer):
    def compute_loss(self, model, inputs, **options):
        return super().compute_loss(model, inputs, **options) + sum(one.square().sum() for one in model.parameters())


def with_oddities():
    model = tied()
    model.gain, model.spare = torch.nn.Parameter(torch.tensor(1.5)), torch.nn.Linear(3, 1)
    model.lm_head.register_forward_hook(lambda _, __, logits: logits * model.gain)
    model.model.norm.weight.requires_grad_(False)
    return model


def odd_weights(folder):
    """It has a scalar, a layer that is never used, and a frozen weight that a callback changes."""

    def shrink(*_, model, **__):
        model.model.norm.weight.data.mul_(0.9)

    return trained(folder, with_oddities, callbacks=[on("on_step_end", shrink)], max_steps=3)


def overflowing(folder):
    """The accelerator scales a loss only on a GPU. Here the first step overflows in one worker's shard."""

    def spoil(_, state, *__, model, **___):
        gradient = model.model.norm.weight.grad
        gradient = gradient.to_local() if isinstance(gradient, DTensor) else gradient
        if not state.global_step and state.is_world_process_zero:
            gradient[0] = torch.inf

    trainer = make(folder, callbacks=[on("on_pre_optimizer_step", spoil)], max_steps=3, max_grad_norm=0)
    trainer.accelerator.scaler = torch.amp.GradScaler("cpu")
    trainer.train()
    return trainer.model.state_dict(), trainer.accelerator.scaler.get_scale()


def generating(folder):
    def bart():
        shape = {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")}
        shape |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "d_model": 8, "dropout": 0, "init_std": 0.5}
        return transformers.BartForConditionalGeneration(transformers.BartConfig(vocab_size=61, **shape))

    with mock.patch.object(transformers, "TrainingArguments", transformers.Seq2SeqTrainingArguments):
        trainer = make(folder, bart, transformers.Seq2SeqTrainer, predict_with_generate=True, max_steps=2)
    trainer.train()
    return outcome(trainer), trainer.predict(trainer.eval_dataset, max_length=5).predictions


SCRIPTS = {
    "whole script": (whole_script, 3),
    "own loss": (partial(trained, kind=Contrastive, max_steps=2), 1),
    "untestable loss": (partial(trained, kind=Picky, max_steps=2), 2),
    "odd weights": (odd_weights, 3),
    "overflow": (overflowing, 2),
    "own recomputation": (partial(trained, activation_checkpointing=True, max_steps=2), 3),
    "experts": (partial(trained, model=lambda: plan_models.mixtral().model, max_steps=2), 3),
    "generation": (generating, 3),
}


def in_16_bits(folder, model=tied, **settings):
    from accelerate.state import AcceleratorState

    AcceleratorState._reset_state()
    try:
        before = copy.deepcopy(make(folder, model, bf16=True).model.state_dict())
        after, _ = trained(folder, model, bf16=True, max_steps=2, adam_epsilon=1.0, learning_rate=1.0, **settings)
    finally:
        AcceleratorState._reset_state()
    return torch.cat([(after[key] - before[key]).flatten() for key in before]), {one.dtype for one in after.values()}


def refusals(folder):
    """Return each script's error. Those that leave a worker waiting come last."""

    def hold_parameters(trainer):
        held = list(trainer.model.parameters())
        return on("on_step_end", lambda *_, **__: held[0].norm())

    def save_alone(trainer):
        return on("on_step_end", lambda *_, **__: trainer.save_model() if trainer.args.should_save else give_up())

    def give_up():
        raise PlanError("it did not call")

    callbacks = {
        "held": hold_parameters,
        "copy": lambda _: on("on_step_end", lambda *_, model, **__: copy.deepcopy(model)),
        "mixed": lambda _: on("on_step_end", lambda *_, model, **__: model.lm_head.weight + torch.ones(32)),
        "alone": save_alone,
    }
    found, guards.ROLL_CALL_S = {}, 0.2
    with under(folder / "penalty", zero=3) as start, pytest.raises(PlanError) as refused:
        trained(folder / "penalty", kind=Penalised)
    found["penalty"] = str(refused.value)
    assert not any("keeps_passes" in hello["abilities"] for hello in start.reports("hello"))
    for name, callback in callbacks.items():
        with under(folder / name, zero=3), pytest.raises(PlanError) as refused:
            trainer = make(folder / name)
            trainer.add_callback(callback(trainer))
            trainer.train()
        found[name] = str(refused.value)
    return found


def from_last_release(folder):
    with under(folder, zero=3) as start:
        import llama

        return llama.train(folder, use_cpu=True).model.state_dict(), start.reports("ready")


def on_each(folder):
    found = {"placement": placement(folder / "placement")}
    for name, (script, zero) in SCRIPTS.items():
        with under(folder / name, zero=zero):
            found[name] = script(folder / name)
    found["last release"] = from_last_release(folder / "old")
    with under(folder / "bf16", zero=3):
        found["bf16"] = in_16_bits(folder / "bf16")
    return found | {"refusals": refusals(folder)}


@pytest.fixture(scope="module")
def on_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    with tarfile.open(Path(__file__).with_name("checkpoints-v1.tar.xz")) as archive:
        archive.extractall(folder / "old", filter="data")
    (folder / "old" / "transformers").rename(folder / "old" / "checkpoints")
    return in_gang(2, on_each, folder)[0]


def test_a_worker_holds_only_its_shards(on_two):
    moves_the_model, parts, are_gone, (hello,) = on_two["placement"]
    assert not moves_the_model
    assert set(are_gone) == {True}
    assert parts == pytest.approx([0.5] * 3, abs=0.01)
    assert [hello["abilities"][name] for name in ("blocks", "whole_logits", "obstacles")] == [2, True, {}]


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_does_what_it_does_without_motley(on_two, name, tmp_path):
    assert_alike(on_two[name], SCRIPTS[name][0](tmp_path))


def test_it_trains_in_mixed_precision(on_two, tmp_path):
    (change, types), (wanted, _) = on_two["bf16"], in_16_bits(tmp_path)
    assert (change - wanted).norm() < 0.05 * wanted.norm()
    assert types == {torch.float32}


def test_the_last_release_s_checkpoint_goes_on_sharded(on_two, tmp_path):
    import llama

    weights, (ready,) = on_two["last release"]
    assert ready["step"] == 5
    assert_alike(weights, llama.train(tmp_path).model.state_dict())


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("penalty", "sharded at that"),
        ("held", "before train"),
        ("copy", "cannot be copied"),
        ("mixed", "sharded at that"),
        ("alone", "some did not"),
    ],
)
def test_what_would_go_wrong_on_shards_is_refused(on_two, name, cause):
    assert cause in on_two["refusals"][name]


class OwnOptimizer(transformers.Trainer):
    def create_optimizer(self):
        self.optimizer = torch.optim.Adafactor(self.model.parameters())


def hooked():
    model = tied()
    model.lm_head.weight.register_hook(torch.neg)
    return model


def in_two_types():
    model = tied()
    model.spare = torch.nn.Linear(2, 2, dtype=torch.bfloat16)
    return model


def skipping():
    return plan_models.family("opt", layerdrop=0.1, ffn_dim=8, word_embed_proj_dim=32, pad_token_id=0).model


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ({"optim": "adafactor"}, "element-wise"),
        ({"kind": OwnOptimizer}, "element-wise"),
        ({"model": hooked}, "hooks"),
        ({"model": in_two_types}, "differ in type"),
        ({"model": skipping}, "layerdrop"),
    ],
)
def test_a_script_that_shards_would_change_is_offered_none(script, cause, tmp_path):
    with under(tmp_path) as start:
        trained(tmp_path, max_steps=1, **script)
    abilities = start.reports("hello")[-1]["abilities"]
    assert abilities["plans"] == ["ddp", "recompute", "selective"]
    assert cause in abilities["obstacles"]["zero1"]
