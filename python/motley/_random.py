"""The global random generators of PyTorch, NumPy and Python."""

import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy
import torch

# The host's generators, in values that torch.load trusts.
RandomState = tuple[Any, Any, Any]


def seed_all(seed: int, device: torch.device) -> None:
    # torch.manual_seed would also queue a call for every kind of device, which is slow.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    random.seed(seed)
    # NumPy has PyTorch's generator, and with the same seed would draw the same bits.
    numpy.random.seed(~seed % 2**32)


def random_state() -> RandomState:
    name, keys, *rest = numpy.random.get_state()
    # As bytes, since a loader's process would send a tensor through shared memory.
    return torch.get_rng_state().numpy().tobytes(), random.getstate(), (name, keys.tolist(), *rest)


def set_random_state(state: RandomState) -> None:
    torch.set_rng_state(torch.frombuffer(bytearray(state[0]), dtype=torch.uint8))
    random.setstate(state[1])
    numpy.random.set_state(state[2])


def seeded_state(seed: int) -> RandomState:
    host = torch.device("cpu")
    with forked_generators(host):
        seed_all(seed, host)
        return random_state()


def forked_rng(device: torch.device, enabled: bool = True) -> AbstractContextManager[None]:
    """Only this worker's own GPU is named, as PyTorch would otherwise open every one."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [], enabled)


@contextmanager
def forked_generators(device: torch.device) -> Iterator[None]:
    """Lets the package run a script's code an extra time without moving its random numbers on."""
    state = random_state()
    try:
        with forked_rng(device):
            yield
    finally:
        set_random_state(state)
