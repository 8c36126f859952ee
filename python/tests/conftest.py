import gc
import os

import scheduler


def pytest_addoption(parser):
    parser.addoption("--gpus", action="store_true", help="run gangs on this machine's GPUs")


def pytest_configure(config):
    if config.getoption("--gpus"):
        del scheduler.WORKER_ENV["CUDA_VISIBLE_DEVICES"]
        # Workers are forked, which PyTorch's usual way of looking for a GPU rules out.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"


def pytest_collection_finish():
    """Each full collection would otherwise spend a third of a second on PyTorch's classes."""
    gc.freeze()
