"""Spreads a model and its optimiser over the workers. docs/reference/plans.md says what each plan needs of a script."""

from typing import Any

from motley._engine import Engine, Script
from motley._gang import Gang
from motley._parallel.blocks import find_blocks
from motley._parallel.engine import PlanEngine
from motley._parallel.obstacles import check_plan, obstacles
from motley._parallel.splits import tensor_degrees
from motley._plan import Plan
from motley._shard import program_engine

__all__ = ["abilities", "spread"]


def abilities(script: Script) -> dict[str, Any]:
    """Return the model's part of the hello report, without running it or touching a device."""
    found = obstacles(script)
    return {
        "plans": [name for name in found if not found[name]],
        "obstacles": {name: found[name] for name in found if found[name]},
        "tp_degrees": [] if found["tp"] else tensor_degrees(script),
        "blocks": len(find_blocks(script)),
    }


def spread(script: Script, plan: Plan, gang: Gang) -> Engine:
    check_plan(script, plan, gang.size)
    if plan.program:
        return program_engine(script, plan, gang)
    return PlanEngine(script, plan, gang)
