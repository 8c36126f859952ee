"""A torchrun script with checkpoints of its own. It does not import motley."""

import argparse
import os
import signal
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--folder", type=Path, required=True)
for flag in ("--steps", "--micro-batch", "--accumulation"):
    parser.add_argument(flag, type=int, required=True)
args = parser.parse_args()

stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stop.set())

on_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
dist.init_process_group("nccl" if on_gpu else "gloo")
rank, workers = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 32), nn.Tanh(), nn.Linear(32, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

step, checkpoint = 0, args.folder / "last.pt"
if checkpoint.exists():
    saved = torch.load(checkpoint, map_location=device)
    step = saved["step"]
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
print(f"from step {step}: {workers} workers x {args.accumulation} passes x {args.micro_batch} samples")

parallel = nn.parallel.DistributedDataParallel(model)
stopping = torch.zeros(1, device=device)
while step < args.steps and not stopping.item():
    # Every worker draws the whole batch, so a step's samples do not depend on the number of workers.
    batch = torch.randn(workers * args.accumulation * args.micro_batch, 8, generator=torch.manual_seed(step))
    optimizer.zero_grad()
    for x in batch.to(device).chunk(workers)[rank].chunk(args.accumulation):
        loss = (parallel(x) - x.sin().sum(1, keepdim=True)).square().mean()
        (loss / args.accumulation).backward()
    optimizer.step()
    step += 1
    # The signal reaches the workers at different moments, and all must stop at the same step.
    dist.all_reduce(stopping.fill_(stop.is_set()))

if rank == 0:
    args.folder.mkdir(parents=True, exist_ok=True)
    partial = checkpoint.with_suffix(".partial")
    torch.save({"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, partial)
    partial.replace(checkpoint)
dist.barrier()
dist.destroy_process_group()
sys.exit(0 if step == args.steps else 1)
