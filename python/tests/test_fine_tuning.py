"""Folders for from_pretrained, large exports, and checkpoints that leave out frozen weights."""

import json
import shutil
from functools import partial

import peft
import plan_models
import pytest
import torch
import torch.distributed.checkpoint as dcp
from forked import in_gang, set_plan
from test_weights import Net, assert_close, empty, mixtral, net_trainer, saved, train, trainer_of
from transformers import AutoModelForCausalLM, GenerationConfig

from motley import CheckpointError
from motley.__main__ import main
from motley._checkpoint import read_manifest
from motley._gang import Gang
from motley._weights import digests, export
from motley._weights.sizes import weight_sizes


def train_and_save(plans, source, folder):
    export.HELD_BYTES = 10_000
    for number, plan in enumerate(plans):
        set_plan(plan)
        trainer, optimizer = trainer_of(empty(source), weights=source)
        for _ in trainer:
            optimizer.step()
        trainer.save_pretrained(folder / str(number))
        trainer.export(folder / f"{number}.pt")
    with pytest.raises((FileExistsError, RuntimeError), match=r"0\.pt|worker 0 failed"):
        trainer.save_pretrained(folder / "0.pt")


@pytest.mark.parametrize(
    ("make", "plans"), [(plan_models.gpt2, [{"pp": 2}, {"tp": 2}]), (mixtral, [{"zero": 3}])], ids=["gpt2", "mixtral"]
)
def test_from_pretrained_loads_what_was_trained(make, plans, tmp_path):
    source = tmp_path / "source"
    wanted = train(saved(make, source), tmp_path / "weights.pt")
    in_gang(2, train_and_save, plans, source, tmp_path)
    for number in range(len(plans)):
        model, notes = AutoModelForCausalLM.from_pretrained(tmp_path / str(number), output_loading_info=True)
        assert not any(notes.values())
        assert_close(model.state_dict(), wanted, atol=1e-4)
        assert_close(torch.load(tmp_path / f"{number}.pt"), model.state_dict())
        assert names_in(tmp_path / str(number)) == names_in(source)


def names_in(folder):
    return json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"].keys()


def test_save_pretrained_replaces_earlier_weights_but_never_its_source(tmp_path):
    saved(plan_models.gpt2, tmp_path / "out")
    model = saved(plan_models.llama, tmp_path / "source")
    trainer, _ = trainer_of(model, weights=tmp_path / "source", checkpoints=tmp_path / "saved")
    trainer.save_pretrained(tmp_path / "out")
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {"config.json", "generation_config.json", "model.safetensors"}
    assert_close(AutoModelForCausalLM.from_pretrained(tmp_path / "out").state_dict(), model.state_dict())
    for write in (trainer.save_pretrained, trainer.export):
        with pytest.raises(ValueError, match="holds the weights that the job starts from"):
            write(tmp_path / "source")
    with pytest.raises(TypeError, match="Net is not a Hugging Face model"):
        net_trainer(Net())[0].save_pretrained(tmp_path / "out")


def test_a_digest_does_not_depend_on_the_shards_and_sees_any_change(monkeypatch):
    def digest(tensor, regions):
        shares = [digests.share_of(region, tensor[region]) for region in regions]
        return digests.add_up({"key": shares}, Gang(0, 1, torch.device("cpu")))["key"]

    tensor, whole = torch.randn(6, 10).bfloat16(), [(slice(0, 6), slice(0, 10))]
    quarters = [(rows, columns) for rows in (slice(0, 1), slice(1, 6)) for columns in (slice(0, 7), slice(7, 10))]
    wanted = digest(tensor, whole)
    monkeypatch.setattr(digests, "_VALUES_AT_ONCE", 4)
    assert digest(tensor.float(), quarters * 2) == wanted
    nudged = tensor.float()
    nudged[5, 9] = nudged[5, 9].nextafter(torch.tensor(9.0))
    others = [nudged, -tensor, tensor.flip(0), tensor.flip(1), tensor.roll(1, 1)]
    assert len({wanted, *(digest(other, whole) for other in others)}) == 1 + len(others)


def partly_frozen(source):
    model = empty(source)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("norm" in name or "ln_" in name)
    return model


lora_config = partial(peft.LoraConfig, r=2, target_modules=["q_proj", "down_proj"], task_type="CAUSAL_LM")


def with_lora(source, **options):
    return peft.get_peft_model(empty(source, dtype=torch.bfloat16), lora_config(**options))


def stored_weights(checkpoint):
    keys = dcp.FileSystemReader(checkpoint).read_metadata().state_dict_metadata
    return {key.removeprefix("model.") for key in keys if key.startswith("model.")}


def in_legs(make, plans, source, folder, options):
    for number, plan in enumerate(plans):
        set_plan(plan)
        model = make(source)
        trainer, optimizer = trainer_of(model, number + 1, weights=source, checkpoints=folder / "saved", **options)
        for _ in trainer:
            optimizer.step()
    trainer.export(folder / "weights.pt")
    trainer.save_pretrained(folder / "pretrained")


@pytest.mark.parametrize(
    ("make", "plans"),
    [(plan_models.gpt2, [{"tp": 2}, {"pp": 2}, {"zero": 3}]), (mixtral, [{"zero": 3}, {}])],
    ids=["gpt2", "mixtral"],
)
def test_checkpoints_leave_out_frozen_weights_and_exports_are_whole(make, plans, tmp_path):
    source, steps = tmp_path / "source", len(plans)
    saved(make, source)
    wanted = train(partly_frozen(source), tmp_path / "weights.pt", steps, weights=source)
    in_gang(2, in_legs, partly_frozen, plans, source, tmp_path, {})
    assert_close(torch.load(tmp_path / "weights.pt"), wanted, atol=1e-4)
    assert stored_weights(tmp_path / f"saved/step-{steps}") == {key for key in wanted if "norm" in key or "ln_" in key}
    source.rename(tmp_path / "moved")
    main(["export", str(tmp_path / "saved"), str(tmp_path / "offline.pt"), "--weights", str(tmp_path / "moved")])
    torch.testing.assert_close(torch.load(tmp_path / "offline.pt"), torch.load(tmp_path / "weights.pt"), rtol=0, atol=0)


def test_a_changed_source_is_refused_until_it_is_put_back(tmp_path):
    source, out = tmp_path / "source", tmp_path / "weights.pt"
    model, options = saved(plan_models.llama, source), {"weights": source, "checkpoints": tmp_path / "saved"}
    wanted = train(partly_frozen(source), out, 2, weights=source)
    train(partly_frozen(source), out, 1, **options)
    shutil.copytree(source, tmp_path / "copy")
    model.model.layers[2].mlp.up_proj.weight.data[7, 7] += 1e-3
    model.save_pretrained(source)
    with pytest.raises(CheckpointError, match=r"frozen model\.layers\.2\.mlp\.up_proj\.weight, which is no longer"):
        trainer_of(partly_frozen(source), 2, **options)
    shutil.rmtree(source)
    with pytest.raises(CheckpointError, match=f"needs the frozen weights that were in {source}"):
        trainer_of(partly_frozen(tmp_path / "copy"), 2, **options)
    assert_close(train(partly_frozen(tmp_path / "copy"), out, 2, **options | {"weights": tmp_path / "copy"}), wanted)


def test_a_frozen_weight_is_saved_once_it_or_its_source_has_changed(tmp_path):
    source = tmp_path / "source"
    keys = set(saved(plan_models.llama, source).state_dict())
    model = partly_frozen(source)
    trainer, _ = trainer_of(model, weights=source, checkpoints=tmp_path / "saved")
    model.lm_head.weight.data[0, 0] += 1
    trainer.save()
    assert stored_weights(tmp_path / "saved/step-0") == {key for key in keys if "norm" in key} | {"lm_head.weight"}
    assert read_manifest(tmp_path / "saved/step-0")["version"] == 2
    shutil.rmtree(source)
    trainer.save()
    assert stored_weights(tmp_path / "saved/step-0") == keys
    assert read_manifest(tmp_path / "saved/step-0")["version"] == 1


def test_the_hello_says_how_the_weights_are_kept():
    model = torch.nn.Sequential(torch.nn.Linear(9, 10).requires_grad_(False), torch.nn.Linear(1, 5))
    assert weight_sizes(model, "bf16") == {"host_bytes": 440, "frozen_fp32": True}
    assert weight_sizes(model.bfloat16(), "bf16") == {"host_bytes": 240, "frozen_fp32": False}
    assert weight_sizes(model, "fp32")["host_bytes"] == 220
    assert weight_sizes(model.to("meta"), "bf16")["host_bytes"] == 0


def test_lora_starts_as_the_base_model_in_16_bits_and_saves_its_adapters(tmp_path):
    source, options = tmp_path / "source", {"precision": "bf16"}
    base = saved(plan_models.llama, source).bfloat16()
    make = partial(with_lora, modules_to_save=["lm_head"])
    model, tokens = make(source), torch.arange(8)[None]
    trainer_of(model, weights=source, **options)
    assert {(one.requires_grad, one.dtype) for one in model.parameters()} == {
        (False, torch.bfloat16),
        (True, torch.float32),
    }
    with torch.autocast("cpu"):
        torch.testing.assert_close(model(tokens).logits, base(tokens).logits, atol=0.05, rtol=0)
    assert not any(one.any() for name, one in model.named_parameters() if "lora_B" in name)

    in_gang(2, in_legs, make, [{"zero": 3}, {"pp": 2}], source, tmp_path, options)
    trained = torch.load(tmp_path / "weights.pt")
    assert list(trained) == list(model.state_dict())
    assert all(one.any() for name, one in trained.items() if "lora_B" in name)
    assert stored_weights(tmp_path / "saved/step-2") == {key for key in trained if "default" in key}
    loaded = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "pretrained").state_dict()
    assert_close(*({key: one[key] for key in trained if "default" in key} for one in (loaded, trained)))


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
def test_a_copy_of_a_tied_head_starts_from_the_embedding(tmp_path):
    words = saved(plan_models.qwen3, tmp_path).get_input_embeddings().weight
    model = peft.get_peft_model(empty(tmp_path), lora_config(modules_to_save=["lm_head"]))
    trainer_of(model, weights=tmp_path)
    head = model.lm_head.modules_to_save["default"].weight
    assert head is not model.get_input_embeddings().weight
    assert torch.equal(head, words)


@pytest.mark.filterwarnings("ignore:.*meta parameter")
def test_adapters_that_would_start_wrong_are_refused(tmp_path):
    saved(plan_models.llama, tmp_path)
    load = partial(AutoModelForCausalLM.from_pretrained, tmp_path)
    for options in ({"use_dora": True}, {"trainable_token_indices": [1]}):
        with pytest.raises(ValueError, match="Motley knows only LoRA"):
            trainer_of(with_lora(tmp_path, **options), weights=tmp_path)
    for base, options in [(load(), {"init_lora_weights": "pissa"}), (plan_models.llama().model, {"use_dora": True})]:
        with pytest.raises(ValueError, match="would replace the weights from which the adapters of"):
            trainer_of(peft.get_peft_model(base, lora_config(**options)), weights=tmp_path)
    trainer_of(peft.get_peft_model(load(), lora_config(use_dora=True)), weights=tmp_path)

    with torch.device("meta"):
        model = with_lora(tmp_path)
    trainer_of(model, weights=tmp_path)[0].save_pretrained(tmp_path / "adapter")
    loaded = peft.PeftModel.from_pretrained(empty(tmp_path), tmp_path / "adapter", is_trainable=True)
    with pytest.raises(ValueError, match="was loaded or changed on the meta device"):
        trainer_of(loaded, weights=tmp_path)


def test_a_head_that_the_config_ties_and_the_files_do_not(tmp_path):
    wanted = saved(plan_models.llama, tmp_path).state_dict()
    model = empty(tmp_path, tie_word_embeddings=True)
    with pytest.raises(ValueError, match=r"set model\.lm_head\.weight = torch\.nn\.Parameter\(model"):
        trainer_of(model, weights=tmp_path)
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
    trainer_of(model, weights=tmp_path)[0].save_pretrained(tmp_path / "out")
    assert_close(AutoModelForCausalLM.from_pretrained(tmp_path / "out").state_dict(), wanted)


def test_offloaded_weights_are_not_taken_for_new_ones(tmp_path):
    saved(plan_models.llama, tmp_path)
    options = {"device_map": {"model": "disk", "lm_head": "cpu"}, "offload_folder": tmp_path / "offloaded"}
    with pytest.raises(ValueError, match="device_map has offloaded model"):
        trainer_of(AutoModelForCausalLM.from_pretrained(tmp_path, **options))


def test_the_sources_settings_for_generation_are_kept_unless_the_script_changed_them(tmp_path):
    saved(plan_models.llama, tmp_path)
    GenerationConfig(eos_token_id=[2, 7], max_new_tokens=5, num_beams=2).save_pretrained(tmp_path)
    model = empty(tmp_path)
    model.generation_config.max_new_tokens = 9
    trainer_of(model, weights=tmp_path)[0].save_pretrained(tmp_path / "out")
    found = GenerationConfig.from_pretrained(tmp_path / "out")
    assert (found.bos_token_id, found.eos_token_id, found.max_new_tokens, found.num_beams) == (1, [2, 7], 9, 2)
