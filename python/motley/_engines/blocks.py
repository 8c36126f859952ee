"""A model's blocks: the units that are gathered, recomputed, and dealt out to stages."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from motley._engines.base import Script


def find_blocks(script: Script) -> list[nn.Module]:
    if script.blocks is None:
        return list(dict.fromkeys(_listed_layers(script.model)))
    blocks, inside = list(script.blocks), set(script.model.modules()) - {script.model}
    for number, block in enumerate(blocks):
        if block not in inside or isinstance(block, nn.ModuleList | nn.ModuleDict):
            raise ValueError(f"blocks[{number}] is not a layer of the model; list the modules that it calls in turn")
    declared = set(blocks)
    if len(declared) < len(blocks) or any(len(declared.intersection(block.modules())) > 1 for block in blocks):
        raise ValueError("blocks= repeats a module, or has one inside another; list each outermost block once")
    return blocks


def _listed_layers(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the members of the outermost lists of layers."""
    for child in module.children():
        callable_child = not isinstance(child, nn.ModuleList | nn.ModuleDict)
        if isinstance(module, nn.ModuleList | nn.Sequential) and callable_child:
            yield child
        else:
            yield from _listed_layers(child)


def parameter_uses(module: nn.Module) -> Counter[nn.Parameter]:
    """A tied weight counts once for each of its names."""
    return Counter(parameter for _, parameter in module.named_parameters(remove_duplicate=False))


def is_known_decoder(model: nn.Module, blocks: Sequence[nn.Module]) -> bool:
    """Whether these are the layers of a dense Hugging Face model in the style of Llama or GPT-2."""

    def is_known(block: nn.Module) -> bool:
        parts = {name.rpartition(".")[2] for name, _ in block.named_modules()}
        return bool(parts & {"o_proj", "c_attn"}) and "mlp" in parts and not parts & {"experts", "crossattention"}

    kinds = {type(block) for block in blocks}
    from_hugging_face = any(hasattr(module, "base_model_prefix") for module in model.modules())
    return from_hugging_face and len(kinds) == 1 and all(map(is_known, blocks))


def caching_configs(model: nn.Module) -> list[Any]:
    configs = (getattr(module, "config", None) for module in model.modules() if hasattr(module, "base_model_prefix"))
    return list({id(config): config for config in configs if getattr(config, "use_cache", False)}.values())


@contextmanager
def without_cache(configs: Sequence[Any]) -> Iterator[None]:
    """Hugging Face models fill a cache for generation even in training, which a block that runs twice would corrupt."""
    for config in configs:
        config.use_cache = False
    try:
        yield
    finally:
        for config in configs:
            config.use_cache = True


def recompute(block: nn.Module) -> None:
    """Unlike a wrapper module, this keeps the parameters' names, and follows the block into a deep copy."""
    if list(block.parameters()) and getattr(block.forward, "func", None) is not _run_checkpointed:
        block.forward = partial(_run_checkpointed, block.forward, [part for part in block.modules() if part._buffers])


def _run_checkpointed(forward: Callable[..., Any], buffered: list[nn.Module], /, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    run = partial(forward, **kwargs)  # checkpoint has keywords of its own
    return _checkpoint_with_buffers(run, buffered, args) if buffered else checkpoint(run, *args, use_reentrant=False)


@torch._disable_dynamo
def _checkpoint_with_buffers(run: Callable[..., Any], buffered: list[nn.Module], args: Sequence[Any]) -> Any:
    """The second run has to see the buffers as the first did, and must not update running statistics again."""
    before = {part: tree_map_only(torch.Tensor, torch.clone, part._buffers) for part in buffered}
    return checkpoint(run, *args, use_reentrant=False, context_fn=lambda: (nullcontext(), _with_buffers(before)))


@contextmanager
def _with_buffers(buffers: dict[nn.Module, dict[str, torch.Tensor | None]]) -> Iterator[None]:
    current = {part: dict(part._buffers) for part in buffers}
    for part in buffers:
        part._buffers.update(buffers[part])
    try:
        yield
    finally:
        for part in buffers:
            part._buffers.update(current[part])
