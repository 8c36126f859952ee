"""What a Hugging Face model collects from inside its blocks is that of one process, or the plan is refused."""

import plan_models
import pytest
import torch
from forked import in_gang
from plan_runs import without_index
from test_engine import differentiate, engine_for

from motley._plan import PlanError


def llama_and_batch(**settings):
    torch.manual_seed(0)
    model = plan_models.llama().model
    model.set_attn_implementation("eager")
    model.config.update(settings)
    return model, without_index(plan_models.pad([plan_models.text(0, torch.Generator().manual_seed(0))]))


def of_last_but_one(model, batch):
    result = model(**batch, output_hidden_states=True)
    return result.loss + result.hidden_states[-2].norm()


def hidden_states_in_stages():
    model, batch = llama_and_batch()
    return differentiate(engine_for(model, of_last_but_one, batch, {"pp": 2}), [batch], [1.0])


def test_the_last_stage_sees_each_hidden_state_once():
    wanted = of_last_but_one(*llama_and_batch()).item()
    assert in_gang(2, hidden_states_in_stages)[1] == [pytest.approx(wanted)]


def ask_for_parts():
    option = {"output_attentions": True}
    for plan, settings, given in [({"tp": 2}, {}, option), ({"tp": 2}, option, {}), ({"pp": 2}, {}, option)]:
        model, batch = llama_and_batch(**settings)

        def loss_of(model, batch, given=given):
            return model(**batch, **given).attentions[-1].square().mean()

        with pytest.raises(PlanError, match="output_attentions needs every head of every block"):
            differentiate(engine_for(model, loss_of, batch, plan), [batch], [1.0])

    (model, batch), widths = llama_and_batch(), []
    engine, mlp = engine_for(model, of_last_but_one, batch, {"tp": 2}), model.model.layers[1].mlp
    mlp.register_forward_hook(lambda _, __, result: widths.append(result.shape[-1]))
    differentiate(engine, [batch], [1.0])
    assert widths == [model.config.hidden_size]
    mlp.act_fn.register_forward_hook(lambda *_: None)
    with pytest.raises(PlanError, match="would see only a part of the features"):
        differentiate(engine, [batch], [1.0])


def test_values_of_which_a_worker_has_only_a_part_are_refused():
    in_gang(2, ask_for_parts)
