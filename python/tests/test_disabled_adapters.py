"""A loss that compares a model with its adapters to the same model without them, as in DPO."""

import peft
import plan_models
import torch
from forked import in_gang, set_plan
from test_fine_tuning import lora_config
from test_weights import assert_close

import motley


def preference(model, tokens):
    with torch.no_grad(), model.disable_adapter():
        reference = model(tokens).logits
    return (model(tokens).logits - reference).sum((1, 2)).sigmoid().mean()


def trained(plans, out):
    results = []
    for plan in plans:
        set_plan(plan)
        torch.manual_seed(0)
        model = peft.get_peft_model(plan_models.family("llama").model, lora_config())
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        trainer = motley.Trainer(model, optimizer, torch.arange(16).view(4, 4), preference, batch=4, steps=2)
        for _ in trainer:
            optimizer.step()
        trainer.export(out)
        results.append(torch.load(out))
    return results


def test_adapters_that_are_off_in_the_first_call_train_under_zero(tmp_path):
    wanted, *sharded = in_gang(2, trained, [{}, {"zero": 1}, {"zero": 3}], tmp_path / "weights.pt")[0]
    assert all(one.any() for name, one in wanted.items() if "lora_B" in name)
    for found in sharded:
        assert_close(found, wanted, atol=1e-5)
