"""Recognises the models of transformers and the layers of PEFT, without importing either."""

import re
from typing import Any

from torch import nn

_COPY = r"modules_to_save\.[^.]+"
# What torch.compile, checkpoint_wrapper and PEFT add to the name of a weight that they wrap.
_WRAPPERS = re.compile(rf"\b(_orig_mod|_checkpoint_wrapped_module|base_layer|token_adapter|original_module|{_COPY})\.")


def is_pretrained(module: nn.Module) -> bool:
    """Asked of the class, as wrappers hand on the attributes of what they wrap."""
    return hasattr(type(module), "base_model_prefix")


def pretrained_in(module: nn.Module) -> list[nn.Module]:
    """Return the outermost Hugging Face models."""
    return [module] if is_pretrained(module) else [one for child in module.children() for one in pretrained_in(child)]


def adapters_of(layer: nn.Module) -> list[nn.Module]:
    """Return the modules that PEFT has put beside a layer's own weights."""
    if not hasattr(type(layer), "get_base_layer"):
        return []
    return [child for name, child in layer.named_children() if name != "base_layer"]


def lora_initialisations(layer: Any, model: nn.Module) -> dict[str, Any] | None:
    """Return init_lora_weights for each of a layer's adapters, or None if they may depend on the layer's weights."""
    if not hasattr(type(layer), "reset_lora_parameters") or layer.lora_variant:
        return None
    configs: dict[str, Any] = next((vars(one)["peft_config"] for one in model.modules() if _has_config(one)), {})
    ways = {adapter: getattr(configs.get(adapter), "init_lora_weights", None) for adapter in layer.r}
    return ways if all(way in (True, False, "gaussian") for way in ways.values()) else None


def _has_config(module: nn.Module) -> bool:
    return "peft_config" in vars(module)


def unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)


def original_of(name: str) -> str:
    """Return the name of the weight that PEFT has copied for modules_to_save, and any other name as it is."""
    return re.sub(rf"\b{_COPY}\.", "original_module.", name)
