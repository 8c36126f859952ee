"""Finds out whether an optimiser gives the same result on parts of a model as on the whole."""

import inspect
import warnings
from typing import NamedTuple

import torch
from torch import optim

_ELEMENT_WISE = (
    *(optim.SGD, optim.ASGD, optim.Adam, optim.AdamW, optim.Adamax, optim.NAdam, optim.RAdam),
    *(optim.Adadelta, optim.Adagrad, optim.RMSprop, optim.Rprop),
)
_STEPS, _SIDE = 8, 8


class Habits(NamedTuple):
    element_wise: bool
    tensor_wise: bool
    runs_on_host: bool


def habits_of(optimizer: optim.Optimizer) -> Habits:
    """An optimiser that is not known is tried on a few small matrices, and one that fails at that is left whole."""
    if type(optimizer) in _ELEMENT_WISE:
        return Habits(True, True, not any(group.get("capturable") for group in optimizer.param_groups))
    # The starting weights, and then each step's gradients, of two matrices.
    values = torch.randn(1 + _STEPS, 2, _SIDE, _SIDE, generator=torch.Generator().manual_seed(0), device="cpu")
    values[:, 1] *= 3
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.simplefilter("ignore")
            whole = _train(optimizer, values)
            first, corner = _train(optimizer, values[:, :1]), _train(optimizer, values[:, :1, :3, :5])
    except Exception:
        return Habits(False, False, False)
    tensor_wise = torch.allclose(first, whole[:, :1], rtol=1e-5, atol=1e-6)
    element_wise = torch.allclose(corner, whole[:, :1, :3, :5], rtol=1e-5, atol=1e-6)
    return Habits(tensor_wise and element_wise, tensor_wise, True)


def _train(like: optim.Optimizer, values: torch.Tensor) -> torch.Tensor:
    """Return the final weights under each group's settings."""
    accepted = inspect.signature(type(like)).parameters
    takes_any = any(one.kind is one.VAR_KEYWORD for one in accepted.values())
    defaults = {name: value for name, value in like.defaults.items() if takes_any or name in accepted}
    results = []
    for group in like.param_groups:
        weights = [torch.nn.Parameter(start.clone()) for start in values[0]]
        # A schedule may have set the rate to 0, at which all optimisers agree.
        settings = {name: value for name, value in group.items() if name != "param_names"}
        optimizer = type(like)([settings | {"params": weights, "lr": 0.5}], **defaults)
        for name in ("_accelerator_graph_capture_health_check", "_cuda_graph_capture_health_check"):
            setattr(optimizer, name, lambda: None)  # it would open a GPU
        for gradients in values[1:]:
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.grad = gradient.clone()
            optimizer.step()
        results.append(torch.stack([weight.detach() for weight in weights]))
    return torch.stack(results)
