"""Reads a loss as a sum of means, by following the arithmetic on single numbers while the script computes it."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, SupportsFloat

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch.compiler import is_compiling
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from motley._losses.deferred import Deferred
from motley._tensors import tensors_in

MOST_MEANS = 32

_OF_CLASSES = ("cross_entropy", "nll_loss")
_OF_ELEMENTS = (
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss", "poisson_nll_loss", "kl_div"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits", "gaussian_nll_loss"),
)
_LOSSES = {getattr(functional, name) for name in (*_OF_CLASSES, *_OF_ELEMENTS)}
_ARGUMENTS = {loss: list(inspect.signature(loss).parameters) for loss in _LOSSES}
_DIVISIONS = {Tensor.div, Tensor.div_, Tensor.__truediv__, Tensor.__itruediv__, torch.div, torch.true_divide}
_WATCHED = {*_DIVISIONS, functional.cross_entropy, Tensor.add_}
_UNCHANGED = {"clone", "to", "type", "type_as", "float", "double", "cpu", "cuda", "nan_to_num"}
_UNCHANGED |= {"contiguous", "reshape", "view", "squeeze", "mean", "sum"}
_LEARNED = "_motley_learned"


class Reading(NamedTuple):
    """One pass's loss, which is its means plus a rest."""

    loss: float
    # For each mean: the tensor that its gradient passes through, what it adds to the loss, and what it was divided by.
    sources: tuple[Tensor, ...] = ()
    values: tuple[float, ...] = ()
    counts: tuple[float, ...] = ()
    # The value of what is plainly no mean, such as a sum or a ratio of two sums.
    other: float = 0
    # Whether some of it came from code that cannot be followed, such as a compiled function.
    opaque: bool = True
    stated: bool = False
    # Whether the script counted anything in its batch, such as the labels that are not ignored.
    has_counted: bool = False

    @property
    def rest(self) -> float:
        return self.loss - sum(self.values)


class _Term(NamedTuple):
    source: Tensor
    scale: float = 1
    divisor: float | None = None
    by_hand: bool = False  # the script did the dividing


class _Sum(NamedTuple):
    terms: tuple[_Term, ...] = ()
    opaque: bool = False

    def times(self, factor: float) -> "_Sum":
        return _Sum(tuple(term._replace(scale=term.scale * factor) for term in self.terms), self.opaque)

    def plus(self, other: "_Sum") -> "_Sum":
        """A term that is in both counts once, since its gradient passes through one tensor."""
        terms = {id(term.source): term for term in self.terms}
        for term in other.terms:
            if same := terms.get(id(term.source)):
                term = _Term(term.source, same.scale + term.scale, _common_divisor(same, term), same.by_hand)
            terms[id(term.source)] = term
        return _Sum(tuple(terms.values()), self.opaque or other.opaque)


def _common_divisor(first: _Term, second: _Term) -> float | None:
    """Those of one mean differ at most by a constant. Those of one sum, if it was divided by hand, may be anything."""
    return first.divisor if first.divisor == second.divisor or not (first.by_hand or second.by_hand) else None


def unpack(result: Any) -> tuple[Tensor, Any]:
    """Return the loss that loss_of gave, and its weight if it stated one."""
    loss, weight = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise TypeError("loss_of must return one number as a tensor: the mean loss over its batch")
    if weight is None:
        return loss, None
    if not isinstance(weight, SupportsFloat) or (isinstance(weight, Tensor) and weight.numel() != 1):
        raise TypeError("when loss_of returns (loss, weight), the weight is one number: what the loss was divided by")
    return loss, weight


def _only_inlined(function: Callable[..., Any]) -> Any:
    """Where the compiler gives up on a function, as around FSDP's hooks, it would compile each call of this by itself.

    It cannot tell one property of a tensor from another there, so `x.device` would give the shape.
    """
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


class Tracker(TorchFunctionMode):
    """Under this a mean of nothing is 0, not NaN, since a pass may have no labels when its batch has some.

    It sees the script's calls, not each operator, and does nothing with those whose result is not one number.
    """

    def __init__(self) -> None:
        super().__init__()
        self.sums: dict[Tensor, _Sum] = {}
        self._totals: list[Tensor] = []
        self._has_counted = False
        self._compiled: list[tuple[Tensor, Tensor]] = []
        # With no autograd, nothing else tells a count from a number that the model made.
        self._marks_learned = not torch.is_grad_enabled()

    @_only_inlined
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if is_compiling():
            return self._run_compiled(func, args, kwargs)
        if func in _WATCHED:
            result = self._run_watched(func, args, kwargs)
        else:
            result = func(*args, **kwargs)
            if isinstance(result, Tensor) and result.ndim < 2:
                result = self._follow(func, args, kwargs, result)
        if self._marks_learned and func is not Tensor.detach:
            _mark_learned(result, (args, kwargs))
        return result

    def run(self, work: Callable[[], Any]) -> Any:
        """The search for a compiled function on the stack ends at this frame."""
        with self:
            return work()

    def read(self, loss: Tensor, stated_weight: Any = None) -> Reading:
        whole = loss.item()
        if stated_weight is not None:
            count = float(stated_weight)
            if not count >= 0:
                raise ValueError(f"loss_of stated a weight of {count}; state what the loss was divided by")
            value = whole if count else 0.0
            return Reading(value, (loss,), (value,), (count,), opaque=False, stated=True)
        for result, divisor in self._compiled:
            if result is loss:
                value = whole if divisor else 0.0
                return Reading(value, (loss,), (value,), (float(divisor),), opaque=False)
        terms, opaque = self.sums.get(loss, _Sum(opaque=True))
        means = [term for term in terms if term.divisor is not None]
        sources = tuple(term.source for term in means)
        if loss.requires_grad and not all(source.requires_grad for source in sources):
            # A function with its own backward pass has computed it.
            sources = (loss,) if len(terms) == 1 and not opaque else ()
        if len(means) > MOST_MEANS or len(sources) < len(means):
            return Reading(whole, has_counted=self._has_counted)
        values = tuple(term.source.item() * term.scale for term in means)
        counts = tuple(map(self._count, means, values))
        other = float(sum(term.source.detach().float() * term.scale for term in terms if term.divisor is None))
        return Reading(whole, sources, values, counts, other, opaque, has_counted=self._has_counted)

    def _run_watched(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func is functional.cross_entropy and _in_compiled_function():
            return self._run_compiled(func, args, kwargs)
        if func in _DIVISIONS and self._divides_by_count(args, kwargs):
            return self._divide(func, *args)
        if func is Tensor.add_ and self._is_known(args[-1]) and not (self._is_known(args[0]) or _is_learned(args[0])):
            self._note(args[0], _Sum())  # afterwards it would look like a number that the model made
        return self._follow(func, args, kwargs, func(*args, **kwargs))

    def _run_compiled(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Arithmetic cannot be followed without breaking the graph. One cross-entropy can, if it is the whole loss."""
        result = func(*args, **kwargs)
        is_mean = func is functional.cross_entropy and kwargs.get("reduction", "mean") == "mean"
        if is_mean and len(args) == 2 and not args[1].is_floating_point():
            self._compiled.append((result, _weight_of_labels(args[1], kwargs)))
        return result

    def _count(self, term: _Term, value: float) -> float:
        """A script may avoid dividing by 0, as with mask.sum().clamp(min=1). Such a pass still has no weight."""
        count = abs(term.divisor or 0)
        may_be_empty = term.by_hand and count <= 1 and not value
        return 0 if may_be_empty and any(one is not term.source and not one for one in self._totals) else count

    def _follow(self, func: Any, args: Any, kwargs: dict[str, Any], result: Tensor) -> Tensor:
        if not (_is_number(result) or self._is_number_in_a_row(result, args)) or _in_compiled_function():
            return result
        name = getattr(func, "__name__", "").strip("_")
        if name in ("sum", "any", "count_nonzero"):
            self._totals.append(result)
        if name in ("sum", "mean", "count_nonzero") and args and not _is_learned(args[0]):
            self._has_counted = True
        if not result.is_floating_point():
            return result
        known = [self.sums[one] for one in args if self._is_known(one)]
        if not known:
            return self._reduce(func, name, args, kwargs, result)
        if name in _UNCHANGED and self._is_known(args[0]):
            return self._note(result, known[0])
        if name == "neg":
            return self._note(result, known[0].times(-1))
        if len(args) == 2 and not kwargs:
            left, right = map(self._sum_of, args)
            if name in ("add", "radd", "iadd"):
                return self._note(result, left.plus(right))
            if name in ("sub", "isub"):
                return self._note(result, left.plus(right.times(-1)))
            if name == "rsub":
                return self._note(result, right.plus(left.times(-1)))
            if name in ("mul", "rmul", "imul"):
                return self._multiply(args[0], args[1], result)
            if func in _DIVISIONS and len(left.terms) == 1 and not self._is_known(args[1]):
                return self._start(result, left.terms[0].divisor)  # by a term's weight, which is itself trained
        return self._start(result, None)

    def _reduce(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], result: Tensor) -> Tensor:
        if name == "sum":
            return self._start(result, None)
        if name == "mean":
            values = args[0] if args else kwargs["input"]
            return self._start(result if values.numel() else values.sum(), values.numel())
        if func in _LOSSES:
            given = dict(zip(_ARGUMENTS[func], args, strict=False)) | kwargs
            count = _divisor(func.__name__, given)
            # Most steps count every label once, and need not look at them again.
            if func.__name__ in _OF_CLASSES and (count != given["target"].numel() or given.get("weight") is not None):
                self._has_counted |= bool((given["target"] < 0).any())
            return self._start(func(**given | {"reduction": "sum"}) if count == 0 else result, count)
        return result

    def _multiply(self, left: Any, right: Any, result: Tensor) -> Tensor:
        for loss, factor in ((left, right), (right, left)):
            if not self._is_known(loss):
                continue
            found = self.sums[loss]
            if not _is_learned(factor):
                return self._note(result, found.times(float(factor)))
            if not self._is_known(factor) and len(found.terms) == 1:  # a term's weight, which is itself trained
                return self._start(result, found.terms[0].divisor)
        return self._start(result, None)

    def _divides_by_count(self, args: Any, kwargs: dict[str, Any]) -> bool:
        if len(args) != 2 or kwargs or not self._is_known(args[0]) or _is_learned(args[1]):
            return False
        return (_is_number(args[1]) or isinstance(args[1], int | float)) and not _in_compiled_function()

    def _divide(self, func: Callable[..., Tensor], left: Tensor, right: Any) -> Tensor:
        found, divisor = self.sums[left], float(right)
        result = func(left, right if divisor or left else 1)
        terms = (
            _Term(source, scale / (divisor or 1), divisor * (1 if count is None else count), by_hand or count is None)
            for source, scale, count, by_hand in found.terms
        )
        return self._note(result, _Sum(tuple(terms), found.opaque))

    def _start(self, result: Tensor, count: float | None) -> Tensor:
        """The script gets a copy, which it may change in place."""
        found = _Sum((_Term(result, 1, count),))
        self._note(result, found)
        return self._note(result.clone(), found)

    def _is_number_in_a_row(self, result: Any, args: Any) -> bool:
        """As when losses are added to torch.zeros(1). Any other row of one number may be a batch of one sample."""
        if not isinstance(result, Tensor) or result.shape != (1,) or not any(map(self._is_known, args)):
            return False
        return all(self._is_known(one) for one in args if _is_learned(one))

    def _is_known(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value in self.sums

    def _sum_of(self, value: Any) -> _Sum:
        return self.sums[value] if self._is_known(value) else _Sum(opaque=_is_learned(value))

    def _note(self, result: Tensor, found: _Sum) -> Tensor:
        self.sums[result] = found
        return result


def _is_number(value: Any) -> bool:
    """A sharded tensor, or a stand-in for another stage's, has no value to read."""
    return isinstance(value, Tensor) and not value.ndim and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__


def _is_learned(value: Any) -> bool:
    return isinstance(value, Tensor) and (
        isinstance(value, Deferred) or value.requires_grad or hasattr(value, _LEARNED)
    )


def _mark_learned(result: Any, arguments: Any) -> None:
    made = [one for one in tensors_in(result) if one.is_floating_point()]
    if made and any(map(_is_learned, tensors_in(arguments))):
        for one in made:
            setattr(one, _LEARNED, True)


def _divisor(name: str, given: dict[str, Any]) -> float | None:
    """Return what one of PyTorch's losses has divided by, if anything."""
    scores, target, weight = given["input"], given["target"], given.get("weight")
    reduction = "sum" if given.get("size_average") is False else given.get("reduction", "mean")
    if reduction != "mean":
        return len(scores) if reduction == "batchmean" else None
    if name not in _OF_CLASSES:
        if weight is not None and name in ("mse_loss", "l1_loss"):
            return float(weight.sum())
        return float(torch.broadcast_tensors(scores, target)[0].numel())
    if target.is_floating_point():  # each class's probability
        return float(scores.numel() / scores.shape[min(1, scores.ndim - 1)])
    return float(_weight_of_labels(target, given))


def _weight_of_labels(labels: Tensor, given: dict[str, Any]) -> Tensor:
    counted: Tensor = labels != given.get("ignore_index", -100)
    if (weights := given.get("weight")) is not None:
        counted = counted * weights.detach().float()[(labels * counted).long()]
    return counted.sum()


def _in_compiled_function() -> bool:
    """What is hidden when such a function runs compiled must stay hidden when it does not, as in a check."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not Tracker.run.__code__:
        if frame.f_globals.get("__name__") == "torch._dynamo.eval_frame":
            return True
        frame = frame.f_back
    return False
