"""Runs one worker's part of a program. Autograd gives the backward pass, in which each collective has its adjoint."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from motley._data import mix
from motley._engines.shard.collectives import convert, own_slice
from motley._engines.shard.graph import Graph, Value
from motley._engines.shard.program import PARTIAL, WHOLE, Compute, Form, Move
from motley._gang import Gang
from motley._random import forked_rng, seed_all
from motley._tensors import in_buckets

Held = tuple[Value, Form]


def compute(
    step: Compute, operands: Sequence[torch.Tensor], rank: int, device: torch.device, mixed: bool = False
) -> list[torch.Tensor]:
    """Return a worker's part of an operator's results."""
    node, signature, operands = step.node, step.node.signature, list(operands)
    shapes = [form.own(value.shape, rank) for value, form in zip(node.results, step.gives, strict=True)]
    if step.pieces and not step.pieces[rank]:  # many kernels refuse an empty tensor
        return [torch.zeros(shape, dtype=v.dtype, device=device) for shape, v in zip(shapes, node.results, strict=True)]
    if not signature:
        operands = [operand.contiguous() for operand in operands]
    elif step.pieces and step.gives[0] == PARTIAL and any(step.pieces[:rank]):
        operands = [torch.zeros_like(each) if at == signature.bias else each for at, each in enumerate(operands)]
    narrow = node.autocast
    if narrow is None and mixed and signature and signature.flops:
        narrow = torch.bfloat16
    with (
        torch.autocast(device.type, narrow) if isinstance(narrow, torch.dtype) else nullcontext(),
        nullcontext() if node.differentiable else torch.no_grad(),
    ):
        results = node.call(operands, shapes[0] if shapes else (), device)
    return [result.to(value.dtype) for result, value in zip(results, node.results, strict=True)]


def _gradient_of(form: Form) -> Form:
    return {"I": PARTIAL, "R": WHOLE}.get(form.kind, form)


class _Exchange(torch.autograd.Function):
    """A step whose backward pass holds a collective.

    Each takes a token from the last, so that all workers run all of them in one order, even a worker
    whose shard is empty and whose loss therefore does not depend on them.
    """

    @staticmethod
    def forward(ctx: Any, token: torch.Tensor, forward: Any, backward: Any, *tensors: torch.Tensor) -> Any:
        ctx.adjoint = backward
        return token.clone(), forward(*tensors)

    @staticmethod
    def backward(ctx: Any, token: torch.Tensor, gradient: torch.Tensor) -> Any:
        return token, None, None, *ctx.adjoint(gradient)


@dataclass
class Interpreter:
    graph: Graph
    steps: list[Compute | Move]
    stored: Mapping[str, Form]
    gang: Gang
    mixed: bool
    # Whether a seed gives every worker the same random numbers. On unlike GPUs it does not.
    draws_alike: bool

    def __post_init__(self) -> None:
        last: dict[Held, int] = {}
        for at, step in enumerate(self.steps):
            if isinstance(step, Move):
                last[step.value, step.source] = at
            else:
                used = zip(step.node.operands + step.node.results, step.needs + step.gives, strict=True)
                last.update(dict.fromkeys(used, at))
        last.pop((self.graph.loss, PARTIAL), None)
        self._last_uses: list[list[Held]] = [[] for _ in self.steps]
        for held, at in last.items():
            self._last_uses[at].append(held)
        factored = {step.node.operands[1] for step in self.steps if isinstance(step, Compute) and step.factors}
        self._trained = [value for value in self.graph.parameters if value.grad]
        self._summed = [value for value in self._trained if self.stored[value.name] == WHOLE and value not in factored]
        self._random = any(node.random for node in self.graph.nodes)

    def run(self, tensors: Mapping[str, torch.Tensor]) -> torch.Tensor:
        """Return this worker's part of the loss, given the inputs, buffers and parameters by name.

        It leaves the gradients in the parameters, which must have none.
        """
        device = self.gang.device
        held: dict[Held, torch.Tensor] = {}
        for value in self.graph.inputs + self.graph.buffers + self.graph.parameters:
            tensor = self.graph.constants[value].detach() if value in self.graph.constants else tensors[value.name]
            held[value, self.stored.get(value.name, WHOLE)] = tensor.to(device)
        self._token = torch.zeros((), device=device, requires_grad=True)
        self._updates: dict[str, torch.Tensor] = {}
        if self._random:
            # Rank 0 speaks for all, as a script may have drawn numbers on some workers only.
            self._seed = int(self.gang.gather([int(torch.randint(1 << 48, ()))])[0][0])
        with forked_rng(device, enabled=self._random):
            for at, step in enumerate(self.steps):
                if isinstance(step, Move):
                    held[step.value, step.target] = self._move(step, held[step.value, step.source])
                else:
                    operands = [held[each] for each in zip(step.node.operands, step.needs, strict=True)]
                    results = self._compute(at, step, operands)
                    held.update(zip(zip(step.node.results, step.gives, strict=True), results, strict=True))
                for each in self._last_uses[at]:
                    del held[each]
        loss = held.pop((self.graph.loss, PARTIAL)).reshape(())
        self._backward(loss, tensors)
        with torch.no_grad():
            for name, new in self._updates.items():
                tensors[name].copy_(new)
        return loss.detach()

    def _backward(self, loss: torch.Tensor, tensors: Mapping[str, torch.Tensor]) -> None:
        (loss + self._token).backward()
        gradients = {}
        for value in self._trained:
            parameter = tensors[value.name]
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            parameter.grad = gradients[value] = gradient
        if self.gang.size > 1:
            in_buckets([gradients[value] for value in self._summed], dist.all_reduce)

    def _exchange(self, forward: Callable[..., Any], backward: Callable[..., Any], *tensors: torch.Tensor) -> Any:
        self._token, result = _Exchange.apply(self._token, forward, backward, *tensors)  # type: ignore[no-untyped-call]
        return result

    def _move(self, step: Move, x: torch.Tensor) -> torch.Tensor:
        source, target, shape = step.source, step.target, step.value.shape
        if source == WHOLE:
            return own_slice(x, target, self.gang.rank) if target.kind == "G" else self._once(x)
        if not step.value.grad:
            return convert(x.detach(), shape, source, target, step.grouped)
        return self._exchange(  # type: ignore[no-any-return]
            lambda x: convert(x, shape, source, target, step.grouped),
            lambda gradient: [convert(gradient, shape, _gradient_of(target), _gradient_of(source), step.grouped)],
            x,
        )

    def _once(self, x: torch.Tensor) -> torch.Tensor:
        return x if self.gang.rank == 0 else torch.zeros_like(x)

    def _compute(self, at: int, step: Compute, operands: list[torch.Tensor]) -> list[torch.Tensor]:
        node, rank, device = step.node, self.gang.rank, self.gang.device
        if node.name == "update":
            self._updates[node.kwargs["buffer"]] = operands[0].detach().clone()
            return []
        if node.random:
            seed_all(mix(self._seed, at, rank if step.pieces else -1), device)
        if step.factors:
            return [self._with_factors(step, operands, *step.factors)]
        results = compute(step, operands, rank, device, self.mixed)
        if node.random and not step.pieces and not self.draws_alike:
            moves = [Move(value, PARTIAL, WHOLE) for value in node.results]
            results = [self._move(move, self._once(result)) for move, result in zip(moves, results, strict=True)]
        if node.name.endswith(".apply"):
            results = [self._whole_gradient(r) if v.grad else r for r, v in zip(results, node.results, strict=True)]
        return results

    def _whole_gradient(self, x: torch.Tensor) -> Any:
        """A backward pass that was written by hand need not be linear, and so cannot be given partial sums."""
        return self._exchange(torch.clone, lambda grad: [self._once(convert(grad, (), PARTIAL, WHOLE))], x)

    def _with_factors(self, step: Compute, operands: list[torch.Tensor], *grouped: bool) -> Any:
        node, (x, weight, *bias) = step.node, operands
        (y,) = compute(step, [x, weight.detach(), *bias], self.gang.rank, self.gang.device, self.mixed)
        own_rows, dtype = x.detach(), weight.dtype

        def backward(gradient: torch.Tensor) -> list[torch.Tensor]:
            rows = convert(own_rows, node.operands[0].shape, step.needs[0], WHOLE, grouped[0]).flatten(0, -2)
            columns = convert(gradient, node.results[0].shape, step.gives[0], WHOLE, grouped[1]).flatten(0, -2)
            left, right = (rows, columns) if node.kwargs["transposed"] else (columns, rows)
            return [gradient, left.t().to(dtype) @ right.to(dtype)]

        return self._exchange(lambda y, _: y.clone(), backward, y, weight)
