"""The script of the stored jobs. It must run under commit c729e00 and under every later one.

Its weights and data use no random numbers, which differ among PyTorch's builds.
"""

import os
import sys
import time
from pathlib import Path

import torch
from torch import nn

import motley

BATCH, STEPS = 4, 300
sys.tracebacklimit = 0  # keeps the paths of the machine out of the stored logs


def wave(shape, frequency):
    return (frequency * torch.arange(shape.numel(), dtype=torch.float64) ** 2).sin().float().reshape(shape)


def loss_of(model, x):
    if os.environ.get("NEEDS_RECOMPUTE") and os.environ["MOTLEY_RECOMPUTE"] == "0":
        raise torch.OutOfMemoryError("the activations do not fit")
    return (model(x) - x.flip(1)).square().mean()


model = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8, bias=False), nn.Tanh()) for _ in range(2)))
for i, weight in enumerate(model.parameters()):
    weight.data = wave(weight.shape, i + 1) / 3
data = wave(torch.Size([50, 8]), 0.7)
if sys.argv[1] == "graph.json":
    motley.export_graph(model, loss_of, data[:BATCH], "graph.json")
    sys.exit()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
trainer = motley.Trainer(model, optimizer, data, loss_of, batch=BATCH, steps=STEPS, extras={"schedule": schedule})
for step, _ in trainer:
    if Path("slow").exists():
        time.sleep(1 / trainer.world_size)
    optimizer.step()
    schedule.step()
    print(f"trained step {step}")
trainer.export(sys.argv[1])
