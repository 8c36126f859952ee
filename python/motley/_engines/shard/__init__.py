"""Exports a model's graph for `motley shard`, and runs the programs it makes. See docs/reference/sharding.md."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from motley._disk import write_durably


def export_graph(
    model: nn.Module, loss_of: Callable[[Any, Any], torch.Tensor], example_batch: Any, path: str | os.PathLike[str]
) -> None:
    """Write the graph of one training step, for `motley shard` or a job file's `graph`.

    Args:
        model: As it will be trained. It may be on the meta device, and is left as it is.
        loss_of: As for Trainer.
        example_batch: One whole global batch, collated. Only its shapes and types are used.
        path: The JSON file to write.
    """
    from motley._engines.shard.trace import trace

    text = trace(model, loss_of, example_batch).to_json()
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_durably(Path(path), lambda file: file.write(text.encode()))
