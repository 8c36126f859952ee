"""ZeRO-1, expert parallelism and overlapped sums, in chains of plans against plain PyTorch in one process."""

from functools import partial

import plan_models
import pytest
from plan_runs import STEPS_IN_A_LEG, by_hand, in_chain
from test_plans import assert_alike

from motley._engines.parallel import ddp, optimizer, overlap


def as_if_large(make):
    """Small tensors would take none of the paths that save time and memory."""
    overlap.LEAST_BYTES, ddp.LEAST_HOOKED_BYTES, optimizer.MOST_BYTES_AT_ONCE = 100, 100, 2000
    return make()


def qwen3_moe():
    """Its first block is dense, and its experts' widths are not aligned for grouped products."""
    shape = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 6, "mlp_only_layers": [0]}
    return plan_models.family("qwen3_moe", head_dim=4, norm_topk_prob=True, experts_implementation="eager", **shape)


CHAINS = {
    "llama": (
        plan_models.llama,
        [
            (3, {"zero": 1, "shares": [4, 1, 2], "micro_batch": 2}),
            (4, {"tp": 2, "micro_batch": 2}),
            (4, {"pp": 2, "shares": [5, 2], "micro_batch": 2}),
            (4, {"zero": 1, "pp": 2, "stages": [3, 1], "micro_batch": 1, "recompute": True}),
            (2, {"micro_batch": 1}),
        ],
    ),
    "tower": (
        plan_models.tower,
        [(2, {"zero": 1, "micro_batch": 2}), (4, {"tp": 2, "micro_batch": 2}), (2, {"micro_batch": 1})],
    ),
    "mixtral": (
        plan_models.mixtral,
        [
            (4, {"ep": 2, "micro_batch": 1}),
            (4, {"ep": 4, "zero": 1, "shares": [4, 1, 2, 0], "micro_batch": 2}),
            (1, {}),
            (4, {"ep": 2, "zero": 3, "recompute": True, "offload": True}),
            (2, {"zero": 2}),
        ],
    ),
    "qwen3_moe": (
        qwen3_moe,
        [
            (2, {"ep": 2, "recompute": True}),
            (4, {"ep": 2, "zero": 1, "micro_batch": 1}),
            (2, {"ep": 2, "zero": 2, "selective": True, "micro_batch": 2}),
            (2, {"ep": 2, "zero": 3}),
        ],
    ),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_of_plans_trains_like_plain_pytorch(name, tmp_path):
    make, legs = CHAINS[name]
    assert_alike(in_chain(partial(as_if_large, make), legs, tmp_path), by_hand(make, len(legs) * STEPS_IN_A_LEG))
