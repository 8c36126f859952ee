"""Prints the largest difference between two state dicts."""

import sys

import torch

got, want = (torch.load(path) for path in sys.argv[1:])
assert got.keys() == want.keys()
print(torch.stack([(got[name] - want[name]).abs().max() for name in want]).max().item())
