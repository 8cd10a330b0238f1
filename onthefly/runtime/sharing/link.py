"""Messages between the ranks of a process group, over gloo connections that nothing else uses."""

import pickle
import time
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from enum import IntEnum
from typing import Any

import numpy as np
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
    SILENCE = 3  # nobody sends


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
        self._heads = {topic: np.empty(HEAD_BYTES, np.uint8) for topic in Topic}
        self._unfinished: list[Any] = []  # sends whose buffers gloo may still read
        store: Any = dist.PrefixStore(
            f"onthefly/{self.global_ranks[0]}", dist.distributed_c10d._get_process_group_store(group)
        )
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
                    pending.append((rank, self._gloo.send([torch.from_numpy(part)], rank, topic)))
            for rank, work in pending:  # noqa: B007 (the handler names it)
                work.wait(FOR_EVER)
        except RuntimeError as error:
            self._unfinished += pending
            raise Severed(rank) from error

    def receive(self, rank: int, topic: Topic) -> Any:
        head = self._fill(self._heads[topic], rank, topic)
        data = np.empty(head[:8].view(np.int64)[0], np.uint8)
        data[:HEAD_BYTES] = head[: len(data)]
        if len(data) > HEAD_BYTES:
            self._fill(data[HEAD_BYTES:], rank, topic)
        return _unpacked(data)

    def cut(self) -> None:
        """Close all connections, which wakes the threads that wait on them. gloo does that when a wait times out."""
        with suppress(RuntimeError):
            self._gloo.recv_anysource([torch.empty(1)], Topic.SILENCE).wait(timedelta(milliseconds=1))

    def _fill(self, array: np.ndarray, rank: int, topic: Topic) -> np.ndarray:
        try:
            self._gloo.recv([torch.from_numpy(array)], rank, topic).wait(FOR_EVER)
        except RuntimeError as error:
            raise Severed(rank) from error
        return array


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


def _packed(message: Any) -> np.ndarray:
    """The whole size, the number of parts and their sizes, a pickle, and its arrays, each aligned to eight bytes."""
    buffers: list[pickle.PickleBuffer] = []
    parts: list[Any] = [pickle.dumps(message, 5, buffer_callback=buffers.append)]
    parts += [buffer.raw() for buffer in buffers]
    sizes = np.array([0, len(parts), *map(len, parts)], np.int64)
    sizes[0] = sizes.nbytes + sum(len(part) + -len(part) % 8 for part in parts)
    padded = (piece for part in parts for piece in (part, bytes(-len(part) % 8)))
    return np.frombuffer(bytearray().join([sizes.tobytes(), *padded]), np.uint8)


def _unpacked(data: np.ndarray) -> Any:
    count = int(data[8:16].view(np.int64)[0])
    start, parts = 8 * (count + 2), []
    sizes: Sequence[int] = data[16:start].view(np.int64).tolist()
    for size in sizes:
        parts.append(data.data[start : start + size])
        start += size + -size % 8
    return pickle.loads(parts[0], buffers=parts[1:])
