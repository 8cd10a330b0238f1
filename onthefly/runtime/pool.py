"""Supervised producers: orders in, results out in the same order, whatever happens to the processes."""

import logging
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from onthefly.buckets.bucket import Order
from onthefly.buckets.plan import Plan
from onthefly.buckets.recipe import Recipe
from onthefly.buckets.windows import draw_from
from onthefly.chain import location
from onthefly.errors import OnTheFlyError
from onthefly.runtime.process import EarlyStart, Process

log = logging.getLogger(__name__)
Result = TypeVar("Result")
MakeWorker = Callable[[location.Location], Callable[[Order], Result]]
ATTEMPTS = 3
TICK_MILLISECONDS = 100
START_SECONDS = 600  # allowed for starting and compiling, on top of `producer_timeout`


class Cancelled(Exception):
    """The pool was told to stop while it waited."""


@dataclass
class _Job:
    order: Order
    result: Any = None
    done: bool = False
    dropped: bool = False  # no longer wanted
    failures: int = 0
    waited: float = 0  # while the producer worked
    excused: float = 0  # while it started or compiled


@dataclass
class _Producer:
    process: Process
    job: _Job | None = None
    has_plan: bool = False


class Pool(Generic[Result]):
    """Use it from one thread, which must outlive it: on Linux the producers die with that thread."""

    def __init__(
        self,
        recipe: Recipe,
        make_worker: MakeWorker[Result],
        size: int,
        timeout: float,
        early: EarlyStart | None = None,
    ) -> None:
        self._recipe, self._size, self._timeout, self._early = recipe, size, timeout, early
        self._greeting = (recipe, make_worker)
        self._producers: list[_Producer] = []
        self._warm = False  # until then one producer works alone, so that kernels are compiled once
        self.cancelled = threading.Event()
        self._bell, self._ear = socket.socketpair()
        self._bell.setblocking(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        while self._producers:
            self._producers.pop().process.stop()
        self._bell.close()
        self._ear.close()

    def wake(self) -> None:
        """Make `map` ask at once whether it is cancelled. Any thread may call this."""
        with suppress(OSError):
            self._bell.send(b".")

    def locations(self) -> list[location.Location]:
        return [producer.process.location for producer in [*self._producers]]

    def map(self, orders: Iterable[Order], is_cancelled: Callable[[], bool] = bool) -> Iterator[Result]:
        """The result of each order. What was still being built for an earlier call is thrown away."""
        self._drop_jobs()
        jobs: deque[_Job] = deque()
        orders = iter(orders)
        while True:
            if self.cancelled.is_set() or is_cancelled():
                self._drop_jobs()
                raise Cancelled
            self._issue(jobs, orders)
            if jobs and jobs[0].done:
                result = jobs.popleft().result
                if isinstance(result, Exception):
                    raise result
                self._issue(jobs, orders)
                yield result
            elif not any(producer.job for producer in self._producers):
                return
            else:
                self._wait()

    def _drop_jobs(self) -> None:
        """A producer that gets None in the middle of a bucket gives that up, and answers None."""
        for producer in self._producers:
            if producer.job and not producer.job.dropped:
                producer.job.dropped = True
                if producer.has_plan:
                    with suppress(OSError):
                        producer.process.channel.send(None)

    def _issue(self, jobs: deque[_Job], orders: Iterator[Order]) -> None:
        """Give idle producers work, with at most one result per producer waiting for its turn."""
        while len(jobs) < 2 * self._size:
            idle = next((producer for producer in self._producers if producer.job is None), None)
            if idle is None and len(self._producers) >= (self._size if self._warm else 1):
                return
            if (order := next(orders, None)) is None:
                return
            jobs.append(_Job(order))
            self._assign(idle or self._spawn(), jobs[-1])

    def _spawn(self) -> _Producer:
        self._producers.append(_Producer((self._early and self._early.take()) or Process(self._timeout)))
        return self._producers[-1]

    def _assign(self, producer: _Producer, job: _Job) -> None:
        producer.job, job.waited, job.excused = job, 0, 0
        if producer.has_plan:
            with suppress(OSError):  # `_wait` finds out that it is dead
                producer.process.channel.send(job.order)

    def _wait(self) -> None:
        """Take in what has arrived. Only the time spent here counts towards the timeout, so a full queue does not."""
        busy = {producer.process.channel.socket.fileno(): producer for producer in self._producers if producer.job}
        poll = select.poll()
        for descriptor in [*busy, self._ear.fileno()]:
            poll.register(descriptor, select.POLLIN)
        started = time.monotonic()
        ready = dict(poll.poll(TICK_MILLISECONDS))
        elapsed = min(time.monotonic() - started, 1)  # more means that the whole job was suspended
        if self._ear.fileno() in ready:
            self._ear.recv(4096)
        for descriptor, producer in busy.items():
            job = producer.job
            assert job is not None
            if descriptor in ready:
                self._receive(producer, job)
                continue
            job.excused += elapsed * producer.process.location.excused
            job.waited += elapsed * (not producer.process.location.excused)
            if job.waited > self._timeout or job.excused > self._timeout + START_SECONDS:
                self._replace(producer, job, f"took more than {self._timeout:g} seconds (producer_timeout)")

    def _receive(self, producer: _Producer, job: _Job) -> None:
        try:
            message = producer.process.channel.receive()
            if producer.has_plan:
                job.result, job.done, producer.job = message, True, None
                self._warm |= message is not None
            else:  # it has started, and will read a large plan without keeping us waiting
                producer.process.channel.send(self._greeting)
                producer.process.channel.send(job.order)
                producer.has_plan = True
        except (OSError, EOFError):
            self._replace(producer, job, producer.process.fate())

    def _replace(self, producer: _Producer, job: _Job, fate: str) -> None:
        producer.process.stop()
        self._producers.remove(producer)
        if job.dropped:
            return
        job.failures += 1
        if job.failures >= ATTEMPTS:
            where = _whereabouts(self._recipe, job.order, producer.process.location)
            raise OnTheFlyError(
                f"{ATTEMPTS} producers in a row failed on the same bucket; the last {fate}, on "
                f"{where}. Check the memory and that transform."
            )
        log.warning("A producer %s. Another takes its place, and the stream is unchanged.", fate)
        self._assign(self._spawn(), job)


def _whereabouts(recipe: Recipe, order: Order, left: location.Location) -> str:
    name, transform = left.place
    inside = f", in the transform {transform}" if transform else ""
    if left.line:
        return f'corpus "{name}", line {left.line:,}{inside}'
    names = [name] if name in order.spans else list(order.spans)[:5]
    return "; ".join(_lines(recipe, order, name) for name in names) + inside


def _lines(recipe: Recipe, order: Order, name: str) -> str:
    (start, stop), size = order.spans[name], recipe.corpora[name].size
    if not isinstance(recipe, Plan) or recipe.sizes[name] != size or not recipe.config.data[name].shuffle:
        return f'corpus "{name}", {stop - start:,} lines from position {start:,}'
    first = (
        draw_from(recipe.corpora[name], order.seed, size, start, min(stop, start + 8), recipe.config.shuffle_block) + 1
    )
    more = f" and {stop - start - len(first):,} more" if stop - start > len(first) else ""
    return f'corpus "{name}", lines {", ".join(map(str, first))}{more} (epoch {start // size})'
