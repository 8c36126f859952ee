"""Shares out a mixture's experts among workers, and sends each token to those that hold its experts."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.nn import functional

from motley._engines.grid import Grid
from motley._engines.parallel.clock import BusyClock

_KINDS = ("MixtralExperts", "Qwen3MoeExperts")
_WEIGHTS = ("gate_up_proj", "down_proj")


def expert_count(model: nn.Module) -> int:
    """Return how many experts each mixture has, or 0 if they cannot be shared out."""
    counts = {layer.num_experts for layer in _expert_layers(model)}
    return int(counts.pop()) if len(counts) == 1 else 0


def split_experts(module: nn.Module, grid: Grid, clock: BusyClock) -> None:
    """Split those of a module's experts that are still whole."""
    mesh = grid.expert_mesh["ep"]
    for layer in _expert_layers(module):
        if isinstance(layer.down_proj, DTensor):
            continue
        for name in _WEIGHTS:
            whole = getattr(layer, name)
            part = distribute_tensor(whole.detach(), mesh, [Shard(0)], src_data_rank=None)
            layer.register_parameter(name, nn.Parameter(part, whole.requires_grad))
        layer.forward = partial(_forward, layer, _Exchange(mesh.get_group(), clock))


def _expert_layers(module: nn.Module) -> list[Any]:
    """PEFT renames a layer that it wraps, and changes its weights for the length of each call."""
    return [
        layer
        for name, layer in module.named_modules()
        if type(layer).__name__ in _KINDS and name.endswith("experts") and set(layer._parameters) == set(_WEIGHTS)
    ]


class _Exchange:
    """An all-to-all of rows, whose wait for the other workers is not this one's computing."""

    def __init__(self, group: Any, clock: BusyClock) -> None:
        self.workers, self._group, self._clock = group.size(), group, clock

    def __call__(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        self._clock.stop()
        result = collectives.all_to_all_single(rows.contiguous(), received, sent, self._group)
        arrived: Tensor = result.wait() if isinstance(result, collectives.AsyncCollectiveTensor) else result
        self._clock.start()
        return arrived


class _Send(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, exchange: _Exchange, sent: list[int], received: list[int]) -> Tensor:
        context.send_back = partial(exchange, sent=received, received=sent)
        return exchange(rows, sent, received)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return context.send_back(gradient), None, None, None


@torch._disable_dynamo
def _forward(layer: Any, exchange: _Exchange, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Any:
    """No token is dropped, however many go to one expert. There is a row for each token and each of its experts."""
    device, workers, (tokens, top_k) = hidden_states.device, exchange.workers, top_k_index.shape
    is_mixed = torch.is_autocast_enabled(device.type)
    dtype = torch.get_autocast_dtype(device.type) if is_mixed else layer.down_proj.dtype
    choices, own_experts = top_k_index.flatten(), layer.num_experts // workers

    # By worker, and by expert of the worker that computes them.
    leaving = choices.new_zeros(layer.num_experts).index_add(0, choices, torch.ones_like(choices)).view(workers, -1)
    arriving = exchange(leaving, [1] * workers, [1] * workers)
    # Here the host waits for the GPU, as an all-to-all must be told its sizes.
    leaving_counts, arriving_counts = torch.stack([leaving, arriving]).tolist()
    sent, received = list(map(sum, leaving_counts)), list(map(sum, arriving_counts))
    lengths = list(map(sum, zip(*arriving_counts, strict=True)))

    by_worker = choices.argsort(stable=True)
    rows = _Send.apply(hidden_states.to(dtype)[by_worker // top_k], exchange, sent, received)
    experts = torch.arange(own_experts, device=device).repeat(workers)
    by_expert = experts.repeat_interleave(arriving.flatten(), output_size=len(rows)).argsort(stable=True)
    multiply = partial(_multiply, lengths=lengths, ends=arriving.sum(0).cumsum(0, dtype=torch.int32))
    gate, up = multiply(rows.index_select(0, by_expert), layer.gate_up_proj).chunk(2, dim=-1)
    rows = multiply((layer.act_fn(gate) * up).to(dtype), layer.down_proj)
    rows = _Send.apply(rows.index_select(0, by_expert.argsort()), exchange, received, sent)
    rows = rows.index_select(0, by_worker.argsort()).unflatten(0, (tokens, top_k))
    return (rows * top_k_weights[..., None]).sum(1, dtype=hidden_states.dtype)


def _multiply(rows: Tensor, experts: DTensor, lengths: list[int], ends: Tensor) -> Tensor:
    """Put each run of rows through its expert's matrix."""
    matrices = experts.to_local().to(rows.dtype).transpose(1, 2)
    if _can_group(rows, matrices):
        return functional.grouped_mm(rows, matrices, offs=ends)
    return torch.cat([run @ matrix for run, matrix in zip(rows.split(lengths), matrices, strict=True)])


def _can_group(rows: Tensor, matrices: Tensor) -> bool:
    if not hasattr(functional, "grouped_mm") or not len(rows) or rows.dtype == torch.float64:
        return False
    is_aligned = not any(width * rows.element_size() % 16 for width in matrices.shape[1:])
    return is_aligned and (not rows.is_cuda or torch.cuda.get_device_capability(rows.device) >= (8, 0))
