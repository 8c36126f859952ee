"""The training loop's one helper."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from motley._checkpoint import Checkpoints, Stateful, write_durably
from motley._data import Order, ignore_stop_signal, mix, split_for, to_device
from motley._engine import Script
from motley._launch import join_gang, next_checkpoint_folder, path_from
from motley._parallel import spread
from motley._plan import read_plan
from motley._reports import Reporter
from motley._stop import StopListener

# EX_TEMPFAIL: the job is not finished, and can be run again.
STOPPED_STATUS = 75


class Trainer:
    """Computes each step's gradients, on however many workers there are.

        trainer = motley.Trainer(model, optimizer, dataset, loss_of, batch=32, steps=1000)
        for step, loss in trainer:
            optimizer.step()

    The script runs as it is under Motley, torchrun or plain python. Asked to stop, the loop saves a
    checkpoint between two steps and exits the process. The next run continues from there.

    Args:
        model: Moved to this worker's device and, under FSDP, sharded, in place.
        optimizer: An optimiser over the model's parameters.
        dataset: Has a length, and gives the same sample for the same index on every worker.
        loss_of: Takes the model and a batch, and returns the mean loss over that batch's samples.
        batch: Samples in a step, over all workers. A job spec's `batch` overrides it.
        steps: Steps in all. A job spec's `steps` overrides it.
        micro_batch: The most samples that a worker may compute at once.
        extras: Other objects to checkpoint, by name, such as a learning-rate schedule.
        max_grad_norm: Clips the gradients by their norm over the whole model, before the loop's body runs.
        precision: "fp32", "bf16" or "fp16". A job spec's `precision` overrides it.
        blocks: The model's repeated layers, in order, if Motley cannot find them.
        tensor_plan: How to split the model for tensor parallelism, if Motley does not know.
        seed: Fixes the order of samples, and seeds dropout.
        shuffle: Whether each epoch has its own random order.
        collate_fn: As for DataLoader.
        num_workers: As for DataLoader.
        find_unused_parameters: As for DistributedDataParallel.
        checkpoints: The folder to use when not run by Motley. Without one, nothing is saved.
        save_every_s: Seconds between periodic checkpoints.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        dataset: Any,
        loss_of: Callable[[Any, Any], torch.Tensor],
        *,
        batch: int,
        steps: int,
        micro_batch: int | None = None,
        extras: Mapping[str, Stateful] | None = None,
        max_grad_norm: float | None = None,
        precision: str = "fp32",
        blocks: Sequence[nn.Module] | None = None,
        tensor_plan: Any = None,
        seed: int = 0,
        shuffle: bool = True,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        find_unused_parameters: bool = False,
        checkpoints: str | os.PathLike[str] | None = None,
        save_every_s: float = 600,
    ) -> None:
        _check_arguments(dataset, batch=batch, steps=steps, micro_batch=1 if micro_batch is None else micro_batch)
        plan = read_plan()
        self._gang = join_gang(plan)
        self._reporter = Reporter(path_from("MOTLEY_REPORTS"), self._gang.rank)
        self._model, self._dataset = model, dataset
        self._collate_fn, self._num_workers, self._save_every_s = collate_fn, num_workers, save_every_s
        self._order = Order(len(dataset), plan.batch or batch, seed, shuffle)
        precision = plan.precision or precision
        script = Script(model, optimizer, loss_of, blocks, tensor_plan, precision, find_unused_parameters)
        self._engine = engine = spread(script, plan, self._gang)
        self._split, self._max_grad_norm = split_for(plan, engine.replicas, micro_batch), max_grad_norm
        self._passes = self._split.passes(self._order.batch, engine.replica)
        self._trainable, self._schedule_is_saved = _trainable(model), bool(extras) and _has_schedule(optimizer)

        self._checkpoints = None
        if folder := next_checkpoint_folder() or checkpoints:
            self._checkpoints = Checkpoints(Path(folder), self._gang, engine, optimizer, extras or {}, self._order)
        self._step, self._finished_early = self._checkpoints.restore() if self._checkpoints else (0, False)
        self._steps = self._step if self._finished_early else plan.steps or steps
        self._saved_at = time.monotonic()
        self._stop = StopListener(path_from("MOTLEY_MAILBOX") if self._checkpoints and self.rank == 0 else None)

    @property
    def rank(self) -> int:
        """This worker's number, from 0."""
        return self._gang.rank

    @property
    def world_size(self) -> int:
        """The number of workers, until the next resume."""
        return self._gang.size

    @property
    def device(self) -> torch.device:
        """Where this worker computes. Batches are moved there before `loss_of` sees them."""
        return self._gang.device

    def __iter__(self) -> Iterator[tuple[int, float]]:
        """Yield each step's number, from 1, and its loss over the global batch, with its gradients in place."""
        # Replicas must not share dropout masks, nor a resumed run repeat those of the first steps.
        torch.manual_seed(mix(self._order.seed, self._step, self._engine.replica))
        # With nowhere to save, signals keep their usual meaning.
        with self._stop.listening() if self._checkpoints else nullcontext():
            self._reporter.send("ready", step=self._step, steps=self._steps)
            batches = iter(self._loader())
            try:
                yield from self._train(batches)
            finally:
                # Ends the loader's processes now. They ignore the signal that would end them at exit.
                getattr(batches, "_shutdown_workers", lambda: None)()
                self._reporter.send("left", step=self._step)

    def finish(self) -> None:
        """Make this step the last, as for early stopping. Unlike `break`, it saves. Every worker must call it."""
        self._steps, self._finished_early = self._step, True

    def evaluate(self, dataset: Any) -> float:
        """Return the mean loss over every sample of a dataset, in eval mode. Every worker must call it."""
        _check_arguments(dataset)
        modes = [(module, module.training) for module in self._model.modules()]
        collate, total = self._collate_fn or torch.utils.data.default_collate, 0.0
        self._model.eval()
        try:
            for first in range(0, len(dataset), self._order.batch):
                indices = range(len(dataset))[first : first + self._order.batch]
                passes = [indices[at.start : at.stop] for at in self._split.passes(len(indices), self._engine.replica)]
                batches = (to_device(collate([dataset[i] for i in own or indices[:1]]), self.device) for own in passes)
                total += len(indices) * self._engine.evaluate(batches, [len(own) / len(indices) for own in passes])
        finally:
            for module, training in modes:
                module.training = training
        return self._gang.sum([total])[0] / len(dataset)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the whole model as an ordinary state dict. Every worker must call this; rank 0 writes."""
        weights = self._engine.whole_model()
        if self.rank == 0:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            write_durably(Path(path), lambda file: torch.save(weights, file))

    def _train(self, batches: Iterator[Any]) -> Iterator[tuple[int, float]]:
        while self._step < self._steps:
            started = time.monotonic()
            self._check_resumable()
            own_loss = self._compute_gradients(batches)
            if self._max_grad_norm is not None:
                self._engine.clip_gradients(self._max_grad_norm)
            save_due = started - self._saved_at >= self._save_every_s
            # Signals and clocks differ between workers. Sent with the loss, agreement costs no extra collective.
            loss, stop, save = self._gang.sum([own_loss, self._stop.requested(), save_due])
            self._step += 1
            yield self._step, loss
            finished = self._step == self._steps
            self._reporter.step(self._step, loss, time.monotonic() - started, last=bool(stop) or finished)
            if stop or save or finished:
                self._save()
            if stop and not finished:
                self._reporter.send("stopped", step=self._step)
                raise SystemExit(STOPPED_STATUS)

    def _compute_gradients(self, batches: Iterator[Any]) -> float:
        """Return this worker's part of the global batch's mean loss."""
        weights = [len(positions) / self._order.batch for positions in self._passes]
        return self._engine.compute_gradients((to_device(next(batches), self.device) for _ in weights), weights)

    def _loader(self) -> DataLoader[Any]:
        def own_samples() -> Iterator[list[int]]:
            for indices in self._order.batches(self._step, self._steps):
                for positions in self._passes:
                    # An empty pass computes one sample at no weight, to take part in the collectives.
                    yield indices[positions.start : positions.stop] or indices[:1]

        return DataLoader(
            self._dataset,
            batch_sampler=own_samples(),
            collate_fn=self._collate_fn,
            num_workers=self._num_workers,
            worker_init_fn=ignore_stop_signal,
            pin_memory=self.device.type == "cuda",
        )

    def _save(self) -> None:
        if self._checkpoints:
            self._checkpoints.save(self._step, self._finished_early)
            self._reporter.send("saved", step=self._step)
        self._saved_at = time.monotonic()

    def _check_resumable(self) -> None:
        """Refuse two habits that would silently train another model after a resume or a resize."""
        if _trainable(self._model) != self._trainable:
            raise RuntimeError(
                "requires_grad has changed since the Trainer was made, which a resumed or resized job would not "
                "follow; use a learning rate of 0 to hold parameters still, or a new Trainer for each stage"
            )
        if self._checkpoints and _has_schedule(self._checkpoints.optimizer) and not self._schedule_is_saved:
            raise RuntimeError(
                "the learning-rate schedule would restart at each resume; make it before the Trainer, with "
                "motley.total_steps() for its length, and pass extras={'schedule': schedule}"
            )


def _trainable(model: nn.Module) -> list[bool]:
    return [parameter.requires_grad for parameter in model.parameters()]


def _has_schedule(optimizer: torch.optim.Optimizer) -> bool:
    return "initial_lr" in optimizer.param_groups[0]


def _check_arguments(dataset: Any, **counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}")
    if isinstance(dataset, DataLoader):
        raise TypeError("pass the dataset itself, not a DataLoader: Trainer has to choose each worker's samples")
    if not hasattr(dataset, "__len__") or isinstance(dataset, torch.utils.data.IterableDataset):
        raise TypeError("the dataset needs a length and samples by index, so that its order survives a resize")
    if len(dataset) == 0:
        raise ValueError("the dataset is empty")
