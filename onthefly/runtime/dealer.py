"""The dealer: a thread that goes through the stream and puts each rank's batches in that rank's queue."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from onthefly.buckets.bucket import Bucket
from onthefly.chain.location import Location
from onthefly.config.stream import RuntimeOptions
from onthefly.errors import OnTheFlyError
from onthefly.runtime.pool import Cancelled, MakeWorker, Pool
from onthefly.runtime.process import EarlyStart
from onthefly.stream.cursor import share
from onthefly.stream.numbering import Portion, number_batches
from onthefly.stream.phases import Phases
from onthefly.stream.state import State


class Dealer:
    """Serves the ranks of one machine. It reads ahead while every queue is short of `queue_size` batches."""

    def __init__(
        self,
        phases: Phases,
        state: State,
        ranks: Sequence[int],
        make_builder: MakeWorker[Bucket],
        early: EarlyStart | None = None,
    ) -> None:
        self._phases, self._state, self._make_builder = phases, state, make_builder
        self._options: RuntimeOptions = phases.plan.config
        self._pool = Pool(phases.plan, make_builder, self._options.num_workers, self._options.producer_timeout, early)
        self._queues: dict[int, deque[Portion]] = {rank: deque() for rank in ranks}
        self._changed = threading.Condition()
        self._ended = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="onthefly-dealer", daemon=True)
        self._thread.start()

    def take(self, rank: int) -> Portion | None:
        """The rank's share of the next bucket, or None at the end. An error comes at its place in the stream."""
        queue = self._queues[rank]
        with self._changed:
            self._changed.wait_for(lambda: queue or self._ended)
            self._changed.notify_all()
            if queue:
                return queue.popleft()
        if self._error is not None:
            raise self._error
        return None

    def close(self) -> None:
        self._pool.cancelled.set()
        with self._changed:
            self._changed.notify_all()
        if threading.current_thread() is not self._thread:
            self._thread.join(10)

    def _run(self) -> None:
        try:
            with self._pool:
                self._deal(self._portions())
        except Cancelled:
            self._error = OnTheFlyError("the loader was closed.")
        except BaseException as error:
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _portions(self) -> Iterator[Portion]:
        if self._options.num_workers:
            return number_batches(self._phases, self._state, self._pool.map)
        builder = self._make_builder(Location())
        return number_batches(self._phases, self._state, lambda orders: map(builder, orders))

    def _deal(self, portions: Iterable[Portion]) -> None:
        world_size = self._state.updates.world_size
        for portion in portions:
            shares = {rank: share(portion, rank, world_size) for rank in self._queues}
            with self._changed:
                for rank, queue in self._queues.items():
                    queue.append(shares[rank])
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._has_room() or self._pool.cancelled.is_set())
            if self._pool.cancelled.is_set():
                raise Cancelled

    def _has_room(self) -> bool:
        """Ranks take batches in step, so the one that is behind empties its queue without waiting for the others."""
        limit = self._options.queue_size * self._state.updates.world_size
        return all(sum(max(1, s.stop - s.place.index) for s in queue) < limit for queue in self._queues.values())
