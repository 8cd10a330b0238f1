"""The ranks that share a stream: whether they are alive, in step and alike, and when all of them are done."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from onthefly.errors import ConfigError
from onthefly.runtime.ranks import LostRank
from onthefly.runtime.sharing.link import Link, Severed, Topic

log = logging.getLogger(__name__)
T = TypeVar("T")
BEAT_SECONDS = 3.0
NEWS_SECONDS = 3.0  # for the cause of a failure to come round
IN_STEP = "With group, all ranks must take batches, and call set_weights and load_state_dict alike at the same batch."


class Failure(NamedTuple):
    message: str
    orderly: bool = False  # a rank left and said so; those that want no more batches need not mind


class _Start(NamedTuple):
    """A rank started its stream anew so many times, the last when it had taken so many batches."""

    times: int = 0
    taken: int = 0
    rank: int = 0


class _Beat(NamedTuple):
    host: str
    closed: int  # how many ranks in a row, ending with the sender, have closed
    start: _Start  # the latest of any rank
    failure: Failure | None
    parting: bool = False  # whether any rank waits to leave; only then are the next two worked out
    least: int = 0  # portions that every rank from 0 to the sender has been dealt
    everywhere: int = 0  # portions that every rank has been dealt


class Team:
    """The ranks form a ring, in which each hears the heartbeat of the one before it and passes on any news.

    So a rank's work does not grow with their number, and whoever is cut off, the rank after it tells the rest.
    """

    def __init__(self, group: Any, timeout: float, logs_losses: bool = True) -> None:
        self.link, self._timeout, self._logs_losses = Link(group), timeout, logs_losses
        self.rank, self.size = self.link.rank, self.link.size
        self.taken = 0  # batches, which the loader counts
        self.dealt: Callable[[], int] = int  # portions, which the dealer counts
        self.failure: Failure | None = None
        self._before, self._period = (self.rank - 1) % self.size, min(BEAT_SECONDS, timeout / 8)
        self._heard, self._start, self._host = _Beat("", 0, _Start(), None), _Start(), socket.gethostname()
        self._silence, self._closing, self._parting = 0.0, False, False
        self._changed, self._spoken = threading.Condition(), threading.Event()
        jobs = (self._listen, self._speak, self._watch)
        self._threads = [threading.Thread(target=job, name="onthefly-team", daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    def name(self, rank: int) -> str:
        """As the launcher numbers it."""
        host = f" on {self._heard.host}" if rank == self._before and self._heard.host else ""
        return f"rank {self.link.global_ranks[rank]}{host}"

    def others(self) -> list[int]:
        """In the order of the ring."""
        return [(self.rank + step) % self.size for step in range(1, self.size)]

    def send(self, messages: Iterable[tuple[int, Any]], topic: Topic) -> None:
        with self._naming_the_cause():
            self.link.send(messages, topic)

    def receive(self, rank: int, topic: Topic) -> Any:
        with self._naming_the_cause():
            return self.link.receive(rank, topic)

    def agree(self, value: Any, decide: Callable[[list[Any]], T], topic: Topic = Topic.AGREEMENTS) -> T:
        """What rank 0 makes of all ranks' values. It waits for as long as they live."""
        if self.rank:
            self.send([(0, value)], topic)
            return self.receive(0, topic)
        decision = decide([value, *(self.receive(rank, topic) for rank in self.others())])
        self.send(((rank, decision) for rank in self.others()), topic)
        return decision

    def require_all(self, message: str) -> None:
        """End the team with this message, unless all ranks make this call within the timeout."""
        timer = threading.Timer(self._timeout, self.fail, [message])
        timer.daemon = True
        timer.start()
        try:
            self.agree(None, bool, Topic.ERRORS)
        finally:
            timer.cancel()

    def require_same(self, facts: Mapping[str, Any]) -> None:
        first = self.agree(None, lambda _: facts)
        differing = differences(first, facts)
        if found := self.agree(differing, lambda lists: next((each for each in enumerate(lists) if each[1]), None)):
            raise unlike(self.link.global_ranks[0], self.link.global_ranks[found[0]], found[1])

    def note_start(self) -> None:
        """This rank starts its stream anew, as all must after the same number of batches."""
        with self._changed:
            self._start = _Start(self._start.times + 1, self.taken, self.rank)
            self._changed.notify_all()

    def fail(self, message: str, orderly: bool = False) -> LostRank:
        """End the team on all ranks. The error tells of the first failure that this rank knows."""
        with self._changed:
            self.failure = self.failure or Failure(message, orderly)
            self._changed.notify_all()
            return LostRank(self.failure.message)

    def outcome(self, patience: float | None = None) -> Failure | None:
        """Wait until all ranks have closed or the team has failed, and give the failure."""
        with self._changed:
            self._changed.wait_for(self._is_over, patience)
            return self.failure

    def cause(self) -> Failure | None:
        """The failure behind a connection that has closed, once the news has come round."""
        return self.outcome(NEWS_SECONDS)

    def close(self, patience: float | None, owed: int = 0) -> None:
        """Wait until all ranks have closed, or the team has failed.

        Or else leave, `patience` seconds after every rank has been dealt `owed` portions.
        """
        try:
            with self._changed:
                self._closing, self._parting = True, owed > 0
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._is_over() or self._beat().everywhere >= owed)
            self.outcome(patience)
        finally:
            if not self._is_over():
                self.fail(
                    f"{self.name(self.rank)} has left the job before the others; its own log says why.", orderly=True
                )
            for thread in self._threads:  # one that gloo wakes while Python exits would abort the process
                if thread is not threading.current_thread():
                    thread.join(2 * NEWS_SECONDS)

    @contextmanager
    def _naming_the_cause(self) -> Iterator[None]:
        try:
            yield
        except Severed as error:
            self.cause()
            raise self._lose(error.rank, "closed its connections") from None

    def _lose(self, rank: int, how: str) -> LostRank:
        return self.fail(f"another rank has died or cannot be reached: {self.name(rank)} {how}.")

    def _beat(self) -> _Beat:
        closed = min(self._heard.closed + 1, self.size) if self._closing else 0
        heard = self._heard
        beat = _Beat(self._host, closed, max(self._start, heard.start, key=lambda start: start.times), self.failure)
        if not (self._parting or heard.parting):
            return beat
        if self.rank == 0:
            return beat._replace(parting=True, least=self.dealt(), everywhere=heard.least)
        return beat._replace(parting=True, least=min(heard.least, self.dealt()), everywhere=heard.everywhere)

    def _is_over(self) -> bool:
        return self.failure is not None or self._beat().closed == self.size

    def _listen(self) -> None:
        try:
            while not self._heard.failure and self._heard.closed < self.size:
                beat = self.link.receive(self._before, Topic.BEATS)
                with self._changed:
                    self._heard, self._silence, self.failure = beat, 0, self.failure or beat.failure
                    self._changed.notify_all()
        except Severed:
            if not self._is_over():
                self._lose(self._before, "closed its connections")

    def _speak(self) -> None:
        told, is_last = None, False
        with suppress(Severed):  # the rank after the lost one reports it
            while not is_last:
                with self._changed:
                    self._changed.wait_for(lambda: self._beat() != told, self._period)  # noqa: B023
                    told, is_last = self._beat(), self._is_over()
                self.link.send([((self.rank + 1) % self.size, told)], Topic.BEATS)
        self._spoken.set()

    def _watch(self) -> None:
        with self._changed:
            while not self._is_over():
                began = time.monotonic()
                self._changed.wait_for(self._is_over, self._period)
                self._silence += min(time.monotonic() - began, 2 * self._period)  # more: the whole job was suspended
                self._judge()
        if self._logs_losses and self.failure and not self.failure.orderly and not self._closing:
            log.error("%s", self.failure.message)  # the loop may be stuck in a collective, and never take another batch
        self._spoken.wait(NEWS_SECONDS)
        self.link.cut()

    def _judge(self) -> None:
        if self._is_over():
            return
        if self._silence > self._timeout:
            self._lose(self._before, f"has been silent for {self._timeout:g} seconds (rank_timeout)")
        start = self._heard.start
        if start.times > self._start.times and (self._closing or self.taken > start.taken):
            self.fail(out_of_step(self.name(start.rank), self.name(self.rank)))


def out_of_step(one: str, other: str) -> str:
    return f"{one} and {other} are not at the same place of the same stream. {IN_STEP}"


def differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in one.keys() | other.keys() if one.get(key) != other.get(key))


def unlike(one: int, other: int, keys: list[str]) -> ConfigError:
    more = f" and {len(keys) - 20:,} more" if len(keys) > 20 else ""
    return ConfigError(
        f"ranks {one} and {other} differ in: {', '.join(keys[:20])}{more}. "
        "Every machine needs the same config, the same data and the same checkpoints."
    )
