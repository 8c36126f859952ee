"""Turns what torch.export gives into a Graph: one flat list of operators, none of which writes in place."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.node import map_aggregate, map_arg
from torch.utils._pytree import tree_leaves

from motley._engines.shard.builder import Builder, aten, name_of, value_like
from motley._engines.shard.graph import ExportError, Graph, Value, samples_in
from motley._engines.shard.opaque import Function
from motley._engines.shard.rewrites import batch_norm, lower
from motley._patch import patched


@dataclass
class _Memory:
    """What a tensor and all its views hold at present."""

    value: Value
    owner: str = ""  # the buffer or parameter


@dataclass
class _Tensor:
    memory: _Memory
    views: tuple[Callable[[Value], Value], ...]
    # The views, applied to what the memory held when it was last read.
    value: Value
    read_from: Value

    @classmethod
    def of(cls, value: Value, owner: str = "") -> "_Tensor":
        return cls(_Memory(value, owner), (), value, value)

    def view_of(self, whole: Value) -> Value:
        for view in self.views:
            whole = view(whole)
        return whole

    def read(self) -> Value:
        if self.read_from is not self.memory.value:
            self.value, self.read_from = self.view_of(self.memory.value), self.memory.value
        return self.value


def convert(exported: ExportedProgram, model: nn.Module, inputs: Sequence[str], functions: list[Function]) -> Graph:
    graph = Graph([], [], [], [], Value((), torch.float32), {}, 1)
    # A tied tensor goes by its first name.
    first = {id(tensor): name for name, tensor in [*model.named_parameters(), *model.named_buffers()]}
    owned = dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])
    sources: dict[str, _Tensor] = {}
    arguments = []
    for spec, node in zip(exported.graph_signature.input_specs, exported.graph.nodes, strict=False):
        value, target = value_like(node.meta["val"]), str(spec.target)
        if spec.kind == InputKind.USER_INPUT:
            value.name, listed = inputs[len(graph.inputs)], graph.inputs
        elif (tensor := owned.get(target.removeprefix("model."))) is not None:
            value.name, value.grad = first[id(tensor)], spec.kind == InputKind.PARAMETER and tensor.requires_grad
            listed = graph.parameters if spec.kind == InputKind.PARAMETER else graph.buffers
        else:
            value.name, listed = f"constant {len(graph.constants)}", graph.buffers
            graph.constants[value] = constant = exported.constants[target]
            if id(constant) in first:
                raise ExportError(f"loss_of holds on to {first[id(constant)]}; reach it through the model instead")
        if value.name not in sources:
            sources[value.name] = _Tensor.of(value, "" if listed is graph.inputs else value.name)
            listed.append(value)
        arguments.append(sources[value.name])

    converter = _Converter(model, functions)
    loss = converter.run(exported.graph_module, arguments)[-1]
    if isinstance(loss, ExportError):
        raise loss
    graph.loss = loss.read()
    graph.nodes, graph.batch = converter.build.nodes, samples_in(graph.inputs)
    graph.prune()
    return graph


class _Converter:
    def __init__(self, model: nn.Module, functions: list[Function]) -> None:
        self.build, self._functions = Builder(), functions
        self._buffers = dict(model.named_buffers())

    def run(self, module: fx.GraphModule, arguments: Sequence[Any]) -> Any:
        known: dict[fx.Node, Any] = {}
        remaining = iter(arguments)
        for node in module.graph.nodes:
            args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
            if node.op == "placeholder":
                known[node] = next(remaining)
            elif node.op == "get_attr":
                known[node] = operator.attrgetter(node.target)(module)
            elif node.op == "output":
                return args[0]
            else:
                self._enter_module(node)
                known[node] = self._call(node, args, dict(kwargs))

    def _enter_module(self, node: fx.Node) -> None:
        paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        self.build.module = paths[-1].partition(".")[2] if paths else ""
        parts = self.build.module.split(".")
        numbered = next((at for at, part in enumerate(parts) if part.isdecimal()), -1)
        self.build.block = ".".join(parts[: numbered + 1])

    def _call(self, node: fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name, example = name_of(node.target), node.meta.get("val")
        examples = list(example) if isinstance(example, list | tuple) else [example]
        writes = hasattr(node.target, "_schema") and node.target._schema.is_mutable
        if node.target is operator.getitem and not isinstance(args[0], ExportError):
            return args[0][args[1]]
        if name == "wrap_with_set_grad_enabled":
            with patched(self.build, differentiable=args[0]):
                return self.run(args[1], args[2:])
        if name == "wrap_with_autocast":
            with patched(self.build, autocast=args[2] and (args[1] or torch.bfloat16)):
                return self.run(args[4], args[5:])
        if name.startswith(("_assert", "sym_constrain", "profiler::")):
            return None
        # A dynamic value is an error only if it has an effect. Many just feed an assertion or a log.
        if dynamic := self._dynamic(name, [*tree_leaves((args, kwargs)), *examples]):
            if writes:
                raise dynamic
            return dynamic
        if name == "batch_norm":
            return self._batch_norm(*args)
        if name == "motley::opaque":
            name, function = self._functions[args[1]]
            results = [value_like(each) for each in examples]
            return [_Tensor.of(each) for each in self.build.add(function, _read(args[0]), {}, results, f"{name}.apply")]
        if writes:
            return self._in_place(node.target, args, kwargs, example)
        tensors = self._apply(node, args, kwargs, examples)
        return tensors if isinstance(example, list | tuple) else tensors[0]

    def _dynamic(self, name: str, values: list[Any]) -> ExportError | None:
        for each in values:
            if isinstance(each, ExportError):
                return each
            lengths = each.shape if isinstance(each, torch.Tensor) else [each]
            if any(isinstance(length, torch.SymInt | torch.SymFloat | torch.SymBool) for length in lengths):
                return ExportError(
                    f"{name} in {self.build.module or 'the model or loss_of'} gives a dynamic shape or a Python number "
                    "that depends on a tensor's values, and a program needs fixed shapes; use torch.where or a mask"
                )
        return None

    def _apply(self, node: fx.Node, args: Sequence[Any], kwargs: dict[str, Any], examples: list[Any]) -> list[Any]:
        present = [each for each in examples if each is not None]
        differentiable = self.build.differentiable
        source: Any = node.args[0].meta.get("val") if node.args and isinstance(node.args[0], fx.Node) else None

        def view(at: int) -> Callable[[Value], Value]:
            def again(whole: Value) -> Value:
                """This may be where gradients are off, and may be of the elements' numbers instead of their values."""
                dtype = whole.dtype if present[at].dtype == source.dtype else present[at].dtype
                results = [Value(tuple(each.shape), dtype) for each in present]
                with patched(self.build, differentiable=differentiable):
                    return lower(self.build, node.target, [whole, *_read(args[1:])], _read(kwargs), results)[at]

            return again

        values = lower(self.build, node.target, _read(args), _read(kwargs), [value_like(each) for each in present])
        tensors = [
            _Tensor(args[0].memory, (*args[0].views, view(at)), value, args[0].memory.value)
            if isinstance(source, torch.Tensor) and source.untyped_storage() is present[at].untyped_storage()
            else _Tensor.of(value)
            for at, value in enumerate(values)
        ]
        return [None if each is None else tensors.pop(0) for each in examples]

    def _in_place(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any], example: Any) -> _Tensor:
        target: _Tensor
        written = [each.name for each in op._schema.arguments if each.alias_info and each.alias_info.is_write]
        if written == ["out"]:
            target, function = kwargs.pop("out"), op.overloadpacket
        elif written == [op._schema.arguments[0].name] and isinstance(args[0], _Tensor):
            target, function = args[0], _functional(op)
        else:
            raise ExportError(f"{name_of(op)} writes to several tensors; use an operator that returns its results")
        result = value_like(example) if isinstance(example, torch.Tensor) else target.read()

        def apply(args: Sequence[Any], dtype: torch.dtype) -> Value:
            return lower(self.build, function, _read(args), _read(kwargs), [Value(result.shape, dtype)])[0]

        if torch.Tag.inplace_view in op.tags:
            views = (*target.views, lambda whole: apply([whole, *args[1:]], whole.dtype))
            return _Tensor(target.memory, views, apply(args, result.dtype), target.memory.value)
        self._write(target, apply(args, result.dtype))
        return target

    def _write(self, target: _Tensor, new: Value) -> None:
        memory, old, build = target.memory, target.memory.value, self.build
        if memory.owner and memory.owner not in self._buffers:
            raise ExportError(f"the forward pass changes {memory.owner} in place; only a registered buffer may change")
        seen = target.read()
        hidden = old.grad and not (build.differentiable and seen.grad)
        if seen.dtype != old.dtype:
            raise ExportError(f"the forward pass writes to a {seen.dtype} view of {old.dtype}; make a new tensor")
        if seen is old or seen.reshapes is old:
            whole = build.reshape(new, old.shape)
        else:
            numbers = build(aten.arange.default, old.size, device=torch.device("cpu"))
            places = target.view_of(build.reshape(numbers, old.shape))
            whole = build(aten.put.default, old, places, new)
        if hidden:  # autograd does not see this write, so the gradient passes as if it had not happened
            with patched(build, differentiable=True):
                whole = build(aten.add.Tensor, old, build(aten.detach.default, build(aten.sub.Tensor, whole, old)))
        memory.value = whole
        if not hidden:
            target.value, target.read_from = new, whole
        if memory.owner:
            build.update(memory.owner, whole)

    def _batch_norm(self, x: _Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> _Tensor:
        """Its schema does not say that it writes to the running statistics."""
        y, updated = batch_norm(self.build, *_read([x, weight, bias, mean, variance]), *options[:3])
        for statistic, new in zip((mean, variance), updated, strict=False):
            self._write(statistic, new)
        return _Tensor.of(y)


def _read(arguments: Any) -> Any:
    return map_aggregate(arguments, lambda item: item.read() if isinstance(item, _Tensor) else item)


def _functional(op: Any) -> Callable[..., Any]:
    """Return the operator that gives what this one writes in place."""
    name = name_of(op)
    name = name.replace("__i", "__", 1) if name.startswith("__i") else name.removesuffix("_")
    twin: Any = getattr(getattr(aten, name, None), op._overloadname, None) if op.namespace == "aten" else None
    others = [each.name for each in op._schema.arguments[1:]]
    if twin and twin is not op and [each.name for each in twin._schema.arguments[1:]] == others:
        return twin  # type: ignore[no-any-return]

    def on_a_copy(first: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        op(copied := first.clone(), *args, **kwargs)
        return copied

    on_a_copy.__name__ = name_of(op)
    return on_a_copy
