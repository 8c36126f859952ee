"""Starts gangs of real worker processes. They are forked from one that has done the imports, which take seconds."""

import json
import multiprocessing
import os
import socket
import sys
import tempfile
import traceback
from multiprocessing import connection, forkserver
from pathlib import Path
from unittest import mock

import torch

PRELOADED = ["plan_models", "plan_runs", "pytest", "torch._dynamo", "torch.distributed.tensor._ops"]
TIMEOUT_S = 300


def in_gang(workers, function, *args):
    """Return what the function returned on each worker."""
    context, here = multiprocessing.get_context("forkserver"), Path(__file__).parent
    context.set_forkserver_preload(PRELOADED)
    env = {"PYTHONPATH": f"{here}{os.pathsep}{here.parent}", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    with mock.patch.dict(os.environ, env):
        forkserver.ensure_running()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / str(rank) for rank in range(workers)]
        gang = [context.Process(target=_work, args=(path, workers, port, function, args)) for path in paths]
        for process in gang:
            process.start()
        try:
            while running := [process.sentinel for process in gang if process.exitcode is None]:
                assert connection.wait(running, TIMEOUT_S), "the workers hang"
                assert not any(process.exitcode for process in gang), "a worker failed"
        finally:
            for process in gang:
                process.kill()
                process.join()
        return [torch.load(path, weights_only=False) for path in paths]


def set_plan(plan):
    os.environ["MOTLEY_PLAN"] = json.dumps({"version": 1, **plan})


def _work(path, workers, port, function, args):
    os.environ.update(RANK=path.name, WORLD_SIZE=str(workers), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    try:
        torch.save(function(*args), path)
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
