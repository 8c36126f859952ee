"""LoRA on a pretrained model that no worker ever holds whole. It learns to write a list of words backwards."""

import argparse
import random
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq

import motley

WORDS = ["red", "stone", "river", "cloud", "seven", "paper", "north", "apple", "glass", "horse", "winter", "bell"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name on the Hugging Face hub, or a folder")
parser.add_argument("--out", type=Path, default=Path(".motley/adapter"), help="a folder for the adapter")
args = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(args.model)
tokenizer.pad_token = tokenizer.eos_token


def make_row(draw: random.Random) -> dict[str, list[int]]:
    words = draw.sample(WORDS, draw.randint(2, 5))
    asked, answer = tokenizer.encode(" ".join(words) + " ->"), " " + " ".join(reversed(words)) + tokenizer.eos_token
    answered = tokenizer.encode(answer, add_special_tokens=False)
    return {"input_ids": asked + answered, "labels": [-100] * len(asked) + answered}


def loss_of(model: Any, batch: Any) -> Any:
    return model(**batch).loss


rows, pad = [make_row(random.Random(number)) for number in range(512)], DataCollatorForSeq2Seq(tokenizer)

with torch.device("meta"):
    base = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(args.model), dtype=torch.bfloat16)
model = get_peft_model(base, LoraConfig(r=8, target_modules="all-linear", task_type="CAUSAL_LM"))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
trainer = motley.Trainer(
    model, optimizer, rows, loss_of, batch=8, steps=30, collate_fn=pad, precision="bf16", weights=args.model
)
for step, loss in trainer:
    optimizer.step()
    if trainer.rank == 0:
        print(f"step {step}: loss {loss:.3f}")
trainer.save_pretrained(args.out)
