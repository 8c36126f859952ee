"""Models that are built on the meta device, and filled from files, their initialisers or a checkpoint."""

import json
import shutil
from functools import partial
from unittest import mock

import plan_models
import pytest
import torch
from forked import in_gang, set_plan
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

import motley
from motley._engines.parallel.fsdp import Sharding

mixtral = partial(plan_models.family, "mixtral", num_local_experts=11)
qwen3_moe = partial(plan_models.family, "qwen3_moe", head_dim=4, num_experts=12, moe_intermediate_size=6)


def trainer_of(model, steps=1, **options):
    generator = torch.Generator().manual_seed(1)
    data = [plan_models.text(index, generator) for index in range(8)]
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], lr=1e-2, eps=1e-3)

    def loss_of(model, batch):
        return model(batch["input_ids"], attention_mask=batch["attention_mask"], labels=batch["labels"]).loss

    options = {"batch": 4, "steps": steps, "collate_fn": plan_models.pad} | options
    return motley.Trainer(model, optimizer, data, loss_of, **options), optimizer


def train(model, out, steps=1, **options):
    trainer, optimizer = trainer_of(model, steps, **options)
    for _ in trainer:
        optimizer.step()
    trainer.export(out)
    return torch.load(out)


def first_weights(model, out, **options):
    trainer_of(model, **options)[0].export(out)
    return torch.load(out)


def empty(folder, kind=AutoModelForCausalLM, **changes):
    with torch.device("meta"):
        return kind.from_config(AutoConfig.from_pretrained(folder, **changes))


def saved(make, folder):
    torch.manual_seed(0)
    model = make().model
    model.save_pretrained(folder, max_shard_size="20KB")
    return model


def assert_close(found, wanted, atol=0.0):
    assert list(found) == list(wanted)
    torch.testing.assert_close(dict(found), dict(wanted), rtol=0, atol=atol)


def under_each_plan(plans, source, out):
    results = []
    for plan in plans:
        set_plan(plan)
        results.append((train(empty(source), out, weights=source), first_weights(empty(source), out)))
    return results


@pytest.mark.parametrize(
    ("make", "plans"),
    [
        (plan_models.gpt2, [{}, {"tp": 2, "zero": 3}]),
        (plan_models.qwen3, [{"tp": 2, "sp": True, "zero": 3}, {"pp": 2, "tp": 2}]),
        (mixtral, [{"zero": 3}]),
    ],
    ids=["gpt2", "qwen3", "mixtral"],
)
def test_a_start_on_the_meta_device_is_the_same_under_every_plan(make, plans, tmp_path):
    source, out = tmp_path / "source", tmp_path / "weights.pt"
    wanted = train(saved(make, source), out)
    initialised = first_weights(empty(source), out)
    for from_files, from_initialiser in in_gang(4, under_each_plan, plans, source, out)[0]:
        assert_close(from_files, wanted, atol=1e-4)
        assert_close(from_initialiser, initialised)


def whole_bytes_before_each_block():
    set_plan({"zero": 3})
    model, seen, shard_block = plan_models.llama().model, [], Sharding.shard_block
    old = list(model.parameters())

    def noting(self, block):
        seen.append(sum(one.untyped_storage().nbytes() for one in old))
        shard_block(self, block)

    with mock.patch.object(Sharding, "shard_block", noting):
        trainer_of(model)
    return seen, sum(one.untyped_storage().nbytes() for one in old)


def test_a_model_from_the_cpu_gives_up_each_block_once_that_is_sharded():
    model = plan_models.llama().model
    whole, block = (sum(one.nbytes for one in part.parameters()) for part in (model, model.model.layers[0]))
    assert in_gang(2, whole_bytes_before_each_block)[0] == ([whole - done * block for done in range(4)], 0)


def test_the_initialiser_is_the_models_own_and_follows_the_seed(tmp_path):
    saved(partial(plan_models.family, "llama", pad_token_id=3, attention_bias=True), tmp_path)
    model, before = empty(tmp_path), torch.get_rng_state()
    weights = first_weights(model, tmp_path / "weights.pt")
    layer = model.model.layers[0]
    assert layer.mlp.up_proj.weight.std().item() == pytest.approx(0.1, rel=0.1)
    assert not torch.equal(layer.mlp.up_proj.weight, layer.mlp.gate_proj.weight)
    assert (layer.input_layernorm.weight == 1).all()
    assert not layer.self_attn.q_proj.bias.any()
    assert not model.model.embed_tokens.weight[3].any()
    assert torch.equal(torch.get_rng_state(), before)
    other = first_weights(empty(tmp_path), tmp_path / "weights.pt", seed=1)
    assert not torch.equal(other["lm_head.weight"], weights["lm_head.weight"])


def test_experts_that_are_stored_apart_are_joined(tmp_path):
    wanted = saved(qwen3_moe, tmp_path).state_dict()
    assert "experts.10.up_proj" in (tmp_path / "model.safetensors.index.json").read_text()
    assert_close(first_weights(empty(tmp_path), tmp_path / "weights.pt", weights=tmp_path), wanted)


def test_a_new_head_is_initialised_and_a_prefix_may_differ(tmp_path):
    body = saved(plan_models.llama, tmp_path / "whole").model
    body.save_pretrained(tmp_path / "body")
    model = empty(tmp_path / "body", AutoModelForSequenceClassification)
    with pytest.warns(UserWarning, match=r"lacks score\.weight, which will start untrained"):
        trainer_of(model, weights=tmp_path / "body")
    assert_close(model.model.state_dict(), body.state_dict())
    assert model.score.weight.std().item() == pytest.approx(0.1, rel=0.3)
    model = empty(tmp_path / "whole", AutoModel)
    trainer_of(model, weights=tmp_path / "whole")
    assert_close(model.state_dict(), body.state_dict())


def test_weights_that_are_not_the_models_are_refused(tmp_path):
    saved(plan_models.qwen3, tmp_path)
    for changes, message in [
        ({"intermediate_size": 40}, r"gate_proj.weight has the shape \[44, 32\] there, and \[40, 32\] in the model"),
        (
            {"num_hidden_layers": 3, "layer_types": ["full_attention"] * 3},
            "it lacks model.layers.2.self_attn.q_proj.weight, .* more",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            trainer_of(empty(tmp_path, **changes), weights=tmp_path)
    with pytest.warns(UserWarning, match=r"has model.layers.1.* which the model lacks"):
        trainer_of(empty(tmp_path, num_hidden_layers=1, layer_types=["full_attention"]), weights=tmp_path)
    untied = empty(tmp_path)
    untied.lm_head.weight = nn.Parameter(untied.lm_head.weight.detach())
    with pytest.raises(ValueError, match="tie_weights"):
        trainer_of(untied, weights=tmp_path)
    with pytest.raises(ValueError, match="no such file or folder"):
        trainer_of(empty(tmp_path), weights=tmp_path / "other")

    key = "model.layers.0.mlp.up_proj.weight"
    file = tmp_path / json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"][key]
    stored = load_file(file)
    save_file(stored | {key: stored[key].to(torch.float8_e4m3fn)}, tmp_path / "changed")
    (tmp_path / "changed").replace(file)
    with pytest.raises(ValueError, match="weight is quantised"):
        trainer_of(empty(tmp_path), weights=tmp_path)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(ValueError, match=f"{file.name} cannot be read"):
        trainer_of(empty(tmp_path), weights=tmp_path)


def test_a_resume_reads_no_weights_that_the_checkpoint_has(tmp_path):
    source, out = tmp_path / "source", tmp_path / "weights.pt"
    wanted = train(saved(plan_models.llama, source), out, steps=2)
    models, options = [empty(source), empty(source)], {"weights": source, "checkpoints": tmp_path / "checkpoints"}
    train(models[0], out, steps=1, **options)
    shutil.rmtree(source)
    assert_close(train(models[1], out, steps=2, **options), wanted)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4)
        self.again = nn.Linear(4, 4)
        self.again.weight = self.first.weight
        self.register_buffer("order", torch.empty(4, dtype=torch.long), persistent=False)
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.constant_(self.last.bias, 3)
        self.order = torch.arange(4).flip(0)

    def forward(self, x):
        return self.last(self.again(self.norm(self.first(x))))[:, self.order]


def net_trainer(model, steps=1, **options):
    optimizer, data = torch.optim.Adagrad(model.parameters()), torch.arange(32.0).view(8, 4)
    trainer = motley.Trainer(model, optimizer, data, lambda model, x: model(x).std(), batch=4, steps=steps, **options)
    return trainer, optimizer


def test_a_plain_module_keeps_its_ties_hooks_buffers_and_optimiser(tmp_path):
    with torch.device("meta"):
        model, resumed, loaded = Net(), Net(), Net()
    seen = []
    model.last.weight.register_hook(seen.append)
    trainer, optimizer = net_trainer(model, checkpoints=tmp_path)
    assert model.again.weight is model.first.weight
    assert (model.last.bias.tolist(), model.order.tolist()) == ([3] * 4, [3, 2, 1, 0])
    before = model.first.weight.clone()
    for _ in trainer:
        optimizer.step()
    assert seen
    assert not torch.equal(model.first.weight, before)
    trainer.export(tmp_path / "weights.pt")
    net_trainer(resumed, checkpoints=tmp_path)
    net_trainer(loaded, weights=tmp_path / "weights.pt")
    for other in (resumed, loaded):
        assert_close(other.state_dict(), model.state_dict())
        assert torch.equal(other.order, model.order)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net: net.register_parameter("gain", nn.Parameter(torch.ones(2))), "gain .* nothing gives all of it"),
        (lambda net: net.register_buffer("count", torch.zeros(2, dtype=torch.long)), "count .* nothing gives all"),
        (lambda net: setattr(net.last, "mask", torch.ones(2)), "last.mask .* neither a parameter nor a buffer"),
        (lambda net: nn.init.zeros_(net.last.weight), "last.weight was changed as the model was built"),
    ],
)
def test_nothing_stays_uninitialised_in_silence(change, message):
    with torch.device("meta"):
        change(model := Net())
    with pytest.raises(ValueError, match=message):
        net_trainer(model)
