"""python -m motley export FOLDER OUT"""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from motley._checkpoint import PREFIX, read_manifest
from motley._disk import MANIFEST, published, write_durably
from motley._state import transfer


def export(folder: Path, out: Path) -> int:
    """Write the weights of a checkpoint, or of the latest in a folder of them. Return its step."""
    found = [folder] if (folder / MANIFEST).exists() else published(folder, PREFIX)
    if not found:
        raise ValueError("it holds no checkpoint; give a folder such as .motley/jobs/1-NAME/checkpoints")
    manifest = read_manifest(found[-1])
    if manifest["fixed"]["trainer"] == "transformers":
        raise ValueError(f"there is no need, as from_pretrained loads {found[-1]}")
    weights: dict[str, Any] = {
        key: torch.empty(saved.size, dtype=saved.properties.dtype)
        if isinstance(saved, dcp.TensorStorageMetadata)
        else None
        for key, saved in dcp.FileSystemReader(found[-1]).read_metadata().state_dict_metadata.items()
        if key.startswith("model.")
    }
    transfer(dcp.load, weights, found[-1], alone=True)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_durably(out, lambda file: torch.save({key.removeprefix("model."): weights[key] for key in weights}, file))
    return int(manifest["step"])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m motley")
    summary = "write a checkpoint's weights as an ordinary state dict"
    command = parser.add_subparsers(dest="command", required=True).add_parser("export", help=summary)
    command.add_argument("folder", type=Path, help="a job's checkpoints, of which the latest is taken, or one of them")
    command.add_argument("out", type=Path, help="the file to write, for torch.load")
    args = parser.parse_args(arguments)
    try:
        print(f"wrote the weights of step {export(args.folder, args.out)} to {args.out}")
    except (Exception, dcp.CheckpointException) as error:
        sys.exit(f"cannot export {args.folder}: {error}")


if __name__ == "__main__":
    main()
