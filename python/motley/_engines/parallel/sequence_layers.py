"""Linear layers under sequence parallelism: a colwise one takes all shards' tokens, and a rowwise one deals them out.

PyTorch's own styles are not used, as they keep the gathered input until the backward pass, once for each layer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Shard, distribute_tensor
from torch.nn import functional

from motley._engines.parallel.collectives import Group, as_autocast


@dataclass
class _Regathering:
    """The layers that took one input share its second gathering, in the backward pass."""

    shards: Group
    wait: Callable[[], Tensor] | None = None

    def begin(self, part: Tensor) -> Callable[[], Tensor]:
        self.wait = self.wait or cache(self.shards.begin_gather(part, 1))
        return self.wait

    def release(self, _gradient: Tensor) -> None:
        self.wait = None


def gathered(part: Tensor, shards: Group) -> Tensor:
    """Return all the shards' tokens, as the input of colwise layers."""
    if shards.size == 1 or hasattr(part, "_motley_source"):
        return part
    part, regathering = as_autocast(part), _Regathering(shards)
    whole: Any = shards.gather(part, 1)
    whole._motley_source = part.detach(), regathering
    if whole.requires_grad:
        whole.register_hook(regathering.release)
    return whole  # type: ignore[no-any-return]


def split_layer(layer: nn.Module, by_column: bool, mesh: DeviceMesh) -> None:
    """A rowwise layer's bias stays whole, and gets the gradient of this shard's tokens."""
    layer.weight = sharded(layer.get_parameter("weight"), int(by_column != isinstance(layer, nn.Linear)), mesh)
    if by_column and layer.bias is not None:
        layer.bias = sharded(layer.get_parameter("bias"), 0, mesh)
    layer.forward = partial(_by_column if by_column else _by_row, layer, Group(mesh.get_group()))


def take_own_tokens(layer: nn.Module, mesh: DeviceMesh) -> None:
    """For the first layer of a colwise layer's adapter, which so keeps and computes no more than its share."""
    rank, size = mesh.get_local_rank(), mesh.size()
    layer.register_forward_pre_hook(lambda _, args: args[0].chunk(size, 1)[rank].clone())


def sharded(whole: nn.Parameter, dim: int, mesh: DeviceMesh) -> nn.Parameter:
    return nn.Parameter(distribute_tensor(whole.detach(), mesh, [Shard(dim)], src_data_rank=None), whole.requires_grad)


def _by_column(layer: Any, shards: Group, hidden: Tensor) -> Tensor:
    whole: Any = gathered(hidden, shards)
    result: Tensor = _Product.apply(whole, as_autocast(_matrix(layer)), *whole._motley_source)  # type: ignore[no-untyped-call]
    return result if layer.bias is None else result + as_autocast(layer.bias.to_local())


def _by_row(layer: Any, shards: Group, hidden: Tensor) -> Tensor:
    result = shards.scatter_sum(functional.linear(hidden, _matrix(layer)), 1)
    return result if layer.bias is None else result + as_autocast(layer.bias)


def _matrix(layer: Any) -> Tensor:
    weight: Tensor = layer.weight.to_local()
    return weight if isinstance(layer, nn.Linear) else weight.t()


class _Product(torch.autograd.Function):
    """A linear layer that keeps only this shard's part of its input."""

    @staticmethod
    def forward(ctx: Any, whole: Tensor, weight: Tensor, part: Tensor, regathering: _Regathering) -> Tensor:
        ctx.regathering = regathering
        ctx.save_for_backward(weight, part if ctx.needs_input_grad[1] else None)
        return torch.matmul(whole, weight.t())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        weight, part = ctx.saved_tensors
        wait = None if part is None else ctx.regathering.begin(part)
        of_input = gradient @ weight if ctx.needs_input_grad[0] else None
        of_weight = gradient.flatten(0, -2).t() @ wait().flatten(0, -2) if wait else None
        return of_input, of_weight, None, None
