"""Every rule alone, on simulated workers, against the whole operator."""

import random

import pytest
import reference
import torch
from snippets import SNIPPETS, case

from motley._engines.shard import letters
from motley._engines.shard.interpreter import Interpreter, compute
from motley._engines.shard.program import rule
from motley._engines.shard.trace import trace
from motley._gang import Gang

CPU, WORKERS = torch.device("cpu"), 3


def scattered(whole, form):
    """Return each worker's part. Partial sums are random."""
    if form.kind != "R":
        return [reference.own_part(whole, form, rank) for rank in range(WORKERS)]
    parts = [(torch.randint(-8, 8, whole.shape) / 4).to(whole.dtype) for _ in range(WORKERS - 1)]
    return [whole - sum(parts), *parts]


def assembled(parts, form):
    if form.kind == "I":
        for part in parts[1:]:
            torch.testing.assert_close(part, parts[0], rtol=1e-4, atol=1e-4)
    return {"G": lambda: torch.cat(parts, form.dim), "R": lambda: sum(parts), "I": lambda: parts[0]}[form.kind]()


def adjoint(form):
    return form._replace(kind={"I": "R", "R": "I", "G": "G"}[form.kind])


def run(step, rank, operands, cotangents):
    """Return a worker's results, and the gradients of its operands."""
    node = step.node
    operands = [x.detach().requires_grad_(value.grad) for x, value in zip(operands, node.operands, strict=True)]
    results = compute(step, operands, rank, CPU)
    for result, cotangent in zip(results, cotangents, strict=True):
        if result.requires_grad:
            result.backward(cotangent, retain_graph=True)
    return results + [torch.zeros_like(x) if x.grad is None else x.grad for x in operands]


def check_rules(node, operands, results, rng):
    cotangents = [torch.randint(2, result.shape).to(result.dtype) * 1 for result in results]
    whole = run(rule(node), 0, operands, cotangents)
    for step in reference.rules_of(node, WORKERS, rng)[1:]:
        given = [scattered(x, form) for x, form in zip(operands, step.needs, strict=True)]
        back = [scattered(g, adjoint(form)) for g, form in zip(cotangents, step.gives, strict=True)]
        found = [run(step, rank, [x[rank] for x in given], [g[rank] for g in back]) for rank in range(WORKERS)]
        for at, form in enumerate(step.gives + [adjoint(form) for form in step.needs]):
            parts, where = [each[at] for each in found], f"{node.name} {node.signature.words} {step.needs}: "
            torch.testing.assert_close(
                assembled(parts, form).to(whole[at].dtype), whole[at], rtol=1e-4, atol=1e-4, msg=where.__add__
            )


@pytest.fixture(scope="module")
def graphs():
    return {name: trace(*case(name)) for name in [*SNIPPETS, "recurrent", "odd"]}


@pytest.mark.parametrize("name", [*SNIPPETS, "recurrent", "odd"])
def test_the_graph_and_each_of_its_rules_give_what_pytorch_gives(graphs, name):
    (model, loss_of, batch), graph, rng = case(name), graphs[name], random.Random(0)
    tensors = reference.own_tensors(model, batch, {}, 0)
    known = {value: tensors.get(value.name) for value in graph.inputs + graph.buffers + graph.parameters}
    known, checked = known | graph.constants, set()
    for node in (node for node in graph.nodes if node.results):
        operands = [known[value].detach() for value in node.operands]
        results = compute(rule(node), operands, 0, CPU)
        known.update(zip(node.results, results, strict=True))
        assert [tuple(result.shape) for result in results] == [value.shape for value in node.results]
        key = node.name, str(node.signature), str([value.shape for value in node.operands])
        if node.name not in ("mul", "add", "sum", "cos") or key not in checked:
            check_rules(node, operands, results, rng)
        checked.add(key)

    steps, stored = reference.random_program(graph, 1, rng)
    loss = Interpreter(graph, steps, stored, Gang(0, 1, CPU), mixed=False, draws_alike=True).run(tensors)
    wanted, stepped = reference.one_step(model, loss_of, batch)
    assert float(loss) == pytest.approx(wanted, rel=1e-5)
    reference.assert_like(tensors, stepped, stored, 0)


def test_every_operator_that_has_letters_is_checked(graphs):
    checked = {node.name for graph in graphs.values() for node in graph.nodes if node.signature}
    # What these draw is not compared here; the workers' tests cover dropout.
    assert set(letters._DESCRIBE) - checked == {"rand", "randn", "randint", "rand_like", "randn_like"}


def test_no_rule_takes_partial_sums_through_a_curve_or_splits_what_is_normalised(graphs):
    nodes = [node for graph in graphs.values() for node in graph.nodes if node.signature]
    straight = "add sub mul div neg sum detach expand reshape permute transpose swapaxes t numpy_T mT movedim"
    straight += " slice narrow select split split_with_sizes chunk unbind cat concat stack"
    assert {node.name for node in nodes if node.signature.linear} == set(straight.split())
    words = {node.name: node.signature.words[0] for name in ("norms", "scans") for node in graphs[name].nodes}
    assert [words[name] for name in ("layer_norm", "rms_norm", "softmax", "log_softmax")] == [
        "ab.",
        "a..",
        "a.c",
        "ab.",
    ]
