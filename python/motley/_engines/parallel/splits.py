"""Which layers tensor parallelism splits, and into how many shards they can go."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from typing import Any

from torch import nn
from torch.distributed.tensor.parallel import ColwiseParallel, ParallelStyle, RowwiseParallel

from motley._engines.base import Script
from motley._engines.blocks import find_blocks, is_known_decoder, parameter_uses
from motley._engines.parallel.decoders import Decoder, attention_of, find_decoder, is_plain_lora, sequence_obstacle
from motley._engines.parallel.head import find_head
from motley._plan import Plan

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
    # The attentions and MLPs of a known model.
    parts: list[nn.Module] = field(default_factory=list)
    # Attention whose c_attn holds queries, keys and values side by side.
    fused: list[nn.Module] = field(default_factory=list)
    # Whole weights that get a part of their gradient on each shard: from its heads, or from its tokens.
    per_head: set[nn.Parameter] = field(default_factory=set)
    # Counts that the degree must divide.
    counts: list[int] = field(default_factory=list)
    # The first layers of the colwise layers' adapters.
    adapter_inputs: list[nn.Module] = field(default_factory=list)
    # Whether the model is one that the tests split, and unchanged.
    is_tested: bool = False
    over_sequences: bool = False
    # The embedding and the head, if they are split by words.
    vocabulary: list[nn.Module] = field(default_factory=list)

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


def has_unsplittable_adapters(blocks: Sequence[nn.Module]) -> bool:
    layers = (one for block in blocks for one in block.named_modules() if hasattr(one[1], "base_layer"))
    return any(name.endswith("c_attn") or not is_plain_lora(layer) for name, layer in layers)


def find_splits(script: Script, plan: Plan | None = None) -> Splits:
    if script.tensor_plan is not None:
        return _declared(script.model, script.tensor_plan)
    splits, blocks = Splits(), find_blocks(script)
    known = is_known_decoder(script.model, blocks) and all(_add_known(block, splits) for block in blocks)
    if not known:
        return Splits()
    splits.is_tested = not sequence_obstacle(script)
    if plan and plan.sp and (decoder := find_decoder(script)):
        _add_sequences(decoder, splits)
        splits.vocabulary = _vocabulary(script, decoder, plan)
    return splits


def _add_sequences(decoder: Decoder, splits: Splits) -> None:
    splits.over_sequences = True
    splits.per_head = set(decoder.split_layers.parameters())
    for layer, style in splits.styles.items():
        splits.per_head -= set(layer.parameters()) if isinstance(style, ColwiseParallel) else {layer.weight}


def _vocabulary(script: Script, decoder: Decoder, plan: Plan) -> list[nn.Module]:
    """They stay whole if either has an adapter or shares its weight with another layer, or the words do not divide."""
    embedding, head = decoder.model.get_input_embeddings(), find_head(script)
    if not isinstance(embedding, nn.Embedding) or embedding.max_norm or embedding.scale_grad_by_freq:
        return []
    words = embedding.num_embeddings
    if head and not (type(head) is nn.Linear and head.out_features == words and "forward" not in vars(head)):
        return []
    layers = nn.ModuleList([embedding, head] if head else [embedding])
    uses = parameter_uses(script.model)
    is_apart = all(uses[parameter] == count for parameter, count in parameter_uses(layers).items())
    # Where FSDP shards uneven parts again, DTensor has the wrong rows down for them, and so would a checkpoint.
    divides = words % plan.tp == 0 if plan.zero else math.ceil(words / plan.tp) * (plan.tp - 1) < words
    return list(layers) if is_apart and divides else []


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
        splits.parts.append(part)
        others = {name: child for name, child in part.named_children() if list(child.parameters())}
        for name, style in layers.items():
            layer = others.pop(name, None)
            if is_plain_lora(layer) and name != "c_attn":
                layer = _add_adapters(layer, style, splits)
            if layer is None or not (is_conv1d(layer) if is_gpt2 else type(layer) is nn.Linear):
                return False
            splits.add(layer, _STYLES[style]())
        for name, norm in others.items():
            shapes = {parameter.shape for parameter in norm.parameters()}
            if name not in ("q_norm", "k_norm") or shapes != {(getattr(part, "head_dim", 0),)}:
                return False
            splits.per_head.update(norm.parameters())
        if list(part.parameters(recurse=False)):
            return False
    attention = attention_of(block)
    if not hasattr(attention, "head_dim") or (is_gpt2 and not hasattr(attention, "split_size")):
        return False
    if is_gpt2:
        splits.fused.append(attention)
    splits.counts.append((attention.split_size if is_gpt2 else attention.k_proj.out_features) // attention.head_dim)
    return True


def _add_adapters(lora: Any, style: str, splits: Splits) -> Any:
    """Of an adapter's two matrices, the one on the split side is split. Return the layer that they adapt."""
    for layer in (lora.lora_B if style == "colwise" else lora.lora_A).values():
        splits.add(layer, _STYLES[style]())
    if style == "colwise":
        splits.adapter_inputs += lora.lora_dropout.values()
    return lora.base_layer
