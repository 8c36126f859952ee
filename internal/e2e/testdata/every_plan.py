"""Trains tiny models under each plan in a file, and prints how far each result is from one process's.

Workers are forked, since importing takes longer than training.
"""

import gc
import importlib
import json
import os
import socket
import sys
import traceback
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import motley


def train(folder, out):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    data = torch.randint(model.config.vocab_size, (24, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    trainer = motley.Trainer(
        model, optimizer, data, lambda model, batch: model(input_ids=batch, labels=batch).loss, batch=8, steps=2
    )
    for _ in trainer:
        optimizer.step()
    trainer.export(out)


def run(name, folder, workers, variables):
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))  # imports it
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    gang = {"WORLD_SIZE": workers, "LOCAL_WORLD_SIZE": workers, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    for rank in range(workers):
        if os.fork():
            continue
        own = {"RANK": rank, "LOCAL_RANK": rank, "MOTLEY_CHECKPOINTS": Path(name).absolute(), "OMP_NUM_THREADS": 1}
        os.environ.update({key: str(value) for key, value in (variables | gang | own).items()})
        try:
            train(folder, f"{name}.pt")
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    statuses = [os.wait()[1] for _ in range(workers)]
    if any(statuses):
        sys.exit(f"{name} failed")
    return torch.load(f"{name}.pt")


for module in ("_dynamo", "distributed.tensor._ops", "distributed.fsdp", "distributed.pipelining"):
    importlib.import_module(f"torch.{module}")
gc.freeze()
torch.set_num_threads(1)
alone, differences = {}, {}
for name, (folder, workers, variables) in json.loads(Path(sys.argv[1]).read_text()).items():
    if folder not in alone:
        alone[folder] = run(f"{folder}-alone", folder, 1, {})
    want, got = alone[folder], run(name, folder, workers, variables)
    differences[name] = max((got[key] - want[key]).abs().max().item() for key in want)
print(json.dumps(differences))
