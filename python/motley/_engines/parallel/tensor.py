"""Splits layers over a replica's tensor shards, and checks that they still compute the same."""

import copy
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, ParallelStyle, RowwiseParallel, parallelize_module
from torch.utils._pytree import tree_map_only

from motley._engines.empty import with_made_up_weights
from motley._engines.grid import Grid
from motley._engines.parallel.absent import Absent
from motley._engines.parallel.sequence_layers import split_layer, take_own_tokens
from motley._engines.parallel.splits import Splits, is_conv1d, split_dim
from motley._engines.parallel.vocabulary import split_words
from motley._plan import PlanError
from motley._random import forked_rng
from motley._tensors import tensors_in

# Queries, keys and values.
FUSED_PARTS = 3


class TensorParallel:
    """Make it once this stage's model has been cut, and before anything is split."""

    def __init__(self, model: nn.Module, splits: Splits, grid: Grid) -> None:
        self._grid, self._mesh, self._splits = grid, grid.mesh["tp"], splits
        # A layer whose weight is no parameter belongs to another stage.
        self._left = {layer: style for layer, style in splits.styles.items() if "weight" not in vars(layer)}
        names = {parameter: name for name, parameter in model.named_parameters()}
        self.fused = {
            names[one] for attention in splits.fused for one in attention.get_submodule("c_attn").parameters()
        }
        self.per_head = {name for one, name in names.items() if one in splits.per_head}
        self._vocabulary = [layer for layer in splits.vocabulary if "weight" not in vars(layer)]
        for layer in splits.adapter_inputs if splits.over_sequences else ():
            take_own_tokens(layer, self._mesh)
        # Styles with layouts of their own may hand shards from module to module, which leaves nothing to compare.
        if not splits.is_tested and all(_is_plain(style) for style in self._left.values()):
            kinds = set()
            for name, module in self._closed_modules(model, ""):
                kind = type(module), *(type(self._left.get(part)) for part in module.modules())
                if kind not in kinds:
                    kinds.add(kind)
                    self._check_on_first_call(name, module)

    def split(self, unit: nn.Module) -> None:
        """Split those layers of a module that are still whole."""
        for module in unit.modules():
            if module in self._left:
                self._split(module, self._left.pop(module))
            elif module in self._splits.fused and module.c_attn in self._left:
                self._regroup(module)
            elif module in self._vocabulary:
                split_words(self._vocabulary, self._mesh)
                self._vocabulary = []

    def _regroup(self, attention: Any) -> None:
        """Order the fused columns by shard, so that each shard gets its own heads' queries, keys and values."""
        for parameter in attention.c_attn.parameters():
            parameter.data = regrouped(parameter.data, FUSED_PARTS, self._grid.shards)
        attention.split_size //= self._grid.shards
        attention.num_heads //= self._grid.shards

    def _split(self, layer: nn.Module, style: ParallelStyle) -> None:
        if self._splits.over_sequences:
            split_layer(layer, isinstance(style, ColwiseParallel), self._mesh)
            return
        frozen = {name for name, one in layer.named_parameters(remove_duplicate=False) if not one.requires_grad}
        parallelize_module(layer, self._mesh, _Conv1DParallel(style) if is_conv1d(layer) else style, src_data_rank=None)
        # SequenceParallel makes new parameters that all train, and in PyTorch 2.8 so does every style.
        for name, parameter in layer.named_parameters():
            if name in frozen:
                parameter.requires_grad_(False)

    def _closed_modules(self, module: nn.Module, name: str) -> list[tuple[str, nn.Module]]:
        """Return the innermost modules that split a tensor and join it again."""
        found = [
            one
            for key, child in module.named_children()
            for one in self._closed_modules(child, f"{name}.{key}".lstrip("."))
        ]
        covered = {layer for _, inner in found for layer in inner.modules()}
        kinds = {type(self._left[layer]) for layer in module.modules() if layer in self._left and layer not in covered}
        is_closed = len(kinds) == 2 and not isinstance(module, nn.ModuleList | nn.ModuleDict)
        return [(name, module)] if is_closed or (kinds and not name) else found

    def _check_on_first_call(self, name: str, module: nn.Module) -> None:
        """A wrong split often runs all the same, as when a view takes narrower heads where it should take fewer."""
        if any(isinstance(value, Absent) for part in module.modules() for value in vars(part).values()):
            raise PlanError(
                f"the split layers of {name or 'the model'} are not joined again within one block; pair each "
                "colwise layer with a rowwise one in the same block, or run the job without pp"
            )
        whole = with_made_up_weights(copy.deepcopy(module)).eval()
        twins = [whole, copy.deepcopy(whole)]
        for original, twin in zip(module.modules(), twins[1].modules(), strict=True):
            if original in self._left:
                self._split(twin, self._left[original])
            elif original in self._splits.fused:
                self._regroup(twin)

        def check(_module: nn.Module, args: Any, kwargs: Any) -> None:
            handle.remove()
            self._compare(name or "the model", [twins.pop(0), twins.pop()], args, kwargs)

        handle = module.register_forward_pre_hook(check, with_kwargs=True)

    def _compare(self, name: str, twins: list[nn.Module], args: Any, kwargs: Any) -> None:
        device, results = self._grid.device, []
        fix = "make it take its number of heads and its widths from the tensors, correct tensor_plan, or run without tp"
        for twin in twins:
            own_args, own_kwargs = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
            try:
                with torch.no_grad(), forked_rng(device):
                    results.append(tensors_in(twin.to(device)(*own_args, **own_kwargs))[0].float())
            except RuntimeError as cause:
                if not results or isinstance(cause, torch.OutOfMemoryError | torch.distributed.DistError):
                    raise
                raise PlanError(f"{name} fails once it is split ({cause}); {fix}") from cause
        whole, split = results
        # Wide enough for TF32, and for 16 bits.
        is_coarse = torch.is_autocast_enabled(device.type) or next(twins[0].parameters()).element_size() < 4
        if whole.shape != split.shape or (whole - split).norm() > whole.norm() * (3e-2 if is_coarse else 2e-3):
            raise PlanError(f"{name} computes something else once it is split; {fix}")


def regrouped(tensor: torch.Tensor, outer: int, inner: int) -> torch.Tensor:
    """Reorder the last dimension, from `outer` runs of `inner` pieces to `inner` runs of `outer` pieces."""
    return torch.unflatten(tensor, -1, (outer, inner, -1)).transpose(-3, -2).flatten(-3).contiguous()


def _is_plain(style: ParallelStyle) -> bool:
    return any(
        type(style) is kind and _layouts(style) == _layouts(kind()) for kind in (ColwiseParallel, RowwiseParallel)
    )


def _layouts(style: Any) -> tuple[object, ...]:
    return style.input_layouts, style.output_layouts, style.use_local_output


class _Conv1DParallel(ParallelStyle):
    def __init__(self, style: ParallelStyle) -> None:
        self._style = style

    def _apply(self, module: nn.Module, device_mesh: DeviceMesh) -> nn.Module:
        by_column = isinstance(self._style, ColwiseParallel)
        placements = {"weight": Shard(split_dim(module, self._style)), "bias": Shard(0) if by_column else Replicate()}
        for name, whole in list(module.named_parameters()):
            shard = distribute_tensor(whole.detach(), device_mesh, [placements[name]], src_data_rank=None)
            module.register_parameter(name, nn.Parameter(shard, whole.requires_grad))
        taken, given = (Replicate(), Shard(-1)) if by_column else (Shard(-1), Replicate())
        enter = partial(DTensor.from_local, device_mesh=device_mesh, placements=[taken])
        module.register_forward_pre_hook(lambda _, args: enter(args[0]))
        module.register_forward_hook(lambda _, __, result: result.redistribute(placements=[given]).to_local())
        return module
