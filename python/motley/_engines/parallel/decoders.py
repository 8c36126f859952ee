"""The Hugging Face decoders that are known to treat each token by itself everywhere but in attention."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import nn

from motley._engines.base import Script
from motley._engines.blocks import find_blocks
from motley._patch import home_of

# By model_type. The tests train each of them.
FAMILIES = {
    *("llama", "mistral", "ministral", "ministral3", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "gpt2"),
    *("olmo", "granite", "smollm3", "cohere", "cohere2", "phi3", "olmo2", "olmo3", "starcoder2", "glm4"),
    *("mixtral", "qwen3_moe"),
}
# What a decoder collects from inside its blocks, on request.
INNER_OUTPUTS = ("output_hidden_states", "output_attentions", "output_router_logits")
_TOKEN_WISE = {kind.forward for kind in (nn.Module, nn.Identity, nn.Linear, nn.LayerNorm, nn.RMSNorm, nn.Dropout)}
_ACTIVATIONS = {kind.forward for kind in (nn.SiLU, nn.GELU, nn.ReLU, nn.Tanh, nn.Sigmoid)}


@dataclass(frozen=True)
class Decoder:
    model: Any
    blocks: list[nn.Module]
    final_norm: nn.Module

    @property
    def split_layers(self) -> nn.ModuleList:
        """Those that see only a part of the tokens, if sequences are split."""
        return nn.ModuleList([*self.blocks, self.final_norm])


def find_decoder(script: Script) -> Decoder | None:
    """Return the one whose layers are the script's blocks."""
    blocks = find_blocks(script)
    model: Any
    for model in script.model.modules():
        if not hasattr(model, "base_model_prefix") or not home_of(_class_forward(model)).startswith(
            "transformers.models."
        ):
            continue
        parts: dict[str, Any] = dict(model.named_children())
        layers, norm = parts.get("layers", parts.get("h")), parts.get("norm", parts.get("ln_f"))
        if model.config.model_type in FAMILIES and norm and blocks and list(layers or ()) == blocks:
            return Decoder(model, blocks, norm)
    return None


def context_degrees(script: Script) -> list[int]:
    """Return the values that tp times cp may have."""
    heads = decoder.model.config.num_attention_heads if (decoder := find_decoder(script)) else 1
    return [degree for degree in range(2, heads + 1) if heads % degree == 0]


def attention_of(block: Any) -> Any:
    return block.attn if hasattr(block, "attn") else block.self_attn


def is_plain_lora(layer: Any) -> bool:
    """Variants such as DoRA compute more than the sum of the layer and its adapters."""
    is_lora = (type(layer).__module__, type(layer).__name__) == ("peft.tuners.lora.layer", "Linear")
    return is_lora and not getattr(layer, "lora_variant", None) and not any(layer.use_dora.values())


def sequence_obstacle(script: Script) -> str:
    """Return why the script's sequences cannot be split over workers, if they cannot."""
    decoder = find_decoder(script)
    if not decoder:
        return "sequences are split only in Hugging Face decoders such as Llama, whose layers must be the blocks"
    from transformers import AttentionInterface

    if not hasattr(AttentionInterface, "get_interface"):
        return "this release of transformers is too old for sequences to be split; upgrade it"
    if script.tensor_plan is not None:
        return "sequences cannot be split under a tensor_plan; leave it out, as Motley knows this model's layers"
    if any(hasattr(module, "_orig_mod") for module in script.model.modules()):
        return "split sequences would run uncompiled; leave out torch.compile"
    for option in (*INNER_OUTPUTS, "reorder_and_upcast_attn", "add_cross_attention"):
        if getattr(decoder.model.config, option, False):
            return f"{option} needs whole sequences in the blocks; turn it off in the model's config"
    inside = set(decoder.split_layers.modules())
    for name, module in script.model.named_modules():
        if module in inside and not _is_as_published(module):
            return f"{name} is a {type(module).__name__} that may mix tokens; use the model's own layers, or plain LoRA"
        if module in inside and has_foreign_hooks([module]):
            return f"a hook on {name} would see only a part of the tokens; remove it"
    return ""


def has_foreign_hooks(modules: Iterable[nn.Module]) -> bool:
    return not all(
        home_of(hook).startswith(("motley.", "torch.distributed.", "transformers.utils."))
        for module in modules
        for hooks in (module._forward_pre_hooks, module._forward_hooks, module._backward_hooks)
        for hook in hooks.values()
    )


def _is_as_published(module: nn.Module) -> bool:
    forward = _class_forward(module)
    if "forward" in vars(module) and not home_of(module.forward).startswith("motley."):
        return False
    is_known = forward in _TOKEN_WISE or forward in _ACTIVATIONS or home_of(forward).startswith("transformers.")
    return is_known or is_plain_lora(module)


def _class_forward(module: nn.Module) -> object:
    """The class of a TorchScript module has none."""
    return getattr(type(module), "forward", None)
