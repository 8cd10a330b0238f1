"""One consumer's line to the others."""

import json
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
from onthefly.model.devices import claim_device
from onthefly.training.distributed.launch import LostRank, Placement

T = TypeVar("T")

TIMEOUT = timedelta(hours=1)
"""For ranks to start, and to reach the same update. A rank that dies is noticed at once, by its closed sockets."""
PATIENCE = timedelta(days=30)
"""For ranks to open their corpora, which may mean indexing them."""


class Ranks:
    """Agreements go over gloo, between hosts, so they never wait for a GPU."""

    def __init__(self, options: DeviceOptions, place: Placement) -> None:
        self.rank, self.world_size = place.rank, place.world_size
        self.device = claim_device(options, place.local_rank, place.local_size)
        if self.world_size > 1:
            backend = options.gpu_backend if options.on_gpu else "gloo"
            store = _meet(place)
            # Ranks with different backends could form no group in which to find that out.
            _require_same(_exchange(store, place, {"device": self.device.type, "gpu_backend": backend}))
            dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.world_size, timeout=TIMEOUT)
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
        _require_same(self.gather(facts))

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


def _require_same(facts: list[dict[str, Any]]) -> None:
    first, *others = facts
    for rank, other in enumerate(others, 1):
        if differing := sorted(key for key in first.keys() | other.keys() if first.get(key) != other.get(key)):
            raise ConfigError(
                f"ranks 0 and {rank} differ in: {', '.join(differing)}. "
                "Every machine needs the same config, the same data and the same checkpoints."
            )


def _exchange(store: dist.Store, place: Placement, facts: dict[str, str]) -> list[dict[str, Any]]:
    """Every rank's facts. Rank 0 returns last, because the store may end with it."""
    ranks = range(place.world_size)
    store.set(f"onthefly/facts/{place.rank}", json.dumps(facts))
    found = [json.loads(store.get(f"onthefly/facts/{rank}")) for rank in ranks]
    store.set(f"onthefly/read/{place.rank}", "")
    if place.rank == 0:
        store.wait([f"onthefly/read/{rank}" for rank in ranks])
    return found


def _meet(place: Placement) -> dist.Store:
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


def _fresh_prefix(store: dist.Store, place: Placement) -> str:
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
