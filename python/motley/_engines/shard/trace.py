"""Runs torch.export on stand-ins for a model's tensors, so that the graph is the same wherever the model lies."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from typing import Any

import torch
from torch import nn
from torch._subclasses import FakeTensorMode

from motley._engines.shard.convert import convert
from motley._engines.shard.graph import ExportError, Graph
from motley._engines.shard.inputs import Unusable, is_setting, leaves_of, map_batch
from motley._engines.shard.opaque import keeping_custom_gradients
from motley._patch import restoring


class _Step(nn.Module):
    def __init__(self, model: nn.Module, loss_of: Callable[[list[torch.Tensor]], Any]) -> None:
        super().__init__()
        self.model, self._loss_of = model, loss_of

    def forward(self, tensors: list[torch.Tensor]) -> torch.Tensor:
        loss = self._loss_of(tensors)
        if isinstance(loss, tuple) and len(loss) == 2:  # with its weight, which a whole batch does not need
            loss = loss[0]
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise ExportError("loss_of must return one number as a tensor: the mean loss over its batch")
        return loss


def trace(
    model: nn.Module, loss_of: Callable[[Any, Any], Any], batch: Any, shapes: Mapping[str, tuple[int, ...]] = {}
) -> Graph:
    """`shapes` has the whole shapes of parameters that are now shards."""
    names = sorted(path for path, leaf in leaves_of(batch).items() if isinstance(leaf, torch.Tensor))
    if not names:
        raise ExportError("the batch has no tensors; give one collated batch: a tensor, or a dict or list of them")

    def run(tensors: list[torch.Tensor]) -> Any:
        given = dict(zip(names, tensors, strict=True))
        filled = map_batch(batch, lambda path, leaf: given.get(path, leaf if is_setting(leaf) else Unusable(path)))
        return loss_of(model, filled)

    mode = FakeTensorMode(allow_non_fake_inputs=True)
    with mode:
        leaves = leaves_of(batch)
        inputs = [torch.empty(leaves[name].shape, dtype=leaves[name].dtype, device="cpu") for name in names]
    with (
        _standing_in(model, mode, shapes),
        keeping_custom_gradients() as functions,
        _explaining_failure(),
        torch.device("cpu"),
        torch.enable_grad(),
    ):
        exported = torch.export.export(_Step(model, run), (inputs,), strict=False)
    return convert(exported, model, names, functions)


@contextmanager
def _standing_in(model: nn.Module, mode: FakeTensorMode, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[None]:
    stand_ins: dict[int, torch.Tensor] = {}
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if nn.parameter.is_lazy(tensor):
            raise ExportError(f"{name} has no shape yet; run the model once before exporting it")
        with mode:
            fake = torch.empty(shapes.get(name, tensor.shape), dtype=tensor.dtype, device="cpu")
            stand_ins[id(tensor)] = nn.Parameter(fake, tensor.requires_grad) if type(tensor) is nn.Parameter else fake

    def stand_in(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in stand_ins:
            stand_ins[id(value)] = torch.zeros_like(value, device="cpu") if value.is_meta else value.cpu()
        return stand_ins[id(value)]

    with restoring(model.modules()):
        for attributes in map(vars, model.modules()):
            attributes.update({name: stand_in(value) for name, value in attributes.items()})
            for table in ("_parameters", "_buffers"):
                attributes[table] = {name: stand_in(value) for name, value in attributes[table].items()}
        yield


@contextmanager
def _explaining_failure() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)  # pages on what the exception says as well
    try:
        with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    except ExportError:
        raise
    except Exception as cause:
        said = f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}"
        if "data-dependent" in said or "DataDependent" in said:
            raise ExportError(
                "the model or loss_of has a dynamic shape or a branch that depends on a tensor's values, and a program "
                "needs one fixed graph; use torch.where or a mask there (the cause above shows the line)"
            ) from cause
        raise ExportError(f"torch.export cannot trace loss_of(model, batch): {said}") from cause
    finally:
        logging.disable(disabled)
