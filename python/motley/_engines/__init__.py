"""Spreads a model and its optimiser over the workers. docs/reference/plans.md says what each plan needs of a script.

`parallel` runs data, tensor and pipeline parallelism, and `shard` runs the programs of `motley shard`. Neither imports
the other, and what both use lies beside them.
"""

from typing import Any

from motley._engines.base import Engine, Script
from motley._engines.blocks import find_blocks
from motley._engines.obstacles import check_plan, obstacles
from motley._engines.parallel.decoders import context_degrees
from motley._engines.parallel.engine import PlanEngine
from motley._engines.parallel.experts import expert_count
from motley._engines.parallel.head import projections, with_deferred_logits
from motley._engines.parallel.optimizer import make_state_when_needed
from motley._engines.parallel.penalties import with_shared_penalties
from motley._engines.parallel.splits import tensor_degrees
from motley._gang import Gang
from motley._plan import Plan


def abilities(script: Script, other_obstacles: dict[str, str]) -> dict[str, Any]:
    """Return the model's part of the hello report, without running it or touching a device."""
    found = obstacles(script, other_obstacles)
    return {
        "plans": [name for name in found if not found[name]],
        "obstacles": {name: found[name] for name in found if found[name]},
        "tp_degrees": [] if found["tp"] else tensor_degrees(script),
        "cp_degrees": [] if found["cp"] else context_degrees(script),
        "experts": 0 if found["ep"] else expert_count(script.model),
        "blocks": len(find_blocks(script)),
        "whole_logits": not projections(script),
    }


def make_engine(script: Script, plan: Plan, gang: Gang) -> Engine:
    check_plan(script, plan, gang.size)
    engine = _engine_for(script, plan, gang)
    make_state_when_needed(script.optimizer)
    return engine


def _engine_for(script: Script, plan: Plan, gang: Gang) -> Engine:
    if not plan.program:
        script = with_deferred_logits(script, plan.sp or plan.cp > 1)
        return PlanEngine(with_shared_penalties(script, plan), plan, gang)
    # Imported late, so that other jobs do not wait for PyTorch's tracer to load.
    from motley._engines.shard.engine import ProgramEngine

    return ProgramEngine(script, plan, gang)
