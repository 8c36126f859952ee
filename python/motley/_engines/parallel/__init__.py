"""Runs any combination of data, tensor and pipeline parallelism, on PyTorch's DDP, FSDP and DTensor."""
