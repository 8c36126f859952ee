"""What CUDA's and NCCL's errors are put down to, and how a worker that has failed leaves its gang."""

import os
import subprocess
import sys

import failing_gangs
import pytest
import torch.distributed as dist
from failing_gangs import cuda_failure, nccl_error
from scheduler import PATIENCE_S, WORKER_ENV, Start

from motley._crashes import cause_of

SYSTEM = (
    "unhandled system error (run with NCCL_DEBUG=INFO for details)",
    "ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error. ",
)
REMOTE = (
    "remote process exited or there was a network error",
    "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.",
)
USAGE = (
    "invalid usage (run with NCCL_DEBUG=WARN for details)",
    "ncclInvalidUsage: This usually reflects invalid usage of NCCL library.",
)
ERRORS = [
    (cuda_failure("Cuda failure 2 'out of memory'"), "memory"),
    (cuda_failure("Failed to CUDA calloc async 608 bytes"), "memory"),
    (cuda_failure("Failed to CUDA malloc 10485760 bytes"), "memory"),
    (RuntimeError("CUDA error: out of memory"), "memory"),
    (cuda_failure("Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152 : CUDA error 1"), "hardware"),
    (RuntimeError("CUDA error: uncorrectable ECC error encountered"), "hardware"),
    (RuntimeError("CUDA error: uncorrectable NVLink error detected during the execution"), "hardware"),
    (RuntimeError("CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"), "hardware"),
    (RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"), "hardware"),
    (nccl_error(*SYSTEM, "NET/IB : mlx5_0:1 async fatal event: local catastrophic error"), "hardware"),
    (nccl_error(*REMOTE, "socketProgress: Connection closed by remote peer node-2<55912>"), "peer"),
    (nccl_error(*REMOTE, "NET/IB: Got completion from peer node-2<4711> with status=IBV_WC_RETRY_EXC_ERR(12)"), "peer"),
    (dist.DistBackendError("[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1"), "peer"),
    (
        dist.DistBackendError("[1] is setting up NCCL communicator and retrieving ncclUniqueId from [0] via c10d"),
        "peer",
    ),
    (cuda_failure("Cuda failure 'an illegal memory access was encountered'"), None),
    (cuda_failure("Cuda failure 'device-side assert triggered'"), None),
    (nccl_error(*USAGE, "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000"), None),
]


@pytest.mark.parametrize(("error", "cause"), ERRORS)
def test_an_error_of_cuda_or_nccl_is_put_down_to_its_cause(error, cause):
    assert cause_of(error) == cause


def test_only_a_worker_that_has_not_failed_waits_for_the_others(tmp_path):
    command = [sys.executable, failing_gangs.__file__, tmp_path]
    subprocess.run(command, env=os.environ | WORKER_ENV, check=True, timeout=PATIENCE_S)
    statuses = {folder.name: (folder / "statuses").read_text() for folder in tmp_path.iterdir()}
    assert statuses == {"finishes": "0 0", "exits": "1 3", "raises": "1 1"}
    assert [path.parent.name for path in tmp_path.glob("*/closed-*")] == ["finishes"] * 2
    crashes = Start(tmp_path / "raises").reports("crashed")
    assert [(crash["rank"], crash["cause"]) for crash in crashes] == [(1, "hardware"), (0, "peer")]
