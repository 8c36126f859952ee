"""An ordinary torchrun script: fit a line with DistributedDataParallel."""

import os

import torch
import torch.distributed as dist
from torch import nn

on_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
dist.init_process_group("nccl" if on_gpu else "gloo")
model = nn.parallel.DistributedDataParallel(nn.Linear(8, 1).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(dist.get_rank())

for _ in range(100):
    x = torch.randn(16, 8, device=device)
    loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

print(f"worker {dist.get_rank()} of {dist.get_world_size()}: loss {loss.item():.4f}")
dist.destroy_process_group()
