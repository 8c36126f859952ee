"""What the launcher (Motley, torchrun or none) tells a worker, and how the workers find each other."""

import atexit
import os
import socket
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist

from motley._plan import Plan

LOOPBACK = "127.0.0.1"

_trainers: Counter[Path] = Counter()


def next_checkpoint_folder() -> Path | None:
    """A script may train several times, as in a sweep. Each Trainer gets its own folder, by order of creation."""
    folder = path_from("MOTLEY_CHECKPOINTS")
    if not folder:
        return None
    _trainers[folder] += 1
    return folder if _trainers[folder] == 1 else folder / f"trainer-{_trainers[folder]}"


def path_from(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value) if value else None


@dataclass(frozen=True)
class Gang:
    """This worker's place among the others."""

    rank: int
    size: int
    device: torch.device

    def sum(self, values: list[float]) -> list[float]:
        """Add up the values over all workers. It is also a barrier."""
        if self.size == 1:
            return values
        totals = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(totals)
        return totals.tolist()


def join_gang(plan: Plan) -> Gang:
    device = _choose_device(plan)
    if not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
            store=_loopback_store(),
            rank=int(os.environ["RANK"]),
            world_size=int(os.environ["WORLD_SIZE"]),
        )
        atexit.register(_leave_gang)
    if dist.is_initialized():
        return Gang(dist.get_rank(), dist.get_world_size(), device)
    return Gang(0, 1, device)


def _choose_device(plan: Plan) -> torch.device:
    if plan.device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError("the job was given GPUs, but this PyTorch cannot use them; install a CUDA build of PyTorch")
    if plan.device == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    torch.cuda.set_device(device)
    return device


def _loopback_store() -> dist.Store | None:
    """Keep a one-machine rendezvous off the network. PyTorch's own listens on every interface."""
    if os.environ.get("MASTER_ADDR") != LOOPBACK or os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return None
    port, size = int(os.environ["MASTER_PORT"]), int(os.environ["WORLD_SIZE"])
    if os.environ["RANK"] != "0":
        return dist.TCPStore(LOOPBACK, port, size, is_master=False)
    listener = socket.create_server((LOOPBACK, port))
    return dist.TCPStore(LOOPBACK, port, size, is_master=True, master_listen_fd=listener.detach())


def _leave_gang() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
        # Gloo's threads need the GIL to drop their last tensors, and abort the process if Python has begun to exit.
        time.sleep(0.1)
