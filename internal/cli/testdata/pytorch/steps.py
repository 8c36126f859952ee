"""Print the processor seconds of a step of the demo's GPT, for each LAYERS,WIDTH,BATCH given."""

import runpy
import sys
import time
from pathlib import Path

import torch

demo = runpy.run_path(str(Path(__file__).parents[4] / "examples/demo/train.py"))
torch.set_num_threads(1)
for size in sys.argv[1:]:
    layers, width, batch = map(int, size.split(","))
    model = demo["GPT"](layers, width)
    optimizer = torch.optim.AdamW(model.parameters())
    windows = torch.randint(256, (batch, demo["CONTEXT"] + 1))
    times = []
    for _ in range(12):
        began = time.process_time()
        optimizer.zero_grad()
        demo["next_byte_loss"](model, windows).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        times.append(time.process_time() - began)
    print(sorted(times)[len(times) // 2])
