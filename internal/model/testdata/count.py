"""Prints random configs of every family as JSON, each with the parameters that transformers builds from it."""

import copy
import json
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch
import transformers

Config = dict[str, Any]
# A family's options map a field to the values to draw from. ABSENT leaves the field out.
Options = dict[str, list[Any]]
ABSENT = object()
EITHER = [ABSENT, True, False]
DRAWS = 6

rng = random.Random(1)

SHAPE: Options = {
    "num_hidden_layers": [4, 7],
    "hidden_size": [512, 1024],
    "num_attention_heads": [32],
    "intermediate_size": [768, 1280],
    "vocab_size": [1000, 1200],
    "pad_token_id": [1],
    "tie_word_embeddings": EITHER,
}
GROUPED = SHAPE | {"num_key_value_heads": [ABSENT, 2, 8]}
LLAMA = GROUPED | {"head_dim": [ABSENT, 48], "attention_bias": EITHER}
EXPERTS: Options = {"num_local_experts": [ABSENT, 4], "num_experts_per_tok": [2]}
QWEN_EXPERTS: Options = {"num_experts": [6], "num_experts_per_tok": [2], "moe_intermediate_size": [96]}
SPARSE: Options = {"decoder_sparse_step": [ABSENT, 2], "mlp_only_layers": [ABSENT, [1]]}
SHARED: Options = {"shared_expert_intermediate_size": [ABSENT, 160]}
DELTA: Options = {"linear_num_value_heads": [ABSENT, 16], "linear_key_head_dim": [ABSENT, 32]}
DEEPSEEK = SHAPE | {
    "num_key_value_heads": [32],
    "n_routed_experts": [16],
    "n_shared_experts": [1, 2],
    "num_experts_per_tok": [2],
    "moe_intermediate_size": [96],
    "first_k_dense_replace": [ABSENT, 1],
    "kv_lora_rank": [64],
    "q_lora_rank": [ABSENT, None, 96],
    "v_head_dim": [ABSENT, 40],
    "attention_bias": EITHER,
}
LLAMA4 = LLAMA | EXPERTS | {"interleave_moe_layer_step": [ABSENT, 2], "intermediate_size_mlp": [ABSENT, 640]}
GPT: Options = {"vocab_size": [1000], "tie_word_embeddings": EITHER}
ENCODER = SHAPE | {"tie_word_embeddings": [ABSENT], "type_vocab_size": [ABSENT, 1], "num_labels": [ABSENT, 5]}
T5: Options = {
    "num_layers": [3],
    "num_decoder_layers": [3, 5],
    "d_model": [256],
    "d_ff": [640],
    "num_heads": [6],
    "d_kv": [ABSENT, 32],
    "vocab_size": [1000],
    "feed_forward_proj": [ABSENT, "gated-gelu", "relu"],
}

DECODERS: dict[str, Options] = {
    "llama": LLAMA | {"mlp_bias": EITHER},
    "llama4_text": LLAMA4,
    "mistral": LLAMA,
    "ministral": GROUPED | {"head_dim": [48]},
    "ministral3": LLAMA,
    "mixtral": LLAMA | EXPERTS,
    "qwen2": LLAMA,
    "qwen2_moe": GROUPED | QWEN_EXPERTS | SPARSE | SHARED | {"qkv_bias": EITHER},
    "qwen3": LLAMA,
    "qwen3_moe": LLAMA | QWEN_EXPERTS | SPARSE,
    "qwen3_next": LLAMA | QWEN_EXPERTS | SPARSE | SHARED | DELTA,
    "qwen3_5_text": LLAMA | DELTA,
    "qwen3_5_moe_text": LLAMA | QWEN_EXPERTS | SHARED | DELTA,
    "gemma": LLAMA,
    "gemma2": LLAMA,
    "gemma3_text": LLAMA,
    "gemma4_text": LLAMA
    | {"num_hidden_layers": [12], "num_kv_shared_layers": [ABSENT, 2], "use_double_wide_mlp": EITHER}
    | {"hidden_size_per_layer_input": [ABSENT, 0, 32], "attention_k_eq_v": EITHER, "enable_moe_block": EITHER}
    | {"num_global_key_value_heads": [ABSENT, 1], "num_experts": [6], "top_k_experts": [2]}
    | {
        "moe_intermediate_size": [96],
        "per_layer_config": [ABSENT, ABSENT, {n: {"head_dim": 64} for n in ("05", "11")}],
    },
    "phi": GROUPED | {"qk_layernorm": EITHER},
    "phi3": GROUPED,
    "phimoe": LLAMA | EXPERTS | {"lm_head_bias": EITHER},
    "deepseek_v2": DEEPSEEK,
    "deepseek_v3": DEEPSEEK,
    "deepseek_v32": DEEPSEEK | {"q_lora_rank": [96], "index_n_heads": [4], "index_head_dim": [128]},
    "gpt2": GPT | {"n_layer": [3], "n_embd": [256], "n_head": [4], "n_inner": [ABSENT, None, 640]},
    "gpt_neo": GPT | {"num_layers": [24], "hidden_size": [256], "num_heads": [4]},
    "gpt_neox": SHAPE | {"attention_bias": EITHER},
    "opt": GPT
    | {"num_hidden_layers": [3], "hidden_size": [256], "num_attention_heads": [4], "ffn_dim": [640]}
    | {"word_embed_proj_dim": [ABSENT, 128], "do_layer_norm_before": EITHER, "enable_bias": EITHER}
    | {"layer_norm_elementwise_affine": EITHER},
    # Motley has no entry for these, and reads them by shape.
    "granite": LLAMA | {"tie_word_embeddings": [True, False], "hidden_act": ["silu"]},
    "smollm3": GROUPED | {"num_key_value_heads": [4], "rms_norm_eps": [1e-6]},
    "starcoder2": GROUPED
    | {"num_key_value_heads": [4], "hidden_act": ["gelu"], "use_bias": [True, False], "norm_epsilon": [1e-5]},
}
HEADS = ["Model", "ForMaskedLM", "ForSequenceClassification", "ForTokenClassification"]
CLASSES: dict[str, tuple[Options, list[str]]] = {
    "bert": (ENCODER, [f"Bert{head}" for head in [*HEADS, "ForPreTraining"]]),
    "roberta": (ENCODER, [f"Roberta{head}" for head in HEADS]),
    "xlm-roberta": (ENCODER, ["XLMRobertaForMaskedLM"]),
    "vit": (ENCODER | {"patch_size": [ABSENT, 32], "qkv_bias": EITHER}, ["ViTModel", "ViTForImageClassification"]),
    "ernie": (ENCODER | {"type_vocab_size": [2]}, ["ErnieModel"]),
    "t5": (T5, ["T5ForConditionalGeneration"]),
    "llama": (LLAMA, ["LlamaForSequenceClassification"]),
}
TOWER: Options = {
    "num_hidden_layers": [2],
    "hidden_size": [128],
    "intermediate_size": [320],
    "num_attention_heads": [4],
}
QWEN_TOWER: Options = {"depth": [3], "hidden_size": [128], "num_heads": [4]}
QWEN3_TOWER = QWEN_TOWER | {"intermediate_size": [320], "out_hidden_size": [512]}
VL = SHAPE | {"num_key_value_heads": [4], "tie_word_embeddings": [ABSENT]}
COMPOSITES: dict[str, tuple[Options, Options]] = {
    "gemma3": (VL, TOWER | {"vision_use_head": EITHER}),
    "mistral3": (VL, TOWER | {"patch_size": [14]}),
    "llama4": (VL | EXPERTS, TOWER),
    "qwen2_vl": (VL, QWEN_TOWER | {"embed_dim": [64]}),
    "qwen2_5_vl": (VL, QWEN3_TOWER),
    "qwen3_vl": (VL, QWEN3_TOWER | {"deepstack_visual_indexes": [[0, 1]]}),
    "qwen3_vl_moe": (VL | QWEN_EXPERTS, QWEN3_TOWER | {"deepstack_visual_indexes": [[1]]}),
    "qwen3_5": (VL, QWEN3_TOWER),
    "qwen3_5_moe": (VL | QWEN_EXPERTS, QWEN3_TOWER),
}
# Their blocks hold only nn.Linear matrices, one for each that Motley gives an adapter.
PLAIN = {"llama", "mistral", "qwen2", "qwen3", "gemma2", "phi"}


def draw(options: Options) -> Config:
    return {name: value for name, values in options.items() if (value := rng.choice(values)) is not ABSENT}


def count(fields: Config, model_class: Any) -> Config:
    config = transformers.AutoConfig.for_model(**copy.deepcopy(fields))
    with torch.device("meta"):
        model = model_class.from_config(config) if hasattr(model_class, "from_config") else model_class(config)
    adapter = 0
    if fields["model_type"] in PLAIN:
        matrices = [m for m in model.model.layers.modules() if isinstance(m, torch.nn.Linear)]
        adapter = sum(m.in_features + m.out_features for m in matrices)
    return {"config": fields, "params": sum(p.numel() for p in model.parameters()), "adapter": adapter}


def cases() -> Iterator[Config]:
    for _ in range(DRAWS):
        for family, options in DECODERS.items():
            yield count({"model_type": family} | draw(options), transformers.AutoModelForCausalLM)
        for family, (options, classes) in CLASSES.items():
            for name in classes:
                fields = {"model_type": family, "architectures": [name]} | draw(options)
                yield count(fields, getattr(transformers, name))
        for family, (text, vision) in COMPOSITES.items():
            fields = {"model_type": family, "text_config": draw(text), "vision_config": draw(vision)}
            yield count(fields | draw({"tie_word_embeddings": EITHER}), transformers.AutoModelForImageTextToText)


transformers.logging.set_verbosity_error()
json.dump(list(cases()), sys.stdout)
