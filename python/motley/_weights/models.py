"""Recognises the models of transformers and the layers of PEFT, without importing either."""

import re

from torch import nn

# What torch.compile, checkpoint_wrapper and PEFT add to the name of a weight that they wrap.
_WRAPPERS = re.compile(r"\b(_orig_mod|_checkpoint_wrapped_module|base_layer|original_module|modules_to_save\.[^.]+)\.")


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


def unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)
