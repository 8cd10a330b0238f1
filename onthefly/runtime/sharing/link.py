"""Messages between the ranks of a process group, over gloo connections that nothing else uses."""

import io
import pickle
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from enum import IntEnum
from typing import Any

import torch
import torch.distributed as dist

from onthefly.runtime.ranks import LostRank

FOR_EVER = timedelta(days=365)  # heartbeats tell a lost rank from a busy one, which no timeout can
HEAD_BYTES = 1 << 20  # gloo takes a message that is shorter than its buffer, so most need only one transfer


class Topic(IntEnum):
    """Messages on one topic arrive in order. One thread at a time sends on it, and one receives."""

    BEATS = 0
    AGREEMENTS = 1
    BUCKETS = 2
    ERRORS = 3
    SILENCE = 4  # nobody sends


class Severed(Exception):
    """The connection to a rank has closed."""

    def __init__(self, rank: int) -> None:
        self.rank = rank


class Link:
    """All ranks of the group make it together.

    It takes only the group's store. So the group may be NCCL's and busy in another thread, and neither the ranks
    outside it nor torch's list of groups, whose names depend on the order of their making, are involved.
    """

    def __init__(self, group: Any) -> None:
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self.global_ranks: list[int] = dist.get_process_group_ranks(group)
        self._heads = {topic: torch.empty(HEAD_BYTES, dtype=torch.uint8) for topic in Topic}
        self._unfinished: list[Any] = []  # sends whose buffers gloo may still read
        store: Any = dist.PrefixStore(f"onthefly/{self.global_ranks[0]}", _store_of(group))
        try:
            store = dist.PrefixStore(fresh_prefix(store, self.rank, self.size), store)
            self._gloo: Any = dist.ProcessGroupGloo(store, self.rank, self.size, store.timeout)
        except RuntimeError as error:
            raise LostRank(
                f"the {self.size} ranks of the group did not all connect ({str(error)[:300]}). Each must make the "
                "loader. If they do, check GLOO_SOCKET_IFNAME, and that `ulimit -n` allows a connection to every rank."
            ) from error

    def send(self, messages: Iterable[tuple[int, Any]], topic: Topic) -> None:
        """Send each rank its message, all at once, and return when all are on their way."""
        pending, rank = [], self.rank
        try:
            for rank, message in messages:
                data = _packed(message)
                for part in filter(len, (data[:HEAD_BYTES], data[HEAD_BYTES:])):
                    pending.append((rank, self._gloo.send([torch.frombuffer(part, dtype=torch.uint8)], rank, topic)))
            for rank, work in pending:  # noqa: B007 (the handler names it)
                work.wait(FOR_EVER)
        except RuntimeError as error:
            self._unfinished += pending
            raise Severed(rank) from error

    def receive(self, rank: int, topic: Topic) -> Any:
        head = self._fill(self._heads[topic], rank, topic)
        size = int.from_bytes(head[:8], "little")
        if size <= HEAD_BYTES:
            return pickle.loads(head[8:size])
        rest = self._fill(torch.empty(size - HEAD_BYTES, dtype=torch.uint8), rank, topic)
        return pickle.loads(b"".join([head[8:], rest]))

    def cut(self) -> None:
        """Close all connections, which wakes the threads that wait on them. gloo does that when a wait times out."""
        with suppress(RuntimeError):
            self._gloo.recv_anysource([torch.empty(1)], Topic.SILENCE).wait(timedelta(milliseconds=1))

    def _fill(self, buffer: torch.Tensor, rank: int, topic: Topic) -> memoryview:
        try:
            self._gloo.recv([buffer], rank, topic).wait(FOR_EVER)
        except RuntimeError as error:
            raise Severed(rank) from error
        return buffer.numpy().data


def fresh_prefix(store: Any, rank: int, size: int) -> str:
    """Agree on a name that no earlier attempt has used.

    torchrun's store outlives restarts, with the addresses of dead ranks in it, and its machines count restarts
    differently. So each rank asks under a new name, and rank 0 answers until all have confirmed.
    """
    own = uuid.uuid4().hex
    if rank:
        store.set(f"onthefly/ask/{rank}", own)
        prefix = store.get(f"onthefly/answer/{own}").decode()
        store.set(f"onthefly/confirm/{prefix}/{rank}", "")
        return prefix
    missing, deadline = list(range(1, size)), time.monotonic() + store.timeout.total_seconds()
    while missing := [other for other in missing if not store.check([f"onthefly/confirm/{own}/{other}"])]:
        if time.monotonic() > deadline:
            raise dist.DistStoreError(f"rank {missing[0]} did not come within {store.timeout}")
        for other in missing:
            if store.check([f"onthefly/ask/{other}"]):
                store.set(f"onthefly/answer/{store.get(f'onthefly/ask/{other}').decode()}", own)
        time.sleep(0.01)
    return own


def _store_of(group: Any) -> Any:
    if hasattr(group, "get_group_store"):
        return group.get_group_store()
    return dist.distributed_c10d._get_process_group_store(group)  # older releases of torch have no public way


def _packed(message: Any) -> memoryview:
    """The whole size in eight bytes, and a pickle."""
    file = io.BytesIO()
    file.seek(8)
    pickle.dump(message, file, 5)
    data = file.getbuffer()
    data[:8] = len(data).to_bytes(8, "little")
    return data
