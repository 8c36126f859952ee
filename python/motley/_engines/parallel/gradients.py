"""The sums over workers that DDP and FSDP do not make, and the norm over the whole model."""

import math
import zlib
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.tensor import DTensor

from motley._engines.grid import Grid
from motley._engines.parallel.fsdp import Sharding
from motley._engines.parallel.stages import Holders
from motley._plan import PlanError
from motley._tensors import in_buckets, local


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

    def present(self) -> dict[str, torch.Tensor]:
        return {name: one.grad for name, one in self._trained.items() if one.grad is not None}

    def reduce(self, sharding: Sharding | None) -> bool:
        """Average over peers, and add up over stages and heads. Return whether any worker left a weight unused."""
        grid, some_unused = self._grid, self._agree_on_use(sharding)
        for name, gradient in self.present().items():
            parameter = self._trained[name]
            placements = getattr(parameter, "placements", None)
            if isinstance(gradient, DTensor) and gradient.placements != placements:
                parameter.grad = gradient.redistribute(placements=placements)
        gradients = self.present()
        if grid.peers > 1:
            whole = (one for one in gradients.values() if not _spans(one, "dp"))
            in_buckets(whole, lambda part: dist.all_reduce(part.div_(grid.peers), group=grid.peer_group))
        if self._per_head:
            partial_sums = (one for name, one in gradients.items() if name in self._per_head)
            in_buckets(partial_sums, partial(dist.all_reduce, group=grid.mesh.get_group("tp")))
        for stages, group in self._shared.items():
            # Each stage lists a tied weight where it first meets it, so only the names give one order.
            tied = (gradients[name] for name in sorted(gradients) if self._holders[name] == stages)
            in_buckets(tied, partial(dist.all_reduce, group=group))
        return some_unused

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
        whole = {name: one for name, one in self.present().items() if not _spans(one, "tp")}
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

    def _agree_on_use(self, sharding: Sharding | None) -> bool:
        """Give a gradient on every worker to what any has used. The rest get none, so that they do not decay."""
        grid, used = self._grid, set(self.present())
        if sharding:
            used = {name for name in used if name in sharding.used or not _spans(self._trained[name], "dp")}
        routes = [0] * grid.size
        routes[grid.rank] = zlib.crc32(sharding.route().encode()) if sharding else 0
        unused = len(used) < len(self._trained)
        counts = torch.tensor([unused, *routes, *(name in used for name in self._holders)], device="cpu")
        dist.all_reduce(counts, group=grid.host_group)
        some_unused, *rest = counts.tolist()
        if len({(grid.place_of(rank)[0], rest[rank]) for rank in range(grid.size)}) > grid.stages:
            raise PlanError(
                "the replicas ran different layers, whose shards FSDP would mix up; "
                "send every batch through the same layers, or run the job with `plans: ddp`"
            )
        for name, users in zip(self._holders, rest[grid.size :], strict=True):
            parameter = self._trained.get(name)
            if parameter is not None and bool(users) != (parameter.grad is not None):
                parameter.grad = torch.zeros_like(parameter) if users else None
        return bool(some_unused)


def _spans(tensor: torch.Tensor, dimension: str) -> bool:
    return isinstance(tensor, DTensor) and dimension in (tensor.device_mesh.mesh_dim_names or ())


def _pieces(tensor: torch.Tensor) -> int:
    if not isinstance(tensor, DTensor):
        return 1
    placed = zip(tensor.device_mesh.shape, tensor.placements, strict=True)
    return math.prod(size for size, placement in placed if not placement.is_replicate())
