"""Runs `motley shard`, and starts real workers."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def shard(graph, cluster, *flags):
    """Return what `motley shard --json` prints. `make build` makes the binary."""
    command = [ROOT / "bin" / "motley", "shard", graph, "--cluster", cluster, "--json", *flags]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout)


def start(workers, script, *args):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    env = os.environ | {
        "PYTHONPATH": str(ROOT / "python"),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(workers),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
    }
    return [subprocess.Popen([sys.executable, script, *args], env=env | {"RANK": str(rank)}) for rank in range(workers)]


def finish(processes):
    """Return whether all succeeded."""
    try:
        deadline = time.monotonic() + 900
        while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
            assert time.monotonic() < deadline, "the workers hang"
            time.sleep(0.1)
        return not any(statuses)
    finally:
        for process in processes:
            process.kill()
