"""Shards weights, gradients and optimiser state over the replicas, with FSDP2."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard

from motley._engines.blocks import parameter_uses
from motley._engines.grid import Grid
from motley._engines.parallel.clock import BusyClock
from motley._tensors import tensors_in

_CAN_REDUCE_UNUSED = hasattr(FSDPModule, "set_reduce_scatter_unused_params")


class Sharding:
    def __init__(self, model: nn.Module, grid: Grid, zero: int, dtype: torch.dtype | None, clock: BusyClock) -> None:
        self._model, self._mesh, self._zero, self._dtype, self._clock = model, grid.mesh["dp"], zero, dtype, clock
        self._uses = parameter_uses(model)
        self._names = {module: f"{name}.".lstrip(".") for name, module in model.named_modules()}
        self._units: list[Any] = []
        # Of the present step: the parameters that got a gradient here, by any of their names, and the units that ran.
        self.used: set[str] = set()
        self._calls: list[int] = []

    def can_shard_alone(self, block: nn.Module) -> bool:
        """A weight that is shared with the outside has to go with the root. Ask before the block's weights change."""
        own = parameter_uses(block)
        return bool(own) and all(self._uses[parameter] == count for parameter, count in own.items())

    def shard_block(self, block: nn.Module) -> None:
        if self._dtype:
            # Autocast's own 16-bit copies would stay until the backward pass. Norms keep 32 bits, as they do under it.
            uses = parameter_uses(block)
            for part in block.modules():
                own = list(part.parameters())
                is_layer = own and not list(part.children()) and type(part).forward is not nn.Module.forward
                if is_layer and all(one.ndim == 1 and uses[one] == 1 for one in own):
                    self._shard(part, None)
        if not isinstance(block, FSDPModule):
            self._shard(block, self._dtype)

    def shard_root(self, root: nn.Module) -> None:
        self._uses.clear()
        self._shard(root, None)
        if _CAN_REDUCE_UNUSED:
            self._units[-1].set_reduce_scatter_unused_params(True)

    def begin_step(self) -> None:
        self.used, self._calls = set(), []

    def route(self) -> str:
        """Return what must be alike on all replicas in a step, or FSDP has joined the shards of unlike tensors."""
        return repr((self._calls, [] if _CAN_REDUCE_UNUSED else sorted(self.used)))

    def keep_gathered(self, keep: bool) -> None:
        """Under ZeRO-2, weights are gathered once a step, however many passes it has."""
        if self._zero == 2:
            self._units[-1].set_reshard_after_backward(not keep)

    def release(self) -> None:
        """A forward pass with no backward pass leaves weights gathered, and they would outlast the next update."""
        for unit in self._units:
            unit.reshard()

    def _shard(self, unit: nn.Module, dtype: torch.dtype | None) -> None:
        # Hooks on either side of FSDP's own, in both directions, stop the clock while it waits for the others.
        unit.register_forward_hook(lambda _, __, result: self._on_gradient(result, self._clock.stop))
        policy = MixedPrecisionPolicy(dtype, torch.float32 if dtype else None, cast_forward_inputs=False)
        scalars = {parameter for parameter in unit.parameters() if parameter.ndim == 0}  # FSDP cannot shard them
        is_root = unit not in self._names
        reshard = self._zero == 3 and not is_root
        fully_shard(unit, mesh=self._mesh, reshard_after_forward=reshard, mp_policy=policy, ignored_params=scalars)
        unit.register_forward_hook(lambda _, __, result: self._on_gradient(result, self._clock.start))
        unit.register_forward_pre_hook(self._before_gather, prepend=True, with_kwargs=True)
        unit.register_forward_pre_hook(partial(self._after_gather, len(self._units)), with_kwargs=True)
        watch = partial(self._watch_use, self._model if is_root else unit, set())
        unit.register_forward_pre_hook(watch)
        self._units.append(unit)
        # Asked to average in a reduce-scatter, the gloo of some releases adds up.
        self._units[-1].set_force_sum_reduction_for_comms(self._mesh.device_type == "cpu")

    @torch._disable_dynamo
    def _before_gather(self, _unit: nn.Module, args: Any, kwargs: Any) -> None:
        self._clock.stop()
        self._on_gradient((args, kwargs), self._clock.start)

    @torch._disable_dynamo
    def _after_gather(self, number: int, _unit: nn.Module, args: Any, kwargs: Any) -> None:
        self._calls.append(number)
        self._on_gradient((args, kwargs), self._clock.stop)
        self._clock.start()

    @torch._disable_dynamo
    def _watch_use(self, module: nn.Module, done: set[nn.Module], *_hook_arguments: object) -> None:
        """The gathered parameters exist from the first forward pass on."""
        if not done:
            done.add(module)
            for name, parameter in _own_parameters(module, self._names[module]):
                if parameter.requires_grad:
                    parameter.register_post_accumulate_grad_hook(partial(self._note_use, name))

    def _note_use(self, name: str, _parameter: torch.Tensor) -> None:
        self.used.add(name)

    @staticmethod
    @torch._disable_dynamo
    def _on_gradient(value: Any, hook: Any) -> None:
        for tensor in tensors_in(value):
            if tensor.grad_fn:
                tensor.register_hook(hook)


def _own_parameters(module: nn.Module, prefix: str) -> list[tuple[str, nn.Parameter]]:
    found = [(prefix + name, parameter) for name, parameter in module.named_parameters(recurse=False)]
    for name, child in module.named_children():
        if not isinstance(child, FSDPModule):
            found += _own_parameters(child, f"{prefix}{name}.")
    return found
