"""How one of a model's tensors is made from those in the files."""

import copy
from dataclasses import dataclass
from typing import Any

import torch

from motley._parts import Region
from motley._weights.files import Files


@dataclass(frozen=True)
class Joined:
    """One stored tensor or, with a `dim`, stacks of them that are joined along it, as for experts. It is plain data."""

    stacks: list[list[str]]
    dim: int | None = None

    def read(self, files: Files, region: Region) -> torch.Tensor:
        if self.dim is None:
            return files.read(self.stacks[0][0])[region]
        stacks = [torch.stack([files.read(key) for key in keys[region[0]]]) for keys in self.stacks]
        return torch.cat(stacks, self.dim)[(slice(None), *region[1:])]

    def shape(self, files: Files) -> torch.Tensor:
        if self.dim is None:
            return files.shapes[self.stacks[0][0]]
        return torch.cat([torch.stack([files.shapes[key] for key in keys]) for keys in self.stacks], self.dim)


@dataclass(frozen=True)
class Conversion:
    """One of transformers' WeightConverters, with the stored tensors that match each of its patterns."""

    converter: Any
    model: Any
    name: str
    sources: dict[str, list[str]]

    def recipes(self, files: Files) -> "dict[str, Recipe]":
        """Return how to make each of its results, by name."""
        steps = [(type(one).__name__, getattr(one, "dim", None)) for one in self.converter.operations]
        if steps in ([("MergeModulelist", 0)], [("MergeModulelist", 0), ("Concatenate", 1)]):
            stacks = [self.sources[pattern] for pattern in self.converter.source_patterns if pattern in self.sources]
            if len(steps) == 2 or len(stacks) == 1:
                return {self.name: Joined(stacks, dim=1)}
        return {name: Converted(self, name) for name in self.run(files.shapes.__getitem__)}

    def run(self, read: Any) -> dict[str, torch.Tensor]:
        converter = copy.deepcopy(self.converter)
        for pattern, keys in self.sources.items():
            for key in keys:
                converter.add_tensor(self.name, key, pattern, read(key))
        results = converter.convert(self.name, model=self.model, config=self.model.config)
        return {name: result[0] if isinstance(result, list) else result for name, result in results.items()}


@dataclass(frozen=True)
class Converted:
    """One result of any other conversion, which is made whole."""

    conversion: Conversion
    name: str

    def read(self, files: Files, region: Region) -> torch.Tensor:
        return self.conversion.run(files.read)[self.name][region]

    def shape(self, files: Files) -> torch.Tensor:
        return self.conversion.run(files.shapes.__getitem__)[self.name]


Recipe = Joined | Converted
