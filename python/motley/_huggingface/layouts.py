"""How a Trainer's model lies on the workers: whole on each, or sharded.

The Trainer's own FSDP would not do. It has other checkpoints than one process, needs an accelerator, makes the
weights 32-bit, and leaves the model sharded for the rest of the script.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_map_only
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME

from motley._checkpoint import reading
from motley._engines.base import DTYPES
from motley._engines.grid import Grid
from motley._engines.guards import RollCall, explaining_shards
from motley._engines.parallel.gradients import Gradients
from motley._engines.parallel.optimizer import LocalStep, make_step_lean, repoint
from motley._engines.parallel.stages import Holders, first_names
from motley._gang import Gang
from motley._huggingface.obstacles import blocks_of, obstacles, optimizer_of
from motley._huggingface.settings import precision_of
from motley._huggingface.shards import INSTEAD, READS_A_SHARD, Shards
from motley._losses.undo import apart_from_ddp
from motley._parts import fill
from motley._patch import patched
from motley._plan import Plan


class Replicated:
    """Every worker has the whole model, and the Trainer wraps it in DDP. Every worker must make the same calls."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def preparing(self) -> AbstractContextManager[None]:
        """Around the Trainer's making of its optimiser and schedule."""
        return nullcontext()

    def begin(self, checkpoint: str | None) -> None:
        """The model has the checkpoint's weights by now."""

    def stepping(self) -> AbstractContextManager[None]:
        """Around a step's passes. Afterwards the gradients are the workers' mean."""
        return nullcontext()

    def checking(self) -> AbstractContextManager[None]:
        """Around passes whose gradients are only looked at."""
        return apart_from_ddp(self._trainer.model)

    def compute(self, loss_of: Callable[[], Any], is_last_pass: bool) -> Any:
        return loss_of()

    def saving(self) -> AbstractContextManager[None]:
        """In here, the Trainer writes a checkpoint with no collective."""
        return nullcontext()

    def end(self) -> None:
        """Training is over."""


class Sharded(Replicated):
    """The model is sharded while the Trainer trains or evaluates. Its checkpoints are those of one process."""

    def __init__(self, trainer: Any, plan: Plan) -> None:
        super().__init__(trainer)
        self._plan, self._is_saving, self._undo = plan, False, ExitStack()
        self._shards: Shards | None = None
        around: dict[str, Callable[..., Any]] = {
            "evaluate": self._evaluate,
            "predict": self._evaluate,
            "save_model": self._save_model,
            "_save_checkpoint": self._save_checkpoint,
        }
        vars(trainer).update({name: partial(own, getattr(trainer, name)) for name, own in around.items()})

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """The Trainer would load all of the optimiser's state on each GPU."""
        with self._only_autocast(), patched(self._trainer, _load_optimizer_and_scheduler=lambda _: None):
            yield

    def begin(self, checkpoint: str | None) -> None:
        trainer, optimizer = self._trainer, optimizer_of(self._trainer)
        self._shards = shards = self._shard()
        self._repoint(shards.replacements)
        LocalStep(optimizer, trainer.args.device, offload=False)
        make_step_lean(optimizer, offload=False)
        if checkpoint:
            self._load_optimizer(Path(checkpoint))
        holders: Holders = dict.fromkeys(first_names(trainer.model).values(), (0,))
        self._gradients = Gradients(trainer.model, self._grid, holders, set())
        shards.mark_changed()
        self._undo.enter_context(optimizer.register_step_post_hook(shards.mark_changed))
        clip = partial(_clip, trainer.accelerator.clip_grad_norm_)
        self._undo.enter_context(patched(trainer.accelerator, clip_grad_norm_=clip))

    @contextmanager
    def stepping(self) -> Iterator[None]:
        with self._passes() as shards:
            yield
        self._gradients.reduce(shards.sharding)
        self._gradients.share_buffers()

    @contextmanager
    def checking(self) -> Iterator[None]:
        self._trainer.model.zero_grad()
        with self._passes():
            yield

    def compute(self, loss_of: Callable[[], Any], is_last_pass: bool) -> Any:
        assert self._shards
        loss = self._shards.run(loss_of)
        self._shards.sharding.before_backward(is_last_pass, is_last_pass)
        return loss

    @contextmanager
    def saving(self) -> Iterator[None]:
        trainer = self._trainer
        if self._is_saving:
            yield
            return
        if self._shards:
            self._shards.copy_to_host()
        state = tree_map_only(DTensor, self._whole_for_writer, trainer.optimizer.state_dict())
        with patched(self, _is_saving=True), patched(trainer.optimizer, state_dict=lambda: state):
            yield

    def end(self) -> None:
        """The optimiser's state stays sharded, for the last checkpoint or another call of train()."""
        assert self._shards
        model, device, shards = self._trainer.model, self._trainer.args.device, self._shards
        shards.mark_changed()
        shards.make_whole()
        self._repoint({shard: own for own, shard in shards.replacements.items()})
        self._undo.close()
        self._shards = None
        del shards, self._gradients
        gc.collect()  # FSDP's objects refer to each other, and hold the shards
        if device.type != "cuda" or sum(one.nbytes for one in model.parameters()) < _free_bytes(device) / 2:
            model.to(device)

    @cached_property
    def _grid(self) -> Grid:
        args = self._trainer.args
        return Grid(self._plan, Gang(args.process_index, args.world_size, args.device))

    @cached_property
    def _roll_call(self) -> RollCall:
        return RollCall(self._grid, INSTEAD)

    def _shard(self) -> Shards:
        trainer, dtype = self._trainer, DTYPES[precision_of(self._trainer.args)]
        return Shards(trainer.model, blocks_of(trainer), self._grid, self._roll_call, self._plan.zero, dtype)

    def _only_autocast(self) -> AbstractContextManager[None]:
        """The accelerator neither moves the model nor wraps it in DDP."""
        accelerator = self._trainer.accelerator
        prepare = partial(accelerator.prepare_model, evaluation_mode=True)
        return patched(accelerator, device_placement=False, prepare_model=prepare)

    @contextmanager
    def _passes(self) -> Iterator[Shards]:
        assert self._shards
        self._shards.sharding.begin_step()
        try:
            with explaining_shards(READS_A_SHARD):
                yield self._shards
        finally:
            self._shards.release()

    def _repoint(self, replacements: dict[Any, Any]) -> None:
        scalars = {one: one for one in self._trainer.model.parameters() if not one.ndim}
        repoint(optimizer_of(self._trainer), scalars | replacements, lambda _, value: value, offload=False)

    def _evaluate(self, evaluate: Callable[..., Any], *args: Any, **options: Any) -> Any:
        trainer = self._trainer
        if not self._shards and obstacles(trainer)["fsdp"]:  # train() will refuse the plan
            return evaluate(*args, **options)
        with (
            nullcontext() if self._shards else self._sharded_for_now(),
            self._passes(),
            patched(trainer, prediction_step=partial(self._predict, trainer.prediction_step)),
        ):
            return evaluate(*args, **options)

    def _predict(self, predict: Callable[..., Any], *args: Any, **options: Any) -> Any:
        assert self._shards
        return self._shards.run(partial(predict, *args, **options))

    @contextmanager
    def _sharded_for_now(self) -> Iterator[None]:
        trainer, device = self._trainer, next(self._trainer.model.parameters()).device
        if not trainer.accelerator._models:  # or the evaluation would move it to the GPU
            with self._only_autocast():
                trainer.accelerator.prepare_model(trainer.model)
        self._shards = self._shard()
        try:
            yield
        finally:
            self._shards.make_whole()
            self._shards = None
            gc.collect()
            trainer.model.to(device)

    def _save_model(self, save: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Only the worker that writes would ask for the state dict."""
        if self._shards:
            self._shards.ask_for_weights()
        return save(*args, **options)

    def _save_checkpoint(self, save: Callable[..., Any], *args: Any, **options: Any) -> Any:
        with self.saving():
            return save(*args, **options)

    def _whole_for_writer(self, value: DTensor) -> torch.Tensor | None:
        whole = value.full_tensor()
        return whole.cpu() if self._trainer.args.should_save else None

    def _load_optimizer(self, folder: Path) -> None:
        """Each worker reads only its part. The script's own checkpoint may have none, as under save_only_model."""
        trainer, paths = self._trainer, (folder / OPTIMIZER_NAME, folder / SCHEDULER_NAME)
        if not all(path.exists() for path in paths):
            return
        parameters = [one for group in trainer.optimizer.param_groups for one in group["params"]]
        with reading(folder):
            saved = torch.load(paths[0], map_location="cpu", weights_only=True, mmap=True)
            for number, state in saved["state"].items():
                saved["state"][number] = tree_map_only(torch.Tensor, partial(_own_part, parameters[number]), state)
            trainer.optimizer.load_state_dict(saved)
            trainer.lr_scheduler.load_state_dict(torch.load(paths[1], weights_only=True))


def _clip(clip: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The Trainer would log the norm of one worker's shards."""
    norm = clip(*args, **options)
    return norm.full_tensor() if isinstance(norm, DTensor) else norm


def _own_part(parameter: torch.Tensor, whole: torch.Tensor) -> torch.Tensor:
    if whole.shape != parameter.shape or not isinstance(parameter, DTensor):
        return whole.clone()
    part = torch.empty_like(parameter.detach(), dtype=whole.dtype)
    fill(part, whole.__getitem__)
    return part


def _free_bytes(device: torch.device) -> int:
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]
