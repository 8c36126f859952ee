"""Gives a Trainer's evaluations and predictions the batches of one process, and so the same results.

Left to itself, it fills up the last batches with samples from the first, which shifts the loss, and with it early
stopping and the choice of the best model.
"""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only
from transformers.trainer_pt_utils import find_batch_size

from motley._huggingface.epochs import for_one_process
from motley._huggingface.settings import changed


def share_evaluations(trainer: Any) -> None:
    for name in ("evaluate", "predict"):
        vars(trainer)[name] = partial(_as_in_one_process, trainer, getattr(trainer, name))


def _as_in_one_process(trainer: Any, evaluate: Callable[..., Any], *args: Any, **options: Any) -> Any:
    with (
        changed(trainer.accelerator, prepare_data_loader=partial(for_one_process, trainer.accelerator)),
        changed(trainer.args, average_tokens_across_devices=False),
        changed(trainer, evaluation_loop=partial(_loop, trainer, type(trainer).evaluation_loop)),
    ):
        return evaluate(*args, **options)


def _loop(trainer: Any, loop: Callable[..., Any], loader: Any, *args: Any, **options: Any) -> Any:
    dealt = _Dealt(loader, trainer.prediction_step, trainer.args)
    with changed(trainer, prediction_step=dealt.predict, gather_function=dealt.trim):
        return loop(trainer, dealt, *args, **options)


class _Dealt:
    """Every worker goes through every batch. Each computes one of the next few, and they trade results."""

    def __init__(self, loader: Any, predict: Callable[..., Any], args: Any) -> None:
        self._loader, self._predict, self._device = loader, predict, args.device
        self._full_size = self._size = args.eval_batch_size
        self._hand: list[Any] = []
        self._results: deque[Any] = deque()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        batches = iter(self._loader)
        while hand := list(islice(batches, dist.get_world_size())):
            self._hand = hand
            yield from hand

    def trim(self, value: Any, **_: Any) -> Any:
        """The Trainer repeats a batch's loss for as many samples as a full one has."""
        is_loss = isinstance(value, torch.Tensor) and value.shape == (self._full_size,)
        return value[: self._size] if is_loss else value

    def predict(self, model: Any, inputs: Any, *args: Any, **options: Any) -> Any:
        self._size = find_batch_size(inputs)
        if not self._results:
            # A worker with no batch repeats one, since a subclass may hold a collective here.
            own = self._predict(model, self._hand[dist.get_rank() % len(self._hand)], *args, **options)
            results: list[Any] = [None] * dist.get_world_size()
            dist.all_gather_object(results, tree_map_only(torch.Tensor, torch.Tensor.cpu, own))
            self._results += results[: len(self._hand)]
        return tree_map_only(torch.Tensor, lambda one: one.to(self._device), self._results.popleft())
