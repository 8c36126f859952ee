"""Sequence and context parallelism, and split LoRA layers, against plain PyTorch."""

from dataclasses import replace
from functools import partial
from unittest import mock

import plan_models
import pytest
import torch
from attention_kernel import needs_grouped_heads
from forked import in_gang, set_plan
from plan_models import family, language_job
from plan_runs import by_hand, in_chain, without_index
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from transformers import AutoModelForSequenceClassification

import motley
from motley._engines import abilities
from motley._engines.base import Script
from motley._engines.parallel.decoders import FAMILIES
from motley._plan import PlanError
from motley._tensors import tensors_in

SP, CP = {"tp": 2, "sp": True}, {"cp": 2}
BOTH = SP | CP
GANGS = 4
EXPERTS = {"num_local_experts": 4, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
SETTINGS = {
    "gemma2": {"attn_implementation": "eager", "attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
    "ministral3": {
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e4,
            "llama_4_scaling_beta": 0.5,
            "original_max_position_embeddings": 3,
        }
    },
    "olmo": {"clip_qkv": 0.5},
    "mixtral": EXPERTS,
    "qwen3_moe": EXPERTS,
}
WITHOUT_TP = {"phi3", "olmo2", "olmo3", "starcoder2", "glm4", "mixtral", "qwen3_moe"}


def of_family(name):
    if name == "gpt2":
        return plan_models.gpt2()
    settings = {"head_dim": 4, "sliding_window": 5, "pad_token_id": 40}
    return family(name, **settings | SETTINGS.get(name, {}))


def train(make, plan, folder):
    """Return the weights after two steps, and the losses. With no plan, this is plain PyTorch."""
    torch.manual_seed(0)
    job, generator = make(), torch.Generator().manual_seed(1)
    data = [without_index(job.sample(index, generator)) for index in range(4)]
    optimizer, losses = torch.optim.SGD([one for one in job.model.parameters() if one.requires_grad], lr=0.3), []
    if plan is None:
        for _ in range(2):
            optimizer.zero_grad()
            losses.append(job.loss_of(job.model, plan_models.pad(data)))
            losses[-1].backward()
            optimizer.step()
        return job.model.state_dict(), [loss.item() for loss in losses]
    set_plan(plan)
    trainer = motley.Trainer(job.model, optimizer, data, job.loss_of, batch=4, steps=2, shuffle=False, **job.options)
    for _, loss in trainer:
        optimizer.step()
        losses.append(loss)
    trainer.export(folder / "weights.pt")
    return torch.load(folder / "weights.pt") if trainer.rank == 0 else None, losses


# Under FSDP, only a vocabulary that the shards divide is split.
even_words = partial(plan_models.qwen3, vocab_size=62)


def with_loss(loss_of, make=plan_models.qwen3):
    return replace(make(), loss_of=loss_of)


def packed_loss(model, batch):
    positions = (torch.arange(batch["input_ids"].shape[1]) % 4).expand_as(batch["input_ids"])
    return model(batch["input_ids"], position_ids=positions, labels=batch["labels"], use_cache=False).loss


def loss_from_all_logits(model, batch):
    return model(**batch).logits[:, :5].log_softmax(-1)[..., -3:].square().mean()


def loss_from_hidden_states(model, batch):
    hidden = model.model(inputs_embeds=model.get_input_embeddings()(batch["input_ids"][:, :3])).last_hidden_state
    return hidden.tanh().mean() + nn.functional.cross_entropy(model.lm_head(hidden[:, -1]), batch["input_ids"][:, 3])


def loss_with_a_mask_for_each_head(model, batch):
    tokens = batch["input_ids"][:, :7]
    mask = torch.ones(7, 7).tril().log() - torch.arange(8.0)[:, None, None] * torch.arange(7.0) / 4
    return model(tokens, attention_mask=mask.expand(len(tokens), -1, -1, -1), labels=tokens).loss


def loss_with_a_checkpointed_head(model, batch):
    logits = checkpoint(model.lm_head, model.model(batch["input_ids"]).last_hidden_state, use_reentrant=False)
    return nn.functional.cross_entropy(logits.transpose(1, 2), batch["labels"])


def loss_with_a_penalty(model, batch):
    norms = (weight for name, weight in model.named_parameters() if "norm" in name)
    return model(**batch).loss + 0.01 * sum(weight.square().sum() for weight in norms)


def classifier():
    config = plan_models.family("llama", pad_token_id=0, num_labels=3).model.config
    job = language_job(AutoModelForSequenceClassification.from_config(config))
    return replace(job, loss_of=lambda model, batch: model(**batch | {"labels": batch["input_ids"][:, 0] % 3}).loss)


def checkpointed():
    job = plan_models.qwen3()
    job.model.gradient_checkpointing_enable()
    return job


def lora(make=plan_models.qwen3, **options):
    peft, job = pytest.importorskip("peft"), make()
    options = {"r": 3, "target_modules": "all-linear", "init_lora_weights": False} | options
    return replace(job, model=peft.get_peft_model(job.model, peft.LoraConfig(**options)))


def on_meta():
    with torch.device("meta"):
        return even_words()


CASES = {name: (partial(of_family, name), {"cp": 4} if name in WITHOUT_TP else BOTH) for name in sorted(FAMILIES)}
CASES |= {
    "packed sequences": (partial(with_loss, packed_loss), BOTH),
    "all the logits": (partial(with_loss, loss_from_all_logits), BOTH),
    "hidden states of fewer tokens than workers": (partial(with_loss, loss_from_hidden_states), BOTH),
    "a mask for each head": (partial(with_loss, loss_with_a_mask_for_each_head), BOTH),
    "a checkpointed head": (partial(with_loss, loss_with_a_checkpointed_head), BOTH),
    "a penalty on the norms": (partial(with_loss, loss_with_a_penalty), BOTH | {"zero": 2}),
    "that under plain tp": (partial(with_loss, loss_with_a_penalty), CP | {"tp": 2}),
    "a classifier": (classifier, BOTH),
    "the model's own checkpointing": (checkpointed, BOTH),
    "one key-value head": (partial(family, "llama", num_key_value_heads=1), {"cp": 4, "zero": 1}),
    "experts": (partial(of_family, "qwen3_moe"), CP | {"ep": 2}),
}
LORA_CASES = {
    "tp": (lora, CP | {"tp": 2, "zero": 3}),
    "sp and cp": (partial(lora, bias="all"), BOTH | {"zero": 3, "selective": True}),
    "sp and pp": (lora, SP | {"pp": 2}),
    "on the head": (partial(lora, plan_models.llama, target_modules=["v_proj", "lm_head"]), BOTH),
    "on Conv1D": (partial(lora, plan_models.gpt2, target_modules=["c_fc", "c_proj"], fan_in_fan_out=True), BOTH),
}


def train_all(cases, folder):
    return [train(make, plan, folder) for make, plan in cases]


def assert_as_in_one_process(cases, folder):
    wanted = {name: train(make, None, None) for name, (make, _) in cases.items()}
    found = dict(zip(cases, in_gang(4, train_all, list(cases.values()), folder)[0], strict=True))
    torch.testing.assert_close(found, wanted, atol=2e-5, rtol=1e-4)


# A gang slows down with each Trainer that it has made.
@pytest.mark.parametrize("part", range(GANGS))
def test_split_sequences_give_the_weights_of_one_process(part, tmp_path):
    assert_as_in_one_process(dict(list(CASES.items())[part::GANGS]), tmp_path)


def test_split_adapters_do_too(tmp_path):
    assert_as_in_one_process(LORA_CASES, tmp_path)


@pytest.mark.parametrize(
    ("make", "legs"),
    [
        (
            even_words,
            [
                (4, SP | {"zero": 3, "selective": True}),
                (2, CP | {"zero": 3, "selective": True}),
                (4, SP | {"pp": 2, "micro_batch": 4}),
                (4, CP | {"tp": 2, "zero": 1, "recompute": True}),
            ],
        ),
        (plan_models.gpt2, [(4, CP | {"pp": 2, "zero": 2}), (4, BOTH), (1, {})]),
    ],
    ids=["qwen3", "gpt2"],
)
def test_a_checkpoint_goes_from_plan_to_plan(make, legs, tmp_path):
    found, wanted = in_chain(make, legs, tmp_path), by_hand(make, 2 * len(legs))
    assert found.distance(wanted) < 2e-5
    assert found.losses == pytest.approx(wanted.losses, rel=1e-4)
    assert found.held_out == pytest.approx(wanted.held_out, rel=1e-4)


def from_meta(folder):
    return [train(on_meta, plan, folder) for plan in ({"zero": 3}, SP | {"zero": 3}, BOTH | {"zero": 1})]


def test_a_model_from_the_meta_device_trains_alike(tmp_path):
    wanted, *others = in_gang(4, from_meta, tmp_path)[0]
    torch.testing.assert_close(others, [wanted] * 2, atol=2e-5, rtol=1e-4)


def with_dropout(folder):
    masks, dropout = {}, nn.functional.dropout

    def noting(*args, **kwargs):
        result = dropout(*args, **kwargs)
        masks[id(result)] = result  # a function mode calls this twice
        return result

    make = partial(plan_models.gpt2, dropout=0.3)
    with mock.patch.object(nn.functional, "dropout", noting):
        kept = train(make, BOTH, folder)
    return (
        [one.eq(0).flatten().tolist() for one in masks.values()][-7:],
        kept,
        train(make, BOTH | {"recompute": True}, folder),
    )


def test_dropout_differs_between_the_parts_and_is_the_same_when_recomputed(tmp_path):
    results = in_gang(4, with_dropout, tmp_path)
    assert len({tuple(masks[0]) for masks, *_ in results}) == 1  # on the embeddings, which are whole
    assert len({tuple(mask) for masks, *_ in results for mask in masks[1:]}) == 4 * 6
    torch.testing.assert_close(results[0][1], results[0][2])


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, func, _types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.elements = max([self.elements, *(one.numel() for one in tensors_in(result))])
        return result


def footprint(plan, length=512):
    """Return the elements of the largest tensor, and the bytes that a pass keeps for its backward pass."""
    set_plan(plan | {"precision": "bf16"})
    model, largest, kept = plan_models.llama().model, Largest(), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    def loss_of(model, tokens):
        kept.clear()
        with largest, torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            return model.model(tokens, attention_mask=torch.ones_like(tokens)).last_hidden_state.mean()

    data = torch.zeros(1, length, dtype=torch.long)
    for _ in motley.Trainer(model, torch.optim.SGD(model.parameters()), data, loss_of, batch=1, steps=1):
        pass
    return largest.elements, sum(kept.values())


@needs_grouped_heads
def test_activations_are_divided_and_nothing_grows_with_the_square_of_the_length():
    ((_, whole),) = in_gang(1, footprint, {})
    for largest, kept in in_gang(4, footprint, BOTH):
        assert largest <= 512 * 32
        assert kept < 0.3 * whole


def hooked_later(model, batch):
    model.model.layers[1].register_forward_hook(lambda *_: None)
    return model(**batch).loss


REFUSALS = {
    "output_hidden_states needs": lambda model, batch: model(**batch, output_hidden_states=True).loss,
    "pass use_cache=False": lambda model, batch: model.generate(batch["input_ids"], max_new_tokens=1),
    "call the model": lambda model, batch: model.model.norm(model.model(batch["input_ids"])[0]).mean(),
    "take none": lambda model, batch: torch.autograd.grad(model(**batch).loss, model.model.embed_tokens.weight),
    "calls a layer": lambda model, batch: model.model.layers[0].mlp(model.model(batch["input_ids"])[0]).mean(),
    "a hook in the blocks": hooked_later,
}


def refusals(folder):
    for message, loss_of in REFUSALS.items():
        with pytest.raises(PlanError, match=message):
            train(partial(with_loss, loss_of), CP, folder)
    with pytest.raises(PlanError, match=r"make it one of \[3, 9\]"):
        train(partial(family, "llama", hidden_size=36, num_attention_heads=9, num_key_value_heads=3), CP, folder)


def test_what_would_see_only_a_part_of_the_tokens_is_refused(tmp_path):
    in_gang(2, refusals, tmp_path)


def hello(job, **options):
    return abilities(Script(job.model, torch.optim.SGD(job.model.parameters()), job.loss_of, list, **options), {})


def changed(change):
    job = plan_models.llama()
    change(job.model.model.layers[2])
    return job


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (plan_models.tower, "only in Hugging Face decoders"),
        (partial(family, "helium", head_dim=4), "only in Hugging Face decoders"),
        (partial(family, "llama", output_hidden_states=True), "output_hidden_states needs"),
        (partial(changed, lambda block: block.mlp.register_forward_hook(print)), "a hook on model.layers.2.mlp"),
        (partial(changed, lambda block: setattr(block.mlp, "act_fn", nn.Softmax(1))), "act_fn is a Softmax"),
        (partial(changed, lambda block: setattr(block.mlp, "act_fn", torch.jit.script(nn.ReLU()))), "act_fn is a"),
        (partial(changed, lambda block: setattr(block, "forward", lambda x: x)), "layers.2 is a LlamaDecoderLayer"),
    ],
)
def test_sequences_are_split_only_in_models_that_are_known(make, cause):
    found = hello(make())
    assert cause in found["obstacles"]["cp"]
    assert not {"sp", "cp"} & set(found["plans"])
    assert found["cp_degrees"] == []


def test_the_context_may_have_more_parts_than_there_are_key_value_heads():
    found = hello(plan_models.llama())
    assert (found["tp_degrees"], found["cp_degrees"]) == ([2, 4], [2, 4, 8])


def test_adapters_that_cannot_be_split_are_named():
    assert {"tp", "sp", "cp"} <= set(hello(lora())["plans"])
    for job in (lora(use_dora=True), lora(plan_models.gpt2, fan_in_fan_out=True)):
        assert "only plain LoRA" in hello(job)["obstacles"]["tp"]
