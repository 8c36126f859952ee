"""Models under torch.compile, in plans whose hooks break its graph."""

import plan_models
import torch
from forked import in_gang, set_plan
from test_weights import assert_close, train


def trained(plan, out, is_compiled):
    set_plan(plan)
    torch.manual_seed(0)
    model = plan_models.family("llama").model
    if is_compiled:
        model.compile(backend="eager")
    return train(model, out)


def test_a_compiled_decoder_trains_under_fsdp(tmp_path):
    (wanted,) = in_gang(1, trained, {}, tmp_path / "plain.pt", False)
    assert_close(in_gang(2, trained, {"zero": 3}, tmp_path / "compiled.pt", True)[0], wanted, atol=1e-4)
