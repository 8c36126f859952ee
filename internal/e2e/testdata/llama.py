"""Trains the model in ./config.json from the meta device, on one sequence length, and writes each step's loss."""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import motley

torch.manual_seed(0)
config = AutoConfig.from_pretrained(".")
with torch.device("meta"):
    model = AutoModelForCausalLM.from_config(config)
# Few words, so that the loss falls fast enough to show a wrong gradient.
data = torch.randint(16, (64, int(sys.argv[1])), generator=torch.Generator().manual_seed(0))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, eps=1e-4)
trainer = motley.Trainer(
    model, optimizer, data, lambda model, batch: model(input_ids=batch, labels=batch).loss, steps=12, max_grad_norm=1
)
losses = []
for _, loss in trainer:
    optimizer.step()
    losses.append(loss)
if trainer.rank == 0:
    Path("losses.json").write_text(json.dumps(losses))
