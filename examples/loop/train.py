"""A plain PyTorch loop, with motley.Trainer. A small network learns to tell the inside of a sphere from the outside."""

import torch
from torch import nn
from torch.utils.data import TensorDataset

import motley

torch.manual_seed(0)
points = torch.randn(5000, 3)
inside = (points.norm(dim=1) < 1.5).long()
training, held_out = TensorDataset(points[:4500], inside[:4500]), TensorDataset(points[4500:], inside[4500:])

model = nn.Sequential(nn.Linear(3, 64), nn.GELU(), nn.Dropout(0.1), nn.Linear(64, 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
steps = motley.total_steps(600)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)


def loss_of(model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    return nn.functional.cross_entropy(model(batch[0]), batch[1])


trainer = motley.Trainer(model, optimizer, training, loss_of, batch=64, steps=steps, extras={"schedule": schedule})
for step, loss in trainer:
    optimizer.step()
    schedule.step()
    if step % 200 == 0:
        held_out_loss = trainer.evaluate(held_out)
        if trainer.rank == 0:
            print(f"step {step}: loss {loss:.3f}, held out {held_out_loss:.3f}")
