"""Shares out a mixture's experts among workers, and sends each token to those that hold its experts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.nn import functional

from motley._engines.grid import Grid
from motley._engines.parallel.clock import BusyClock

_KINDS = ("MixtralExperts", "Qwen3MoeExperts")
_WEIGHTS = ("gate_up_proj", "down_proj")
_DEFAULT_KERNELS = (None, "auto", "eager", "grouped_mm")

_Mover = Callable[[Tensor], Tensor]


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


def lean_forwards(module: nn.Module) -> dict[nn.Module, Callable[..., Tensor]]:
    """Return a forward for each mixture that stays on one worker, unless the script has chosen a kernel.

    Hugging Face's own multiplies in the weights' type under autocast too, and keeps more for the backward pass.
    """
    return {
        layer: partial(_forward, layer, None)
        for layer in _expert_layers(module)
        if "forward" not in vars(layer) and layer.config._experts_implementation in _DEFAULT_KERNELS
    }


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

    def __call__(self, rows: Tensor, sent: list[int], received: list[int], is_reused: bool = False) -> Tensor:
        """Selective recomputation keeps the result only of a functional collective."""
        self._clock.stop()
        if is_reused:
            result = collectives.all_to_all_single(rows.contiguous(), received, sent, self._group)
            arrived: Tensor = result.wait() if isinstance(result, collectives.AsyncCollectiveTensor) else result
        else:
            arrived = rows.new_empty(sum(received), *rows.shape[1:])
            dist.all_to_all_single(arrived, rows.contiguous(), received, sent, self._group)
        self._clock.start()
        return arrived


class _Move(torch.autograd.Function):
    """Moves rows by one function, and their gradients back by another.

    It saves no tensor through autograd, so a recomputation can end before it.
    """

    @staticmethod
    def forward(context: Any, rows: Tensor, there: _Mover, back: _Mover) -> Tensor:
        context.back = back
        return there(rows)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.back(gradient), None, None


def _move(rows: Tensor, there: _Mover, back: _Mover) -> Tensor:
    moved: Tensor = _Move.apply(rows, there, back)  # type: ignore[no-untyped-call]
    return moved


def _sorting(keys: Tensor) -> tuple[Tensor, _Mover, _Mover]:
    """Return the order that sorts rows by their keys, a function that does so, and one that undoes it."""
    order = keys.argsort(stable=True)
    sort, unsort = (partial(torch.index_select, dim=0, index=index) for index in (order, order.argsort()))
    return order, sort, unsort


@torch._disable_dynamo
def _forward(
    layer: Any, exchange: _Exchange | None, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """No token is dropped, however many go to one expert. There is a row for each token and each of its experts."""
    device, choices = hidden_states.device.type, top_k_index.flatten()
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else layer.down_proj.dtype
    counts = choices.new_zeros(layer.num_experts).index_add(0, choices, torch.ones_like(choices))
    order, sort, unsort = _sorting(choices)
    rows = hidden_states.to(dtype)[order // top_k_index.shape[1]]
    weights = _move(top_k_weights.to(dtype).reshape(-1, 1), sort, unsort)
    rows = (
        _compute_shared(layer, exchange, rows, weights, counts) if exchange else _compute(layer, rows, weights, counts)
    )
    return _move(rows, unsort, sort).view(*top_k_index.shape, -1).sum(1, dtype=hidden_states.dtype)


def _compute_shared(layer: Any, exchange: _Exchange, rows: Tensor, weights: Tensor, counts: Tensor) -> Tensor:
    """As _compute, with each row computed by the worker that has its expert."""
    workers = exchange.workers
    # By worker, and by expert of the worker that computes them.
    leaving = counts.view(workers, -1)
    arriving = exchange(leaving, [1] * workers, [1] * workers, is_reused=True)
    # Here the host waits for the GPU, as an all-to-all must be told its sizes.
    sent, received = (list(map(sum, table)) for table in torch.stack([leaving, arriving]).tolist())
    send, send_back = partial(exchange, sent=sent, received=received), partial(exchange, sent=received, received=sent)
    experts = torch.arange(arriving.shape[1], device=rows.device).repeat(workers)
    _, sort, unsort = _sorting(experts.repeat_interleave(arriving.flatten(), output_size=sum(received)))
    rows, weights = (_move(one, partial(send, is_reused=True), send_back) for one in (rows, weights))
    rows, weights = (_move(one, sort, unsort) for one in (rows, weights))
    rows = _compute(layer, rows, weights, arriving.sum(0))
    return _move(_move(rows, unsort, sort), send_back, send)


def _compute(layer: Any, rows: Tensor, weights: Tensor, counts: Tensor) -> Tensor:
    """The rows are sorted by expert. Weighing them before the last product spares keeping its result."""
    gate, up = _multiply(rows, layer.gate_up_proj, counts).chunk(2, dim=-1)
    return _multiply((layer.act_fn(gate) * (up * weights)).to(rows.dtype), layer.down_proj, counts)


def _multiply(rows: Tensor, experts: Tensor, counts: Tensor) -> Tensor:
    """Put each run of rows through its expert's matrix."""
    matrices = (experts.to_local() if isinstance(experts, DTensor) else experts).to(rows.dtype).transpose(1, 2)
    if _can_group(rows, matrices):
        return functional.grouped_mm(rows, matrices, offs=counts.cumsum(0, dtype=torch.int32))
    return torch.cat([run @ matrix for run, matrix in zip(rows.split(counts.tolist()), matrices, strict=True)])


def _can_group(rows: Tensor, matrices: Tensor) -> bool:
    if not hasattr(functional, "grouped_mm") or not len(rows) or rows.dtype == torch.float64:
        return False
    is_aligned = not any(width * rows.element_size() % 16 for width in matrices.shape[1:])
    return is_aligned and (not rows.is_cuda or torch.cuda.get_device_capability(rows.device) >= (8, 0))
