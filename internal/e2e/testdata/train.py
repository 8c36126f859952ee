"""A small transformer whose pace the tests set: it is slow until a file named hurry exists."""

import os
import sys
import time
from pathlib import Path

import torch
from torch import nn

import motley

BATCH, STEPS, SAMPLES = 7, 100, 50


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(20, 16)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True, bias=False)
            for _ in range(2)
        )
        self.head = nn.Linear(16, 20, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, tokens):
        x = self.tokens(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def loss_of(model, tokens):
    if not Path("hurry").exists():
        time.sleep(0.4 * len(tokens))
    if os.environ.get("RANK") == os.environ.get("CRASH_RANK", "none"):
        raise ValueError("the cause of it all")
    return nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


torch.manual_seed(0)
model = Model()
data = torch.randint(20, (SAMPLES, 9))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
trainer = motley.Trainer(model, optimizer, data, loss_of, batch=BATCH, steps=STEPS, extras={"schedule": schedule})
for step, _ in trainer:
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    print(step)
    Path(f"step-{step}").touch()
trainer.export(sys.argv[1])
