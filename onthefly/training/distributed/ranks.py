"""One consumer's line to the others."""

import json
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from onthefly.config.training import DeviceOptions
from onthefly.errors import OnTheFlyError
from onthefly.model.devices import claim_device
from onthefly.runtime.sharing.link import fresh_prefix
from onthefly.runtime.sharing.team import differences, unlike
from onthefly.training.distributed.launch import Placement

T = TypeVar("T")

TIMEOUT = timedelta(hours=1)
"""For ranks to start, and to reach the same update. A lost rank is noticed much sooner, by its heartbeat."""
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
            _require_same(store, place, {"device": self.device.type, "gpu_backend": backend})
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
            dist.all_gather_object(values, value, group=self._group)
        return values

    def sum(self, *numbers: int) -> list[int]:
        totals = torch.tensor(numbers)
        if self.world_size > 1:
            dist.all_reduce(totals, group=self._group)
        return totals.tolist()

    def close(self) -> None:
        if self.world_size > 1:
            self.gather(None)
            dist.destroy_process_group()


def _require_same(store: dist.Store, place: Placement, facts: dict[str, str]) -> None:
    """Rank 0 compares. It returns last, because the store may end with it."""
    ranks = range(place.world_size)
    store.set(f"onthefly/facts/{place.rank}", json.dumps(facts))
    if place.rank == 0:
        found = ((rank, differences(facts, json.loads(store.get(f"onthefly/facts/{rank}")))) for rank in ranks)
        store.set("onthefly/verdict", json.dumps(next((each for each in found if each[1]), None)))
    verdict = json.loads(store.get("onthefly/verdict"))
    store.set(f"onthefly/read/{place.rank}", "")
    if place.rank == 0:
        store.wait([f"onthefly/read/{rank}" for rank in ranks])
    if verdict:
        raise unlike(0, *verdict)


def _meet(place: Placement) -> dist.Store:
    if place.master is None:
        store, _, _ = next(dist.rendezvous("env://", timeout=TIMEOUT))
        return dist.PrefixStore(fresh_prefix(store, place.rank, place.world_size), store)
    listener = place.listener.detach() if place.listener else None
    open_store = partial(
        dist.TCPStore, *place.master, place.world_size, place.rank == 0, TIMEOUT, master_listen_fd=listener
    )
    try:
        try:
            return open_store()
        except NotImplementedError:  # in torch 2.6, only the older server takes a socket
            return open_store(use_libuv=False)
    except dist.DistError as error:
        raise OnTheFlyError(
            f"the {place.world_size} ranks did not all meet at {place.master[0]}:{place.master[1]} ({error}). "
            "Check master_ip and master_port, and that the machines' gpu_ranks together cover world_size."
        ) from error
