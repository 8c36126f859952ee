"""Stands in for a large gang. One process plays the first worker of each stage, and takes the others to be like it."""

import pickle
from collections import Counter

import torch
import torch.distributed as dist
from hollow import is_hollow, tensors_of
from torch._C._distributed_c10d import _create_work_from_future


class Peers:
    """Carries out collectives on small tensors. In a stage, a gather repeats the worker's part and a sum keeps it."""

    def __init__(self, store, width):
        self._store, self._width, self._counts = store, width, Counter()

    def communicate(self, operator, args):
        named = dict(zip((argument.name for argument in operator._schema.arguments), args, strict=False))
        ranks = dist.get_process_group_ranks(dist.ProcessGroup.unbox(named["process_group"]))
        name = operator._schema.name.removeprefix("c10d::").strip("_")
        first = list(tensors_of([args[0]]))
        if name == "send":
            self._post((dist.get_rank(), ranks[named["dst"]], named["tag"]), first)
        elif name == "recv":
            fill(first, self._fetch((ranks[named["src"]], dist.get_rank(), named["tag"])))
        elif name == "broadcast":
            fill(first, self._gather(ranks, first)[named["root_rank"]])
        elif name.startswith("allreduce"):
            stages = {id(part): part for part in self._gather(ranks, first)}.values()
            fill(first, [None if one is None else sum(parts) for one, *parts in zip(real(first), *stages, strict=True)])
        elif name == "allgather":
            fill(first, [part[0] for part in self._gather(ranks, args[1])])
        elif name == "allgather_base":
            fill(first[0].view(len(ranks), -1), [part[0] for part in self._gather(ranks, [args[1].view(-1)])])
        elif name == "gather":
            parts = [part[0] for part in self._gather(ranks, args[1])]
            fill(first, parts[: len(first)])
        elif name == "reduce_scatter_base":
            fill(first, real([args[1].view(len(ranks), *first[0].shape)[0]]))
        elif name == "alltoall_base":
            fill(first, real([args[1]]) if args[1].shape == first[0].shape else [None])
        elif name != "barrier":
            raise NotImplementedError(operator)
        future = torch.futures.Future()
        future.set_result(first)
        work = _create_work_from_future(future).boxed()
        return (args[0], work) if len(operator._schema.returns) == 2 else work

    def _gather(self, ranks, tensors):
        """Return each rank's tensors."""
        own, stages = dist.get_rank() // self._width, sorted({rank // self._width for rank in ranks})
        parts = {own: real(tensors)}
        for other in set(stages) - {own}:
            self._post((own, other, tuple(ranks)), tensors)
        for other in set(stages) - {own}:
            parts[other] = self._fetch((other, own, tuple(ranks)))
        return [parts[rank // self._width] for rank in ranks]

    def _post(self, channel, tensors):
        self._store.set(
            self._next_key(channel), pickle.dumps([None if one is None else one.clone() for one in real(tensors)])
        )

    def _fetch(self, channel):
        return pickle.loads(self._store.get(self._next_key(channel)))

    def _next_key(self, channel):
        self._counts[channel] += 1
        return f"{channel} {self._counts[channel]}"


def real(tensors):
    return [None if is_hollow(tensor) else tensor.detach() for tensor in tensors]


def fill(tensors, values):
    for tensor, value in zip(tensors, values, strict=True):
        if not is_hollow(tensor):
            tensor.detach().zero_() if value is None else tensor.detach().copy_(value)
