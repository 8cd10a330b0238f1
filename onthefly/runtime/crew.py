"""A rank's own means of building buckets: its producers, or a builder in its process."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain, islice

from onthefly.buckets.bucket import Bucket, Order
from onthefly.chain.location import Location
from onthefly.runtime.pool import Cancelled, MakeWorker, Pool
from onthefly.runtime.process import EarlyStart
from onthefly.stream.cursor import share
from onthefly.stream.numbering import Portion, number_batches, stream_check
from onthefly.stream.phases import Phases
from onthefly.stream.state import Place, State

log = logging.getLogger(__name__)
SLOW_SECONDS = 30.0  # between two lines about a first bucket
STARTING = "starting and compiling"
LOOKS = 100  # at where the work is, in that time


class Crew:
    """Builds the whole stream, and keeps one rank's share. The thread that uses producers must also `close` them."""

    def __init__(
        self, phases: Phases, make_builder: MakeWorker[Bucket], rank: int = 0, early: EarlyStart | None = None
    ) -> None:
        self.phases, self.check = phases, stream_check(phases)
        self._make_builder, self._rank, self._warm = make_builder, rank, False
        ready = phases.plan.ready.get(phases.split)  # a builder in this process takes it, with its location
        self._location = ready.location if ready else Location()
        self._pool: Pool[Bucket] | None = None
        config = phases.plan.config
        if config.num_workers and phases.split == "train":
            self._pool = Pool(phases.plan, make_builder, config.num_workers, config.producer_timeout, early)

    def portions(self, state: State, held: Place | None, is_stale: Callable[[], bool] = bool) -> Iterator[Portion]:
        build = partial(self.build, is_cancelled=is_stale)
        for portion in number_batches(self.phases, state, build, held, self.check):
            yield share(portion, self._rank, state.updates.world_size)

    def build(self, orders: Iterable[Order], is_cancelled: Callable[[], bool]) -> Iterator[Bucket]:
        orders = iter(orders)
        if (order := next(orders, None)) is None:
            return
        orders = chain([order], orders)
        buckets = self._pool.map(orders, is_cancelled) if self._pool else self._build_here(orders, is_cancelled)
        if not self._warm:
            with self._telling_of_delay(sum(stop - start for start, stop in order.spans.values())):
                first = list(islice(buckets, 1))
            while first:
                self._warm = True
                yield first.pop()
        yield from buckets

    def interrupt(self) -> None:
        """Make the building ask at once whether it is still wanted."""
        if self._pool:
            self._pool.wake()

    def require_alive(self) -> None:
        """It waits for nothing but its producers, and those it replaces."""

    def close(self) -> None:
        if self._pool:
            self._pool.__exit__()

    @cached_property
    def _builder(self) -> Callable[[Order], Bucket]:
        return self._make_builder(self._location)

    def _build_here(self, orders: Iterable[Order], is_cancelled: Callable[[], bool]) -> Iterator[Bucket]:
        for order in orders:
            if is_cancelled():
                raise Cancelled
            yield self._builder(order)

    @contextmanager
    def _telling_of_delay(self, size: int) -> Iterator[None]:
        done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=[done, size], name="onthefly-delay", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def _watch(self, done: threading.Event, size: int) -> None:
        began, seen = time.monotonic(), Counter[str]()
        while not done.wait(SLOW_SECONDS / LOOKS):
            seen[_activity(next(iter(self._pool.locations() if self._pool else []), self._location))] += 1
            if seen.total() >= LOOKS:
                activity = seen.most_common(1)[0][0]
                advice = "" if activity == STARTING else f" A bucket_size below {size:,} gives the first batch sooner."
                seconds = time.monotonic() - began
                log.warning(
                    "The first bucket has taken %.0f seconds, of late mostly in %s.%s", seconds, activity, advice
                )
                seen.clear()


def _activity(location: Location) -> str:
    corpus, transform = location.place
    if location.excused:
        return STARTING
    return f'the transform {transform} of corpus "{corpus}"' if transform else "reading and batching"
