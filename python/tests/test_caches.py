"""A plan that withholds Hugging Face's cache from the blocks trains the same model."""

import copy

import plan_models
import pytest
import torch
from test_engine import differentiate, engine_for

from motley._plan import PlanError

TOKENS = torch.arange(16).view(2, 8)
PACKED = {"input_ids": TOKENS, "labels": TOKENS, "position_ids": torch.arange(8).remainder(4).expand(2, 8)}


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


@pytest.mark.parametrize("use_cache", [None, True, False])
@pytest.mark.parametrize("make", [plan_models.llama, plan_models.gpt2])
def test_packed_sequences_are_masked_as_in_plain_pytorch(make, use_cache):
    filled = []

    def loss_of(model, batch):
        output = model(**batch, use_cache=use_cache)
        filled.append(any(one.get_seq_length() for one in output.values() if hasattr(one, "get_seq_length")))
        return output.loss

    model = make().model
    plain = copy.deepcopy(model)
    loss_of(plain, PACKED).backward()
    differentiate(engine_for(model, loss_of, PACKED, {"recompute": True}), [PACKED], [1.0])
    torch.testing.assert_close(gradients(model), gradients(plain))
    assert filled == [use_cache is not False, False]


def going_on(model, batch):
    cache = model(batch[:, :4], use_cache=True).past_key_values
    return model(batch[:, 4:], past_key_values=cache).logits.square().mean()


def going_on_from_a_prompt(model, batch):
    with torch.no_grad():
        cache = model(batch[:, :4], use_cache=True).past_key_values
    return model(batch[:, 4:], past_key_values=cache).logits.square().mean()


@pytest.mark.parametrize("loss_of", [going_on, going_on_from_a_prompt])
def test_a_loss_that_trains_through_the_cache_is_refused(loss_of):
    engine = engine_for(plan_models.llama().model, loss_of, TOKENS, {"recompute": True})
    with pytest.raises(PlanError, match="cache of keys and values"):
        differentiate(engine, [TOKENS], [1.0])


def test_a_loss_may_generate():
    def loss_of(model, batch):
        tokens = model.generate(batch, max_new_tokens=4, min_new_tokens=4, do_sample=False, pad_token_id=2)
        return model(tokens, labels=tokens).loss

    model = plan_models.llama().model
    plain = copy.deepcopy(model)
    loss_of(plain, TOKENS).backward()
    differentiate(engine_for(model, loss_of, TOKENS, {"recompute": True}), [TOKENS], [1.0])
    torch.testing.assert_close(gradients(model), gradients(plain))
