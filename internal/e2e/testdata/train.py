"""A small transformer that the tests steer through files in its folder, and variables.

It is slow until a file named hurry exists.
"""

import json
import multiprocessing
import os
import resource
import sys
import time
from pathlib import Path

import torch
from torch import nn

import motley

BATCH, STEPS, SAMPLES = 7, 100, 50
RANK, GENERATION = os.environ.get("RANK", "0"), os.environ.get("MOTLEY_GENERATION", "0")


def note(name, text=""):
    Path(f"{name}.{os.getpid()}").write_text(str(text))
    Path(f"{name}.{os.getpid()}").replace(name)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(20, 16)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(16, 2, 32, dropout=0, activation="gelu", batch_first=True, bias=False)
            for _ in range(int(os.environ.get("BLOCKS", "2")))
        )
        self.head = nn.Linear(16, 20, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, tokens):
        x = self.tokens(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class SlowToSave:
    """Part of every checkpoint, so that a test can act in the middle of a save."""

    def state_dict(self):
        if Path("slow-saves").exists():
            time.sleep(1)
        while Path("hang-in-save").exists():
            note("saving")
            time.sleep(0.05)
        return {}

    def load_state_dict(self, _):
        pass


def loss_of(model, tokens):
    if not Path("hurry").exists():
        slowness = 3 if os.environ.get("SLOW_RANK") == RANK else 1
        time.sleep(float(os.environ.get("SAMPLE_S", "0.4")) * slowness * len(tokens))
    if os.environ.get("CRASH_RANK") == RANK:
        raise ValueError("the cause of it all")
    if len(tokens) > int(os.environ.get("SAMPLES_THAT_FIT", sys.maxsize)):
        torch.empty(1 << 50)
    return nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


note(f"pid-{GENERATION}-{RANK}", os.getpid())
note(f"environment-{GENERATION}-{RANK}", json.dumps(dict(os.environ)))
torch.manual_seed(0)
model = Model()
data = torch.randint(20, (SAMPLES, 9))
if sys.argv[1] == "graph.json":
    motley.export_graph(model, loss_of, data[:BATCH], "graph.json")
    sys.exit()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
options = {"batch": BATCH, "steps": STEPS, "extras": {"schedule": schedule, "slow": SlowToSave()}}
options |= json.loads(os.environ.get("OPTIONS", "{}"))
if options.pop("declare_blocks", False):
    options["blocks"] = model.blocks
trainer = motley.Trainer(model, optimizer, data, loss_of, **options)
for step, loss in trainer:
    if "max_grad_norm" not in options:
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    if not Path("hurry").exists():  # a program does not call loss_of at each step
        time.sleep(float(os.environ.get("STEP_S", "0")) / trainer.world_size)
    optimizer.step()
    schedule.step()
    print(step)
    if RANK == "0":
        note("loaders", " ".join(str(child.pid) for child in multiprocessing.active_children()))
        note(f"step-{step}", loss)
        note(f"trained-{GENERATION}")
    if RANK == "1" and Path("disk-full").exists():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2048, 2048))
trainer.export(sys.argv[1])
