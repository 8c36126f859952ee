"""Reads a program, and checks it against the script's own graph.

A program names no code. It only says, for each operator of the graph, which rule to use, and every
rule's needs are checked here, so a file that is wrong is refused and never run.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from motley._engines.shard.graph import Graph, Node, Value
from motley._plan import PlanError

PROGRAM_VERSION = 1


class Form(NamedTuple):
    """I: each worker has the tensor. R: the workers' add up to it. G: each has these pieces of one dimension."""

    kind: str
    dim: int = 0
    pieces: tuple[int, ...] = ()

    def lengths(self, shape: tuple[int, ...]) -> list[int]:
        return [count * (shape[self.dim] // sum(self.pieces)) for count in self.pieces]

    def own(self, shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
        """Return the shape of a worker's part."""
        if self.kind != "G":
            return shape
        return (*shape[: self.dim], self.lengths(shape)[rank], *shape[self.dim + 1 :])

    def check(self, shape: tuple[int, ...]) -> "Form":
        if self.kind == "G" and not (0 <= self.dim < len(shape) and shape[self.dim] % sum(self.pieces) == 0):
            raise ValueError(f"{sum(self.pieces)} pieces do not divide dimension {self.dim} of {list(shape)}")
        return self


WHOLE, PARTIAL = Form("I"), Form("R")


@dataclass
class Compute:
    node: Node
    needs: list[Form]
    gives: list[Form]
    pieces: tuple[int, ...] = ()
    # For sufficient factors: whether the rows, and the gradient of the result, are gathered by broadcasts.
    factors: tuple[bool, bool] | None = None


@dataclass
class Move:
    value: Value
    source: Form
    target: Form
    grouped: bool = False


def rule(node: Node, letter: str = "", pieces: tuple[int, ...] = (), partial: list[int] | None = None) -> Compute:
    """Return the rule that splits a letter, or takes these operands as partial sums, or else replicates."""
    count, values = len(node.operands), node.operands + node.results
    forms = [WHOLE] * len(values)
    if letter:
        words = node.signature.words if node.signature else []
        if not letter.isalpha() or max((word.count(letter) for word in words), default=0) != 1 or len(letter) > 1:
            raise ValueError(f"{node.name} cannot be split on {letter!r}")
        for at, (word, value) in enumerate(zip(words, values, strict=True)):
            lacking = WHOLE if at < count else PARTIAL
            forms[at] = Form("G", word.index(letter), pieces).check(value.shape) if letter in word else lacking
    elif partial:
        if not node.signature or partial not in node.signature.linear:
            raise ValueError(f"{node.name} cannot take partial sums")
        forms = [PARTIAL if at in partial or at >= count else WHOLE for at in range(len(values))]
    return Compute(node, forms[:count], forms[count:], pieces)


class Program:
    def __init__(self, path: str) -> None:
        self.path = path
        try:
            fields = json.loads(Path(path).read_bytes())
        except (OSError, ValueError, RecursionError) as cause:
            raise PlanError(f"cannot read the program {path}: {cause}; write it with motley shard --out") from cause
        if not isinstance(fields, dict) or fields.get("format") != "motley-program":
            raise PlanError(f"{path} is not a program; write one with motley shard GRAPH --out")
        if fields.get("version") != PROGRAM_VERSION:
            raise self.refusal(f"has version {fields.get('version')}, and this motley package runs {PROGRAM_VERSION}")
        try:
            self.fingerprint, self.batch, self.devices = fields["fingerprint"], fields["batch"], fields["devices"]
            self._splits, self._steps = [tuple(pieces) for pieces in fields["splits"]], list(fields["steps"])
            for pieces in self._splits:
                if len(pieces) != self.devices or not any(pieces) or any(type(n) is not int or n < 0 for n in pieces):
                    raise ValueError(f"{list(pieces)} is no split over {self.devices} devices")
            self.shapes = {each["name"]: tuple(each["shape"]) for each in fields["parameters"]}
            self.stored = {each["name"]: self._form(each["form"], each["shape"]) for each in fields["parameters"]}
            if PARTIAL in self.stored.values():
                raise ValueError("a parameter is stored as partial sums")
        except (LookupError, TypeError, ValueError, AttributeError) as cause:
            raise self.refusal(f"is damaged ({cause!r})") from cause

    def refusal(self, cause: str) -> PlanError:
        return PlanError(f"the program {self.path} {cause}; export the graph again, and make a new program from it")

    def _form(self, text: str, shape: tuple[int, ...]) -> Form:
        if text in ("I", "R"):
            return Form(text)
        dim, split = text.removeprefix("G").split(":")
        return Form("G", int(dim), self._splits[int(split)]).check(shape)

    def link(self, graph: Graph) -> list[Compute | Move]:
        """Return the steps, once it is certain that they compute the graph's loss and gradients."""
        if graph.fingerprint() != self.fingerprint:
            inputs = ", ".join(f"{value.name} {list(value.shape)}" for value in graph.inputs)
            raise self.refusal(f"was made for another model, loss or shape of batch than this script's ({inputs})")
        values = graph.inputs + graph.buffers + graph.parameters + [r for node in graph.nodes for r in node.results]
        named = {value.name: value for value in values}
        try:
            steps = [self._step(fields, graph, named) for fields in self._steps]
            _check(steps, graph, {(value, self.stored[value.name]) for value in graph.parameters})
        except (LookupError, TypeError, ValueError, AttributeError) as cause:
            raise self.refusal(f"is damaged ({cause!r})") from cause
        return steps

    def _step(self, fields: dict[str, Any], graph: Graph, named: dict[str, Value]) -> Compute | Move:
        if "tensor" in fields:
            value = named[fields["tensor"]]
            source, target = self._form(fields["from"], value.shape), self._form(fields["to"], value.shape)
            if source == target or (source.kind, target.kind) == ("G", "R"):
                raise ValueError(f"no collective turns {fields['from']} into {fields['to']}")
            return Move(value, source, target, bool(fields.get("grouped")))
        pieces = self._splits[fields["split"]] if "letter" in fields else ()
        step = rule(graph.nodes[fields["op"]], fields.get("letter", ""), pieces, fields.get("partial"))
        if "factors" in fields:
            rows, gradient = map(bool, fields["factors"])
            step.factors = rows, gradient
        return step


def _check(steps: list[Compute | Move], graph: Graph, stored: set[tuple[Value, Form]]) -> None:
    held = stored | {(value, WHOLE) for value in graph.inputs + graph.buffers}
    done: set[Node] = set()
    for step in steps:
        if isinstance(step, Move):
            needs, gives = {(step.value, step.source)}, {(step.value, step.target)}
        else:
            node = step.node
            needs = set(zip(node.operands, step.needs, strict=True))
            gives = set(zip(node.results, step.gives, strict=True))
            if node.random and node in done:
                raise ValueError(f"{node.name} is random, and runs twice")
            if step.factors and not _has_factors(step, graph, stored):
                raise ValueError(f"{node.name} has no sufficient factors")
            done.add(node)
        if missing := needs - held:
            value, form = missing.pop()
            raise ValueError(f"{value.name} is needed as {form.kind} before it is made")
        held |= gives
    if (graph.loss, PARTIAL) not in held or len(done) < len(graph.nodes):
        raise ValueError("it stops short of the end")


def _has_factors(step: Compute, graph: Graph, stored: set[tuple[Value, Form]]) -> bool:
    if "transposed" not in step.node.kwargs or (step.needs[0].kind, step.gives[0].kind) != ("G", "G"):
        return False
    weight = step.node.operands[1]
    return weight.grad and (weight, WHOLE) in stored and sum(n.operands.count(weight) for n in graph.nodes) == 1
