"""Takes the chance out of PyTorch's random operators, so that a sample gets the same result in any batch."""

from statistics import NormalDist
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_MOST_DRAWS = 2000


class StuckError(BaseException):
    """The script seems to draw until it gets another number. Not an Exception, which it might catch."""


class FixedDraws(TorchDispatchMode):
    """Every draw is one quantile of its distribution, and nothing is dropped out. It slows each operator."""

    def __init__(self, quantile: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._quantile = quantile
        self._draws = 0
        self.saw_16_bits = False

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self._run(func, args, kwargs or {})
        self.saw_16_bits |= getattr(result, "dtype", None) in (torch.bfloat16, torch.float16)
        return result

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        names = [argument.name for argument in func._schema.arguments]
        name = func.overloadpacket.__name__.rstrip("_").removesuffix("_like")
        # Fused kernels, forwards and backwards, take the rate as an argument.
        rates = ("p", "scale") if name.startswith("native_dropout") else ("dropout_p", "dropout")
        without = {rate: 1.0 if rate == "scale" else 0.0 for rate in rates if rate in names}
        if without:
            args = [without.get(key, value) for key, value in zip(names, args, strict=False)]
            return func(*args, **{key: without.get(key, value) for key, value in kwargs.items()})
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        self._draws += name != "bernoulli"
        if self._draws > _MOST_DRAWS:
            raise StuckError
        given = dict(zip(names, args, strict=False)) | kwargs
        # The script's own generator must not move on.
        result = func(*args, **kwargs | ({"generator": None} if "generator" in kwargs else {}))
        value = self._value(name, given, result)
        return result if value is None else result.copy_(torch.as_tensor(value))

    def _value(self, name: str, given: dict[str, Any], result: Any) -> Any:
        quantile = self._quantile
        match name:
            case "bernoulli":
                return given.get("p", 0.5 if result is given["self"] else given["self"]) > 0
            case "rand" | "uniform":
                low, high = given.get("from", 0), given.get("to", 1)
                return low + quantile * (high - low)
            case "randint" | "random":
                low, high = given.get("low", given.get("from", 0)), given.get("high", given.get("to")) or 2
                return low + int(quantile * (high - low))
            case "randn" | "normal":
                return given.get("mean", 0) + given.get("std", 1) * NormalDist().inv_cdf(quantile)
            case "exponential":
                return quantile
            case "randperm":  # not in order, which would hide a loss that pairs samples by it
                return torch.arange(len(result)).flip(0)
            case "multinomial":
                return given["self"].topk(1 if given.get("replacement") else given["num_samples"]).indices
        return None
