"""Which layers tensor parallelism splits, and into how many shards they can go."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatch
from typing import Any

from torch import nn
from torch.distributed.tensor.parallel import ColwiseParallel, ParallelStyle, RowwiseParallel

from motley._engines.base import Script
from motley._engines.blocks import find_blocks, is_known_decoder, parameter_uses

MAX_DEGREE = 64
_STYLES = {"colwise": ColwiseParallel, "rowwise": RowwiseParallel}
_LLAMA = {
    "self_attn": {"q_proj": "colwise", "k_proj": "colwise", "v_proj": "colwise", "o_proj": "rowwise"},
    "mlp": {"gate_proj": "colwise", "up_proj": "colwise", "down_proj": "rowwise"},
}
_GPT2 = {"attn": {"c_attn": "colwise", "c_proj": "rowwise"}, "mlp": {"c_fc": "colwise", "c_proj": "rowwise"}}


@dataclass
class Splits:
    styles: dict[nn.Module, ParallelStyle] = field(default_factory=dict)
    # Attention whose c_attn holds queries, keys and values side by side.
    fused: list[nn.Module] = field(default_factory=list)
    # Norms that all heads share, and that so get a part of their gradient on each shard.
    per_head: list[nn.Module] = field(default_factory=list)
    # Counts that the degree must divide.
    counts: list[int] = field(default_factory=list)

    def add(self, layer: nn.Module, style: ParallelStyle) -> None:
        self.styles[layer] = style
        if isinstance(style, ColwiseParallel | RowwiseParallel):
            self.counts.append(layer.get_parameter("weight").shape[split_dim(layer, style)])


def split_dim(layer: nn.Module, style: ParallelStyle) -> int:
    """Only Linear has its outputs in the rows of its weight."""
    return int(isinstance(style, ColwiseParallel) != isinstance(layer, nn.Linear))


def is_conv1d(layer: object) -> bool:
    """GPT-2's Conv1D is a Linear with its weight transposed."""
    return type(layer).__name__ == "Conv1D" and hasattr(layer, "nf")


def tensor_degrees(script: Script) -> list[int]:
    splits = find_splits(script)
    uses = parameter_uses(script.model)
    if not splits.styles or any(uses[parameter] > 1 for layer in splits.styles for parameter in layer.parameters()):
        return []  # splitting would untie a shared weight
    return [degree for degree in range(2, MAX_DEGREE + 1) if math.gcd(*splits.counts) % degree == 0]


def find_splits(script: Script) -> Splits:
    if script.tensor_plan is not None:
        return _declared(script.model, script.tensor_plan)
    splits, blocks = Splits(), find_blocks(script)
    known = is_known_decoder(script.model, blocks) and all(_add_known(block, splits) for block in blocks)
    return splits if known else Splits()


def _declared(model: nn.Module, plan: Any) -> Splits:
    if not isinstance(plan, Mapping):
        raise ValueError("tensor_plan must be a dict, such as {'blocks.*.up': 'colwise', 'blocks.*.down': 'rowwise'}")
    splits, modules = Splits(), dict(model.named_modules())
    for pattern, given in plan.items():
        style = _STYLES[given]() if isinstance(given, str) and given in _STYLES else given
        if not isinstance(style, ParallelStyle):
            raise ValueError(f"tensor_plan[{pattern!r}] must be 'colwise', 'rowwise' or a ParallelStyle, not {given!r}")
        names = [name for name in modules if name.count(".") == pattern.count(".") and fnmatch(name, pattern)]
        if not names:
            raise ValueError(f"tensor_plan[{pattern!r}] matches no layer; use the names in model.named_modules()")
        for name in names:
            splittable = isinstance(modules[name], nn.Linear | nn.Embedding) or is_conv1d(modules[name])
            if isinstance(style, ColwiseParallel | RowwiseParallel) and not splittable:
                raise ValueError(f"tensor_plan[{pattern!r}] matches {name}, which is no Linear or Embedding; narrow it")
            splits.add(modules[name], style)
            owner = modules[name.rpartition(".")[0]]
            if isinstance(width := getattr(owner, "head_dim", None), int) and isinstance(style, ColwiseParallel):
                splits.counts.append(splits.counts[-1] // width if splits.counts[-1] % width == 0 else 0)
    return splits


def _add_known(block: Any, splits: Splits) -> bool:
    is_gpt2 = hasattr(block, "attn")
    for part_name, layers in (_GPT2 if is_gpt2 else _LLAMA).items():
        part = getattr(block, part_name, nn.Module())
        others = {name: child for name, child in part.named_children() if list(child.parameters())}
        for name, style in layers.items():
            layer = others.pop(name, None)
            if layer is None or not (is_conv1d(layer) if is_gpt2 else type(layer) is nn.Linear):
                return False
            splits.add(layer, _STYLES[style]())
        for name, norm in others.items():
            shapes = {parameter.shape for parameter in norm.parameters()}
            if name not in ("q_norm", "k_norm") or shapes != {(getattr(part, "head_dim", 0),)}:
                return False
            splits.per_head.append(norm)
        if list(part.parameters(recurse=False)):
            return False
    attention = block.attn if is_gpt2 else block.self_attn
    if not hasattr(attention, "head_dim") or (is_gpt2 and not hasattr(attention, "split_size")):
        return False
    if is_gpt2:
        splits.fused.append(attention)
    splits.counts.append((attention.split_size if is_gpt2 else attention.k_proj.out_features) // attention.head_dim)
    return True
