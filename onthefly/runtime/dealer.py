"""The dealer: a thread that walks the stream and puts each rank's batches in that rank's queue."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from onthefly.errors import OnTheFlyError
from onthefly.runtime.pool import Cancelled, MakeWorker, Pool
from onthefly.runtime.process import EarlyStart
from onthefly.stream.bucket import Bucket
from onthefly.stream.course import Course
from onthefly.stream.feed import share
from onthefly.stream.state import State
from onthefly.stream.walk import Stretch, walk
from onthefly.transforms.trail import Trail


class Dealer:
    """Serves the ranks of one machine. It reads ahead while every queue is short of `queue_size` batches."""

    def __init__(
        self,
        course: Course,
        state: State,
        ranks: Sequence[int],
        make_builder: MakeWorker[Bucket],
        early: EarlyStart | None = None,
    ) -> None:
        self._course, self._state, self._make_builder = course, state, make_builder
        self._pool = Pool(course.plan, make_builder, course.plan.config.num_workers, early)
        self._queues: dict[int, deque[Stretch]] = {rank: deque() for rank in ranks}
        self._changed = threading.Condition()
        self._ended = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="onthefly-dealer", daemon=True)
        self._thread.start()

    def take(self, rank: int) -> Stretch | None:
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
                self._deal(self._stretches())
        except Cancelled:
            self._error = OnTheFlyError("the loader was closed.")
        except BaseException as error:
            self._error = error
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _stretches(self) -> Iterator[Stretch]:
        if self._course.plan.config.num_workers:
            return walk(self._course, self._state, self._pool.map)
        builder = self._make_builder(self._course.plan, Trail())
        return walk(self._course, self._state, lambda orders: map(builder, orders))

    def _deal(self, stretches: Iterable[Stretch]) -> None:
        world_size = self._state.clock.world_size
        for stretch in stretches:
            shares = {rank: share(stretch, rank, world_size) for rank in self._queues}
            with self._changed:
                for rank, queue in self._queues.items():
                    queue.append(shares[rank])
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._has_room() or self._pool.cancelled.is_set())
            if self._pool.cancelled.is_set():
                raise Cancelled

    def _has_room(self) -> bool:
        """Ranks take batches in step, so the one that is behind empties its queue without waiting for the others."""
        limit = self._course.plan.config.queue_size * self._state.clock.world_size
        return all(sum(max(1, s.stop - s.place.index) for s in queue) < limit for queue in self._queues.values())
