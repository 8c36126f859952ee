"""The sums over workers that DDP and FSDP do not make, and the norm over the whole model."""

import math
import zlib
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor

from motley._engines.grid import Grid, spans
from motley._engines.parallel.fsdp import Sharding
from motley._engines.parallel.overlap import Overlap, settled
from motley._engines.parallel.sparse import averaged_rows, no_rows
from motley._engines.parallel.stages import Holders
from motley._plan import PlanError
from motley._tensors import in_buckets, local


class _Use(NamedTuple):
    """The names of the weights that any worker has used, has a dense gradient for, and has yet to average."""

    used: set[str]
    dense: set[str]
    to_average: set[str]
    some_unused: bool


class Gradients:
    def __init__(self, model: nn.Module, grid: Grid, holders: Holders, per_head: set[str]) -> None:
        self._grid, self._holders, self._per_head = grid, holders, per_head
        self._trained = {name: one for name, one in model.named_parameters() if one.requires_grad}
        # Looked up by name, as a module may replace its buffer.
        self._buffers = [
            (f"{prefix}.{key}".lstrip("."), module, key)
            for prefix, module in model.named_modules()
            for key, buffer in module._buffers.items()
            if buffer is not None and key not in module._non_persistent_buffers_set
        ]
        self._shared = {stages: grid.group_across(stages) for stages in sorted(set(holders.values())) if stages[1:]}
        self._overlap: Overlap | None = None

    def overlap_sums(self, model: nn.Module, blocks: Sequence[nn.Module]) -> None:
        """A weight that several stages hold gets its gradient in parts, so it waits for the end."""
        names = [name for name in self._trained if len(self._holders[name]) == 1]
        self._overlap = Overlap(model, blocks, names, self._grid)

    def present(self) -> dict[str, torch.Tensor]:
        return {name: one.grad for name, one in self._trained.items() if one.grad is not None}

    def begin_last_pass(self) -> None:
        if self._overlap:
            self._overlap.begin_last_pass()

    def reduce(self, sharding: Sharding | None) -> bool:
        """Average over peers, and add up over stages and heads. Return whether any worker left a weight unused."""
        grid = self._grid
        averaged, made_up = self._overlap.finish() if self._overlap else (set(), set())
        used = set(self.present()) - made_up
        if sharding:
            averaged = {name for name, one in self._trained.items() if spans(one, "dp")}
            used -= averaged - sharding.used
        use = self._agree_on_use(used, averaged, sharding.route() if sharding else "")
        for name, parameter in self._trained.items():
            # What no worker has used gets no gradient, so that it does not decay.
            parameter.grad = _filled_in(parameter, name in use.dense) if name in use.used else None
        if self._overlap:
            self._overlap.leave_out(lambda name: name not in use.used or name in use.to_average)
        if grid.peers > 1:
            self._average([one for name, one in self._trained.items() if name in use.to_average])
        gradients = self.present()
        for gradient in gradients.values():
            if spans(gradient, "ep"):  # it is a sum over the tokens of so many peers
                local(gradient).div_(grid.expert_shards)
        if self._per_head:
            partial_sums = (one for name, one in gradients.items() if name in self._per_head)
            in_buckets(partial_sums, partial(dist.all_reduce, group=grid.mesh.get_group("tp")))
        for stages, group in self._shared.items():
            # Each stage lists a tied weight where it first meets it, so only the names give one order.
            tied = (gradients[name] for name in sorted(gradients) if self._holders[name] == stages)
            in_buckets(tied, partial(dist.all_reduce, group=group))
        return use.some_unused

    def share_buffers(self) -> None:
        """As under DDP, the first replica's running statistics count. Of the stages, only the last runs everything."""
        grid = self._grid
        buffers = {name: module._buffers[key] for name, module, key in self._buffers}
        held = {name: buffer for name, buffer in buffers.items() if buffer is not None}
        if grid.peers > 1:
            in_buckets(held.values(), partial(dist.broadcast, group=grid.peer_group, group_src=0))
        for stages, group in self._shared.items():
            shared = (buffer for name, buffer in held.items() if self._holders.get(name) == stages)
            in_buckets(shared, partial(dist.broadcast, src=grid.rank_in(stages[-1]), group=group))

    def check_shards_agree(self) -> None:
        """A whole parameter that sees only a shard's features gets only a part of its gradient."""
        grid = self._grid
        whole = {name: one for name, one in self.present().items() if not spans(one, "tp")}
        rows = grid.gather_objects({name: float(local(one).float().norm()) for name, one in whole.items()})
        for rank, norms in enumerate(rows):
            first = rows[rank - rank % grid.shards]
            noise = 1e-5 * max(first.values(), default=0)
            for name, norm in norms.items():
                if abs(norm - first[name]) > 1e-2 * norm + noise:
                    raise PlanError(
                        f"{name} gets another gradient on each tensor shard, as it lies between a colwise and a "
                        "rowwise layer; move it, take those layers out of tensor_plan, or run the job without tp"
                    )

    def total_norm(self) -> torch.Tensor:
        grid = self._grid
        by_copies: dict[int, list[torch.Tensor]] = {}
        for name, gradient in self.present().items():
            copies = grid.peers * grid.shards * len(self._holders[name]) // _pieces(gradient)
            by_copies.setdefault(copies, []).append(local(gradient))
        square = torch.zeros((), device=grid.device)
        for copies, parts in by_copies.items():
            square += nn.utils.get_total_norm(parts).float() ** 2 / copies
        dist.all_reduce(square)
        return square.sqrt()

    def _agree_on_use(self, used: set[str], averaged: set[str], route: str) -> _Use:
        grid, names = self._grid, list(self._holders)
        routes = [0] * grid.size
        routes[grid.rank] = zlib.crc32(route.encode())
        dense = {name for name, gradient in self.present().items() if not gradient.is_sparse}
        flags = [name in kind for kind in (used, dense, used - averaged) for name in names]
        counts = torch.tensor([len(used) < len(self._trained), *routes, *flags], device="cpu")
        dist.all_reduce(counts, group=grid.host_group)
        some_unused, *rest = counts.tolist()
        if len({(grid.place_of(rank)[0], rest[rank]) for rank in range(grid.size)}) > grid.stages:
            raise PlanError(
                "the replicas ran different layers, whose shards FSDP would mix up; "
                "send every batch through the same layers, or run the job with `plans: ddp`"
            )
        used, dense, to_average = (set(compress(names, rest[grid.size + kind * len(names) :])) for kind in range(3))
        return _Use(used, dense, to_average, bool(some_unused))

    def _average(self, parameters: list[Any]) -> None:
        by_group: dict[dist.ProcessGroup | None, list[torch.Tensor]] = {}
        for parameter in parameters:
            group = self._grid.group_holding(parameter)
            if parameter.grad.is_sparse:
                parameter.grad = averaged_rows(parameter.grad, group)
            else:
                by_group.setdefault(group, []).append(parameter.grad)
        for group, gradients in by_group.items():
            in_buckets(gradients, partial(_average_over, group))


def _average_over(group: dist.ProcessGroup | None, part: torch.Tensor) -> None:
    dist.all_reduce(part.div_(dist.get_world_size(group)), group=group)


def _filled_in(parameter: nn.Parameter, is_dense: bool) -> torch.Tensor:
    """Return the gradient in the form that it has on the other workers."""
    if parameter.grad is None:
        return torch.zeros_like(parameter) if is_dense else no_rows(parameter)
    return parameter.grad.to_dense() if is_dense and parameter.grad.is_sparse else settled(parameter)


def _pieces(tensor: torch.Tensor) -> int:
    if not isinstance(tensor, DTensor):
        return 1
    placed = zip(tensor.device_mesh.shape, tensor.placements, strict=True)
    return math.prod(size for size, placement in placed if not placement.is_replicate())
