"""Programs that no search chose, and plain PyTorch to check programs against."""

import copy
import math

import torch

from motley._engines.shard.collectives import own_slice
from motley._engines.shard.inputs import leaves_of
from motley._engines.shard.program import PARTIAL, WHOLE, Form, Move, _has_factors, rule


def deal(pieces, workers, rng):
    """Some workers may get nothing."""
    owners = rng.choices(range(workers), [rng.random() ** 2 for _ in range(workers)], k=pieces)
    return tuple(owners.count(rank) for rank in range(workers))


def rules_of(node, workers, rng):
    rules, values = [rule(node)], node.operands + node.results
    words = node.signature.words if node.signature else []
    for letter in sorted(set("".join(words)) - {"."}):
        lengths = [value.shape[word.index(letter)] for word, value in zip(words, values, strict=True) if letter in word]
        if math.gcd(*lengths) > 1 and all(word.count(letter) < 2 for word in words):
            rules.append(rule(node, letter, deal(math.gcd(*lengths), workers, rng)))
    return rules + [rule(node, partial=operands) for operands in (node.signature.linear if node.signature else [])]


def random_program(graph, workers, rng):
    """Return the steps and the stored forms of a program that takes any rule for each operator."""
    forms, steps = dict.fromkeys(graph.inputs + graph.buffers, WHOLE), []
    for value in graph.parameters:
        splits = [Form("G", dim, deal(length, workers, rng)) for dim, length in enumerate(value.shape)]
        forms[value] = rng.choice([WHOLE, WHOLE, *splits])
    stored = {(value, forms[value]) for value in graph.parameters}
    held = set(forms.items())

    def obtain(value, form):
        if (value, form) not in held:
            source = forms[value]
            if (source.kind, form) == ("G", PARTIAL):
                obtain(value, source := WHOLE)
            steps.append(Move(value, source, form, rng.random() < 0.5))
            held.add((value, form))

    for node in graph.nodes:
        step = rng.choice(rules_of(node, workers, rng))
        if _has_factors(step, graph, stored):
            step.factors = rng.random() < 0.5, rng.random() < 0.5
        for value, form in zip(node.operands, step.needs, strict=True):
            obtain(value, form)
        steps.append(step)
        forms.update(zip(node.results, step.gives, strict=True))
        held.update(zip(node.results, step.gives, strict=True))
    obtain(graph.loss, PARTIAL)
    return steps, {value.name: form for value, form in stored}


def own_part(whole, form, rank):
    return own_slice(whole, form, rank) if form.kind == "G" else whole


def own_tensors(model, batch, stored, rank):
    tensors = {name: buffer.clone() for name, buffer in model.named_buffers()} | leaves_of(batch)
    for name, whole in model.named_parameters():
        tensors[name] = own_part(whole.detach(), stored.get(name, WHOLE), rank).clone()
        tensors[name].requires_grad_(whole.requires_grad)
    return tensors


def one_step(model, loss_of, batch):
    """Return the loss, and a copy of the model with its gradients and new buffers."""
    model = copy.deepcopy(model)
    loss = loss_of(model, batch)
    loss.backward()
    return loss.item(), model


def assert_like(tensors, model, stored, rank):
    """Gradients must be within 1e-4 of the model's largest."""
    largest = max(float(each.grad.abs().max()) for each in model.parameters() if each.grad is not None)
    for name, whole in model.named_parameters():
        found = tensors[name].grad
        assert (found is None) == (whole.grad is None), name
        if found is not None:
            wanted = own_part(whole.grad, stored[name], rank)
            torch.testing.assert_close(found.as_subclass(torch.Tensor), wanted, rtol=0, atol=1e-4 * min(1, largest))
    for name, buffer in model.named_buffers():
        torch.testing.assert_close(tensors[name], buffer, rtol=0, atol=1e-4)
