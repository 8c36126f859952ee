"""Prints the largest difference between two state dicts, or two checkpoints that hold one as "model"."""

import sys

import torch

got, want = (saved.get("model", saved) for saved in map(torch.load, sys.argv[1:]))
assert got.keys() == want.keys()
print(torch.stack([(got[name] - want[name]).abs().max() for name in want]).max().item())
