"""One consumer's device, and its line to the other consumers."""

import ctypes
import os
import platform
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from onthefly.config.training import DeviceOptions
from onthefly.errors import ConfigError, OnTheFlyError
from onthefly.training.launch import LostRank, Place

T = TypeVar("T")

TIMEOUT = timedelta(hours=1)
"""For ranks to start, and to reach the same update. A rank that dies is noticed at once, by its closed sockets."""
PATIENCE = timedelta(days=30)
"""For ranks to open their corpora, which may mean indexing them."""


class Ranks:
    """Agreements go over gloo, between hosts, so they never wait for a GPU."""

    def __init__(self, options: DeviceOptions, place: Place) -> None:
        self.rank, self.world_size = place.rank, place.world_size
        self.device = _claim_device(options, place)
        if self.world_size > 1:
            backend = options.gpu_backend if options.on_gpu else "gloo"
            dist.init_process_group(
                backend, store=_meet(place), rank=self.rank, world_size=self.world_size, timeout=TIMEOUT
            )
            self._group = dist.new_group(backend="gloo", timeout=PATIENCE)
            self._running_group = dist.new_group(backend="gloo", timeout=TIMEOUT)

    def start_running(self) -> None:
        """Wait until every rank is ready. From then on, a rank that keeps the others waiting for long is an error."""
        if self.world_size > 1:
            self.gather(None)
            self._group = self._running_group

    def gather(self, value: T) -> list[T]:
        """Every rank's value."""
        values: list[Any] = [value] * self.world_size
        if self.world_size > 1:
            with noticing_lost_ranks():
                dist.all_gather_object(values, value, group=self._group)
        return values

    def sum(self, *numbers: int) -> list[int]:
        totals = torch.tensor(numbers)
        if self.world_size > 1:
            with noticing_lost_ranks():
                dist.all_reduce(totals, group=self._group)
        return totals.tolist()

    def require_same(self, facts: dict[str, Any]) -> None:
        first, *others = self.gather(facts)
        for rank, other in enumerate(others, 1):
            if differing := sorted(key for key in first.keys() | other.keys() if first.get(key) != other.get(key)):
                raise ConfigError(
                    f"ranks 0 and {rank} differ in: {', '.join(differing)}. "
                    "Every machine needs the same config, the same data and the same checkpoints."
                )

    def close(self) -> None:
        if self.world_size > 1:
            self.gather(None)
            dist.destroy_process_group()


@contextmanager
def noticing_lost_ranks() -> Iterator[None]:
    """Put into words gloo's report that a peer has gone, which is a plain RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        if not any(sign in str(error) for sign in ("by peer", "Broken pipe", "Timed out waiting")):
            raise
        raise LostRank(
            f"another rank has died or does not answer; its own log says why. ({str(error)[:200]}) "
            "To continue from the last checkpoint, run again with -resume auto."
        ) from error


def _claim_device(options: DeviceOptions, place: Place) -> torch.device:
    if not options.on_gpu:
        if place.local_size > 1 and "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(1, torch.get_num_threads() // place.local_size))
        _tune_cpu_memory()
        return torch.device("cpu")
    key = "gpu_ranks" if options.gpu_ranks else "device"
    if not torch.cuda.is_available():
        raise ConfigError(
            f"{key} asks for a GPU, but torch finds no CUDA device. To train on the CPU, add -device cpu."
        )
    if place.local_size > torch.cuda.device_count():
        raise ConfigError(
            f"this machine is to run {place.local_size} ranks but has {torch.cuda.device_count()} GPUs. "
            "Lower world_size and gpu_ranks, and raise accum_count to keep the size of an update."
        )
    torch.cuda.set_device(place.local_rank)
    return torch.device("cuda", place.local_rank)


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


def _meet(place: Place) -> dist.Store:
    if place.master is None:
        store, _, _ = next(dist.rendezvous("env://", timeout=TIMEOUT))
        return dist.PrefixStore(_fresh_prefix(store, place), store)
    listener = place.listener.detach() if place.listener else None
    try:
        return dist.TCPStore(*place.master, place.world_size, place.rank == 0, TIMEOUT, master_listen_fd=listener)
    except dist.DistError as error:
        raise OnTheFlyError(
            f"the {place.world_size} ranks did not all meet at {place.master[0]}:{place.master[1]} ({error}). "
            "Check master_ip and master_port, and that the machines' gpu_ranks together cover world_size."
        ) from error


def _fresh_prefix(store: dist.Store, place: Place) -> str:
    """Agree on a name that no earlier attempt has used.

    torchrun's store outlives restarts, with the addresses of dead ranks in it, and its machines count restarts
    differently. So each rank asks under a new name, and rank 0 answers until all have confirmed.
    """
    own = uuid.uuid4().hex
    if place.rank:
        store.set(f"onthefly/ask/{place.rank}", own)
        prefix = store.get(f"onthefly/answer/{own}").decode()
        store.set(f"onthefly/confirm/{prefix}/{place.rank}", "")
        return prefix
    for rank in range(1, place.world_size):
        while not store.check([f"onthefly/confirm/{own}/{rank}"]):
            store.set(f"onthefly/answer/{store.get(f'onthefly/ask/{rank}').decode()}", own)
            time.sleep(0.005)
    return own
