"""Taking a device, and working on it."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from onthefly.config.training import DeviceOptions
from onthefly.errors import ConfigError
from onthefly.wording import counted

ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""All but cuDNN's, which torch prefers on some GPUs. It is compiled anew for each shape, and ours keep changing."""


def claim_device(options: DeviceOptions, local_rank: int, local_size: int) -> torch.device:
    if not options.on_gpu:
        if local_size > 1 and "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(1, torch.get_num_threads() // local_size))
        _tune_cpu_memory()
        return torch.device("cpu")
    key = "gpu_ranks" if options.gpu_ranks else "device"
    if not torch.cuda.is_available():
        raise ConfigError(
            f"{key} asks for a GPU, but torch finds no CUDA device. To train on the CPU, add -device cpu."
        )
    if local_size > torch.cuda.device_count():
        raise ConfigError(
            f"this machine is to run {local_size} ranks but has {counted(torch.cuda.device_count(), 'GPU')}. "
            "Lower world_size and gpu_ranks, and raise accum_count to keep the size of an update."
        )
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def _tune_cpu_memory() -> None:
    # oneDNN keeps a kernel of up to a megabyte for each shape. Batches differ too much for more than the last to help.
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "96")
    # glibc hands large tensors back to the system, and faulting their pages in again takes a quarter of an update.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_threshold, 32 << 20)


@contextmanager
def computing(remedy: str) -> Iterator[None]:
    """The setting in which a model runs. `remedy` says what to do if the GPU's memory does not suffice."""
    try:
        with sdpa_kernel(ATTENTION_KERNELS):
            yield
    except torch.cuda.OutOfMemoryError as error:
        raise ConfigError(f"the GPU has run out of memory. {remedy} ({str(error)[:300]})") from error
