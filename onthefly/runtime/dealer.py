"""The dealer: a thread that goes through the stream ahead of its rank, and queues that rank's batches."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Protocol

from onthefly.errors import OnTheFlyError
from onthefly.runtime.pool import Cancelled
from onthefly.stream.numbering import Portion
from onthefly.stream.phases import Phases
from onthefly.stream.state import Place, State

TICK_SECONDS = 0.5


class Supplier(Protocol):
    """Where a rank's batches come from: its own `Crew`, or an `Exchange` with other ranks."""

    phases: Phases

    def portions(self, state: State, held: Place | None, is_stale: Callable[[], bool]) -> Iterator[Portion]:
        """The rank's share of each bucket. It ends soon after it has become stale, perhaps with an error."""

    def interrupt(self) -> None:
        """Notice that the portions have become stale. Another thread calls this."""

    def require_alive(self) -> None:
        """Raise if more portions cannot come. Another thread calls this."""

    def close(self) -> None: ...


@dataclass
class _Run:
    """The stream from one state on."""

    state: State
    held: Place | None
    queue: deque[tuple[int, Portion]] = field(default_factory=deque)  # each with its count among all that were dealt
    stale: bool = False  # a later run has taken its place
    ended: bool = False
    error: BaseException | None = None


class Dealer:
    """Reads ahead while its queue is short of `queue_size` batches. Its producers live from one `start` to the next."""

    def __init__(self, supplier: Supplier) -> None:
        self._supplier, self._queue_size = supplier, supplier.phases.plan.config.queue_size
        self._runs: deque[_Run] = deque()  # that the thread has yet to begin
        self._latest: _Run | None = None
        self._changed = threading.Condition()
        self._discarding = self._closed = False
        self.dealt = self.taken = 0  # the count of the last portion that was dealt, and that was taken
        self._thread = threading.Thread(target=self._work, name="onthefly-dealer", daemon=True)
        self._thread.start()

    def start(self, state: State, held: Place | None = None) -> None:
        """Drop what was read ahead, and deal from this state on; see `number_batches` for `held`."""
        with self._changed:
            self._drop_latest()
            self._latest = _Run(state, held)
            self._runs.append(self._latest)

    def take(self) -> Portion | None:
        """The rank's share of the next bucket, or None at the end. An error comes at its place in the stream."""
        run = self._latest
        assert run is not None
        with self._changed:
            while not self._changed.wait_for(lambda: run.queue or run.ended, TICK_SECONDS):
                self._supplier.require_alive()
            self._changed.notify_all()
            if run.queue:
                self.taken, portion = run.queue.popleft()
                return portion
        if run.error is not None:
            raise run.error
        return None

    def discard(self) -> None:
        """The rank takes no more batches. Go on without it, for the sake of the ranks that do."""
        with self._changed:
            self._discarding = True
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._drop_latest()
        if threading.current_thread() is not self._thread:
            self._thread.join(10)

    def _drop_latest(self) -> None:
        if self._latest is not None:
            self._latest.stale = True
            self._latest.queue.clear()
            self._supplier.interrupt()
        self._changed.notify_all()

    def _work(self) -> None:
        with closing(self._supplier):
            while run := self._next_run():
                try:
                    self._deal(run)
                except Cancelled:
                    run.error = OnTheFlyError("the loader was closed.")
                except BaseException as error:
                    run.error = error
                with self._changed:
                    run.ended = True
                    self._changed.notify_all()

    def _next_run(self) -> _Run | None:
        with self._changed:
            self._changed.wait_for(lambda: self._runs or self._closed)
            return None if self._closed else self._runs.popleft()

    def _deal(self, run: _Run) -> None:
        for portion in self._supplier.portions(run.state, run.held, lambda: run.stale):
            with self._changed:
                self.dealt += 1
                if not (run.stale or self._discarding):
                    run.queue.append((self.dealt, portion))
                    self._changed.notify_all()
                    self._changed.wait_for(lambda: run.stale or self._discarding or self._has_room(run))

    def _has_room(self, run: _Run) -> bool:
        """It counts the batches of all ranks, so that the dealers of a job read equally far ahead."""
        limit = self._queue_size * run.state.updates.world_size
        return sum(max(1, portion.stop - portion.place.index) for _, portion in run.queue) < limit
