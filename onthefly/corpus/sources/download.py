"""Fetching a file whole or not at all, over connections that fail. What a server's errors mean is up to its caller."""

import logging
import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from time import sleep
from typing import TypeVar

import xxhash

from onthefly.corpus.sources.compression import Chunks
from onthefly.errors import DataError

log = logging.getLogger(__name__)
PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0, 15.0)  # seconds, before each attempt after the first
LONGEST_PAUSE = 120.0
Result = TypeVar("Result")


class FetchFailure(Exception):
    """Why an attempt failed, in words that hold no secret. It never reaches the user as it is."""

    def __init__(self, reason: str, passing: bool = True, wait: float = 0) -> None:
        super().__init__(reason)
        self.passing = passing  # whether another attempt may do better
        self.wait = wait  # seconds that the server asks for


@dataclass(frozen=True)
class RemoteFile:
    url: str = field(repr=False)  # as it must be sent, secrets and all
    size: int  # 0 if unknown
    state: str  # changes whenever the content may have


@dataclass(frozen=True)
class Reply:
    """A file's bytes from `start` on. Only a file known to be the same as in the last reply may start after 0."""

    start: int
    size: int | None  # of the whole file
    pieces: Chunks


class Retries:
    """Pauses that grow, until it is time to give up."""

    def __init__(self, label: str) -> None:
        self._label = label
        self.failures = 0

    def pause(self, failure: FetchFailure) -> None:
        if not failure.passing or self.failures == len(PAUSES):
            raise cannot_fetch(self._label, failure, self.failures + 1) from None
        # Jobs that fail together should not all come back together.
        seconds = min(max(PAUSES[self.failures] * random.SystemRandom().uniform(0.75, 1), failure.wait), LONGEST_PAUSE)
        self.failures += 1
        log.warning("Fetching %s failed (%s). Trying again in %.1f s.", self._label, failure, seconds)
        sleep(seconds)


def cannot_fetch(label: str, failure: FetchFailure, attempts: int = 1) -> DataError:
    tried = f" in {attempts} attempts" if attempts > 1 else ""
    remedy = "Check the address and the network" if failure.passing else "Check the address and your access to it"
    return DataError(f"cannot fetch {label}{tried}: {failure}. {remedy}.")


def retried(attempt: Callable[[], Result], label: str, can_do_without: Callable[[], bool]) -> Result:
    """The first failure is passed on as it is if the caller can do without the result."""
    retries = Retries(label)
    while True:
        try:
            return attempt()
        except FetchFailure as failure:
            if can_do_without():
                raise
            retries.pause(failure)


def download(request: Callable[[int], AbstractContextManager[Reply]], label: str) -> Chunks:
    """Each byte of a file once, or else an error. `request` asks for the file from a byte on."""
    received, retries = _Received(label), Retries(label)
    while True:
        before = received.size
        try:
            with request(before) as reply:
                yield from received.news_in(reply)
            return
        except FetchFailure as failure:
            if received.size > before:  # a large file may well need many connections
                retries.failures = 0
            retries.pause(failure)


def changed(label: str) -> DataError:
    return DataError(f"{label} changed on its server while it was in use. Start the job again once it stays as it is.")


class _Received:
    """The bytes that were handed on. They cannot be taken back, so a reply that starts over must begin with them."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._digest = xxhash.xxh3_128()
        self.size = 0

    def news_in(self, reply: Reply) -> Chunks:
        place, repeated = reply.start, xxhash.xxh3_128()
        for piece in reply.pieces:
            if known := min(self.size - place, len(piece)):
                repeated.update(piece[:known])
                if place + known == self.size and repeated.digest() != self._digest.digest():
                    raise changed(self._label)
            place += len(piece)
            if reply.size is not None and place > reply.size:
                raise changed(self._label)
            if news := piece[known:]:
                self._digest.update(news)
                self.size += len(news)
                yield news
        if reply.size is not None and reply.size < self.size:
            raise changed(self._label)
        if place < max(reply.size or 0, self.size):
            whole = f" of {reply.size:,}" if reply.size else ""
            raise FetchFailure(f"the download ended after {place:,}{whole} bytes")
