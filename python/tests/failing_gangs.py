"""Runs a gang of two for each way to end. They are forked after the imports, and exit as any script does."""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from scheduler import meeting_of

from motley._crashes import report_crashes
from motley._gang import find_gang
from motley._plan import Plan


def nccl_error(summary, kind, last):
    """As PyTorch's NCCLUtils.cpp joins its words to those of NCCL."""
    return dist.DistBackendError(
        f"NCCL error in: /pytorch/torch/csrc/distributed/c10d/NCCLUtils.cpp:94, {summary}, NCCL version 2.27.3\n"
        f"{kind}\nLast error:\n{last}"
    )


def cuda_failure(last):
    summary = "unhandled cuda error (run with NCCL_DEBUG=INFO for details)"
    return nccl_error(summary, "ncclUnhandledCudaError: Call to CUDA function failed.", last)


def work(way, rank, folder):
    find_gang(Plan(device="cpu"))
    destroy = dist.destroy_process_group

    def destroy_as_under_nccl():
        dist.barrier()
        destroy()
        (folder / f"closed-{rank}").touch()

    dist.destroy_process_group = destroy_as_under_nccl
    if way == "finishes":
        sys.exit(0)
    if rank == 0:
        dist.recv(torch.zeros(1), 1)
    if way == "exits":
        sys.exit(3)
    raise cuda_failure("Cuda failure 'uncorrectable ECC error encountered'")


if __name__ == "__main__":
    for way in ("finishes", "exits", "raises"):
        folder, meeting, workers = Path(sys.argv[1]) / way, meeting_of(2), []
        folder.mkdir()
        for rank in range(2):
            workers.append(os.fork())
            if not workers[-1]:
                signal.alarm(120)  # only to end a hang
                os.environ.update(meeting, RANK=str(rank), MOTLEY_REPORTS=str(folder / "reports"))
                report_crashes()
                work(way, rank, folder)
        (folder / "statuses").write_text(
            " ".join(str(os.waitstatus_to_exitcode(os.waitpid(one, 0)[1])) for one in workers)
        )
