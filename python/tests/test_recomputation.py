"""Whole and selective recomputation of one block, against the block itself."""

import copy
import random
from collections import Counter
from unittest import mock

import numpy
import plan_models
import pytest
import torch
import torch.utils.checkpoint
from attention_kernel import needs_grouped_heads
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from motley._engines.blocks import recompute
from motley._plan import PlanError
from motley._random import seed_all
from motley._tensors import local, tensors_in


class Watch(TorchDispatchMode):
    """Counts the operators that really run, and the bytes of their results that are still alive."""

    def __init__(self):
        super().__init__()
        self.calls, self._made = Counter(), {}

    def __torch_dispatch__(self, func, _types, args=(), kwargs=None):
        self.calls[func.overloadpacket.__name__] += 1
        result = func(*args, **kwargs or {})
        for tensor in () if func.is_view or func._schema.is_mutable else tensors_in(result):
            storage = local(tensor).untyped_storage()
            self._made[StorageWeakRef(storage)] = storage.nbytes()
        return result

    def bytes_alive(self):
        return sum(size for storage, size in self._made.items() if not storage.expired())


class Overwrite(torch.autograd.Function):
    """Like a Triton kernel, this writes to its input behind PyTorch's back."""

    @staticmethod
    def forward(_, x):
        x.detach().numpy()[:] *= 2
        return x.view_as(x)

    @staticmethod
    def backward(_, gradient):
        return 2 * gradient


class Between(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.up, self.down, self.middle = nn.Linear(8, 8), nn.Linear(8, 8), middle

    def forward(self, *, x):
        return self.down(self.middle(self.up(x)).square()).tanh()


MIDDLES = {
    "in place": lambda x: x.mul_(3).relu_(),
    "in place on a view": lambda x: (x[:, :3].mul_(3), x)[1],
    "a kernel of its own": Overwrite.apply,
    "dropout": nn.Dropout(),
    "attention with dropout": lambda x: nn.functional.scaled_dot_product_attention(*[x[None, None]] * 3, dropout_p=0.5),
    "Python's and NumPy's generators": lambda x: x * random.random() + numpy.random.rand(),
    "statistics": nn.BatchNorm1d(8),
}


def trained(block):
    seed_all(1, torch.device("cpu"))
    for _ in range(3):
        loss = block(x=torch.randn(5, 8)).sum()
        loss.backward(retain_graph=True)
        loss.backward()
    return [one.grad for one in block.parameters()], list(block.buffers()), random.random(), torch.rand(1)


@pytest.mark.parametrize("selective", [False, True])
@pytest.mark.parametrize("middle", MIDDLES)
def test_recomputation_gives_the_same_gradients_statistics_and_random_numbers(middle, selective):
    plain = Between(copy.deepcopy(MIDDLES[middle]))
    again = copy.deepcopy(plain)
    recompute(again, selective)
    torch.testing.assert_close(trained(again), trained(plain))


def test_checkpoint_finds_the_device_of_a_block_that_gets_only_keywords():
    block = Between(nn.Dropout()).to("meta")
    recompute(block)
    infer = torch.utils.checkpoint._infer_device_type
    found = []
    with mock.patch("torch.utils.checkpoint._infer_device_type", lambda *args: found.append(infer(*args)) or "cpu"):
        block(x=torch.empty(5, 8, device="meta"))
    assert found == ["meta"]


def second_pass(selective):
    """Return the bytes that a Llama's blocks keep in 16-bit training, and what its backward pass runs."""
    torch.manual_seed(0)
    decoder, x = plan_models.llama().model.model, torch.randn(2, 16, 32, requires_grad=True)
    for block in decoder.layers if selective is not None else ():
        recompute(block, selective)
    for _ in range(2):
        with Watch() as forward, torch.autocast("cpu", torch.bfloat16):
            loss = decoder(inputs_embeds=x, use_cache=False).last_hidden_state.square().sum()
            kept = forward.bytes_alive()
        with Watch() as backward:
            loss.backward()
    return kept, backward.calls, x.grad


@needs_grouped_heads
def test_selective_recomputation_keeps_the_products_and_attention_and_nothing_else():
    (_, plain_calls, wanted), (inputs, whole_calls, _), (kept, calls, found) = map(second_pass, (None, False, True))
    attention = "_scaled_dot_product_flash_attention_for_cpu"
    assert (calls["mm"], calls[attention]) == (plain_calls["mm"], 0)
    assert whole_calls["mm"] > calls["mm"]
    assert whole_calls[attention] == 4
    width, keys, mlp, heads = 32, 16, 44, 8
    assert kept - inputs == 4 * 2 * 16 * (2 * (4 * width + 2 * keys + 2 * mlp) + 4 * heads)
    torch.testing.assert_close(found, wanted)


def test_a_block_that_takes_another_path_when_it_runs_again_is_refused():
    calls = []

    def middle(x):
        calls.append(x)
        if len(calls) == 3:
            torch.ones(2, 3) @ torch.ones(3, 2)
        return x

    block = Between(middle)
    recompute(block, selective=True)
    block(x=torch.ones(5, 8)).sum().backward()
    with pytest.raises(PlanError, match="without selective"):
        block(x=torch.ones(5, 8)).sum().backward()


def test_a_compiled_model_is_recomputed_too():
    plain = Between(nn.Tanh())
    again = copy.deepcopy(plain)
    recompute(again, selective=True)
    torch.testing.assert_close(trained(torch.compile(again, backend="eager")), trained(plain))
    torch.compiler.reset()
