"""Models for the tests of plans, each with what a script would hand to the Trainer."""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModelForCausalLM, GPT2LMHeadModel, LlamaForCausalLM

VOCABULARY, PREDICTED = 61, 4
SMALL = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None, "initializer_range": 0.1}
LLAMA_SHAPE = {"hidden_size": 32, "intermediate_size": 44, "num_attention_heads": 8, "num_key_value_heads": 4}


@dataclass
class Job:
    model: nn.Module
    sample: object
    loss_of: object
    options: dict = field(default_factory=dict)


def text(index, generator):
    """Lengths differ, and the mask has a hole. As many tokens are predicted in each, so the loss is a mean of means."""
    length = int(torch.randint(PREDICTED + 3, 14, (), generator=generator))
    tokens, mask = torch.randint(VOCABULARY, (length,), generator=generator), torch.ones(length, dtype=torch.long)
    mask[1 + index % 2] = 0
    labels = tokens.clone()
    labels[:-PREDICTED] = -100
    return {"input_ids": tokens, "attention_mask": mask, "labels": labels, "index": torch.tensor([index])}


def pad(samples):
    fills = {key: -100 if key == "labels" else 0 for key in samples[0]}
    return {key: pad_sequence([one[key] for one in samples], True, fill) for key, fill in fills.items()}


def language_job(model):
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # zeros would hide a bias that is added twice, or put in the wrong order
            nn.init.normal_(parameter, std=0.1)
    return Job(model, text, lambda model, batch: model(**batch).loss, {"collate_fn": pad})


def llama():
    return language_job(LlamaForCausalLM(AutoConfig.for_model("llama", num_hidden_layers=4, **LLAMA_SHAPE, **SMALL)))


def gpt2(dropout=0.0):
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    config = AutoConfig.for_model("gpt2", n_layer=3, n_embd=32, n_head=4, n_positions=16, **dropouts, **SMALL)
    return language_job(GPT2LMHeadModel(config))


def family(name, **settings):
    config = AutoConfig.for_model(name, num_hidden_layers=2, **LLAMA_SHAPE | SMALL | settings)
    return language_job(AutoModelForCausalLM.from_config(config))


qwen3 = partial(family, "qwen3", head_dim=4, attention_bias=True, tie_word_embeddings=True)
mixtral = partial(family, "mixtral", num_local_experts=4, num_experts_per_tok=2)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 12), nn.Linear(12, width)
        self.idle = nn.Parameter(torch.ones(3))

    def forward(self, x, penalty, condition):
        change = self.down(torch.tanh(self.up(self.norm(x) + condition)))
        return x + change, penalty + change.square().mean()


class Tower(nn.Module):
    """It has unused, frozen, tied and scalar parameters, a buffer, a side input, and blocks that return a tuple."""

    def __init__(self, width=7):
        super().__init__()
        self.head, self.first, self.spare = nn.Linear(width, 2), nn.Linear(4, width), nn.Linear(2, 2)
        self.blocks = nn.ModuleList(Block(width) for _ in range(4))
        self.condition, self.gain = nn.Linear(4, width), nn.Parameter(torch.tensor(1.5))
        self.register_buffer("shift", torch.randn(4))
        self.blocks[1].up.weight.requires_grad_(False)
        self.blocks[3].norm.weight = self.blocks[0].norm.weight

    def forward(self, x):
        condition, x, penalty = self.condition(x), self.first(x - self.shift), x.new_zeros(())
        for block in self.blocks:
            x, penalty = block(x, penalty, condition=condition)
            x = torch.tanh(x)
        return self.head(x), penalty


def point(index, generator):
    x = torch.randn(4, generator=generator)
    return {"x": x, "y": x[:2] * x[2:], "index": torch.tensor([index])}


def tower_loss(model, batch):
    predicted, penalty = model(batch["x"])
    return nn.functional.mse_loss(predicted * model.gain, batch["y"]) + 0.1 * penalty


def tower(kind=Tower):
    model, tensor_plan = kind(), {"blocks.*.up": "colwise", "blocks.*.down": "rowwise"}
    return Job(model, point, tower_loss, {"blocks": model.blocks, "tensor_plan": tensor_plan})
