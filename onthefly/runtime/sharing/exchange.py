"""The exchange: builders take turns, and each sends every rank its batches of one bucket."""

import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle
from queue import SimpleQueue

import numpy as np

from onthefly.buckets.bucket import Bucket, Contents, Order
from onthefly.buckets.recipe import digest
from onthefly.errors import OnTheFlyError
from onthefly.runtime.crew import Crew
from onthefly.runtime.pool import Cancelled
from onthefly.runtime.ranks import LostRank
from onthefly.runtime.sharing.link import Topic
from onthefly.runtime.sharing.parcels import Parcels, opened
from onthefly.runtime.sharing.team import Team, out_of_step
from onthefly.stream.cursor import share
from onthefly.stream.numbering import Orders, Portion, number_batches
from onthefly.stream.state import Place, State, dump


@dataclass
class _Assignment:
    """The orders that are this rank's to build. One bucket at most waits for its turn."""

    orders: Iterable[Order]
    results: SimpleQueue[Bucket | BaseException] = field(default_factory=SimpleQueue)
    taken: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))
    dropped: bool = False

    def take(self) -> Bucket:
        result = self.results.get()
        self.taken.release()
        if isinstance(result, BaseException):
            raise result
        return result

    def drop(self) -> None:
        self.dropped = True
        self.results.put(Cancelled())
        self.taken.release()


class Exchange:
    """Every rank numbers all buckets, from their totals, and so knows whose turn it is and when a stage ends.

    In its turn a builder sends each rank one message: that rank's batches, or an error. Whatever ends the stream,
    even a call of `set_weights`, thus ends it at the same turn on all ranks, and no message is left over.
    """

    def __init__(self, team: Team, builders: Sequence[int], crew: Crew) -> None:
        self.phases, self._team, self._builders, self._crew = crew.phases, team, builders, crew
        self._mark = ""  # of the state that the stream started from
        self._builder, self._owing = 0, False  # of the last bucket, and whether the others still wait for that
        self._heard: Exception | None = None  # the last error that a builder sent
        self._task = _Assignment([])
        self._tasks: SimpleQueue[_Assignment | None] = SimpleQueue()
        # Producers must be looked after while the dealer's thread waits for other ranks.
        self._thread = threading.Thread(target=self._build, name="onthefly-builder", daemon=True)
        self._thread.start()

    def portions(self, state: State, held: Place | None, is_stale: Callable[[], bool]) -> Iterator[Portion]:
        self._mark, self._owing = digest(dump(replace(state, waited=0), self.phases)), False
        build, last_builder = partial(self._buckets, is_stale=is_stale), 0
        try:
            for portion in number_batches(self.phases, state, build, held, self._crew.check):
                builder = last_builder if portion.filler else self._builder
                if builder == self._team.rank:
                    yield self._hand_out(portion, state)
                else:
                    yield replace(portion, bucket=self._receive(builder)) if portion.filler else portion
                last_builder = builder if portion.stop > portion.place.first else last_builder
        except Exception as error:
            told = self._tell(error)
            if told is error:
                raise
            raise told from error
        finally:
            self.interrupt()

    def interrupt(self) -> None:
        self._task.drop()
        self._crew.interrupt()

    def require_alive(self) -> None:
        if failure := self._team.failure:
            raise LostRank(failure.message)

    def close(self) -> None:
        self._tasks.put(None)
        self._thread.join(10)

    def _buckets(self, orders: Orders, is_stale: Callable[[], bool]) -> Iterator[Bucket]:
        rank = self._team.rank
        if rank in self._builders:
            self.interrupt()
            self._task = _Assignment(orders.every(len(self._builders), self._builders.index(rank)))
            self._tasks.put(self._task)
        for builder in cycle(self._builders):
            self._builder, self._owing = builder, builder == rank
            if self._owing and is_stale():
                raise Cancelled
            yield self._task.take() if self._owing else self._receive(builder)

    def _build(self) -> None:
        with closing(self._crew):
            while task := self._tasks.get():
                try:
                    for bucket in self._crew.build(task.orders, partial(getattr, task, "dropped")):
                        task.results.put(bucket)
                        task.taken.acquire()
                except BaseException as error:
                    task.results.put(error)

    def _hand_out(self, portion: Portion, state: State) -> Portion:
        """Send the others their shares, the next builder first. A rank takes its own only once it owes nothing."""
        contents, size, self._owing = portion.bucket.contents, self._team.size, False
        assert isinstance(contents, Contents)
        # A state is taken between two rounds, and a stage ends between two updates.
        cuts = (np.arange((at - portion.place.first) % size, len(contents), size) for at in _alignments(state))
        totals = contents.totals(np.unique(np.concatenate([[0, len(contents)], *cuts])))
        parcels = Parcels(portion.bucket, totals)
        messages = ((rank, (self._mark, parcels.of(portion.numbers(rank, size)))) for rank in self._team.others())
        self._team.send(messages, Topic.BUCKETS)
        return share(portion, self._team.rank, size)

    def _receive(self, builder: int) -> Bucket:
        mark, parcel = self._team.receive(builder, Topic.BUCKETS)
        if mark != self._mark:
            raise self._team.fail(out_of_step(self._team.name(builder), self._team.name(self._team.rank)))
        if isinstance(parcel, Exception):
            self._heard = parcel
            raise parcel
        return opened(parcel)

    def _tell(self, error: Exception) -> Exception:
        """See to it that all ranks get an error at this turn, and give this rank's."""
        name = self._team.name(self._team.rank)
        if isinstance(error, Cancelled):  # only a rank that has not started anew as well will see this
            error = OnTheFlyError(out_of_step(name, "another rank"))
        elif not isinstance(error, OnTheFlyError):
            message = f"{name} failed:\n{''.join(traceback.format_exception(error))}"
            error = OnTheFlyError(message) if self._owing else self._team.fail(message)
        if self._owing:
            self._team.send(((rank, (self._mark, error)) for rank in self._team.others()), Topic.BUCKETS)
        elif error is not self._heard and not isinstance(error, LostRank):
            # Between two turns, as in mixing. If it has not struck the others too, they would wait for this rank.
            self._team.require_all(f"{name} cannot go on: {error}")
        return error


def _alignments(state: State) -> set[int]:
    return {state.place.index, state.updates.index}
