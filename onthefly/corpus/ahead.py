"""Fetching the shards that will be read next, while others are read."""

import os
import threading
from collections import deque
from contextlib import suppress
from typing import Any

from onthefly.corpus.index.shard_set import ShardSet
from onthefly.errors import OnTheFlyError


class Fetcher:
    """One corpus's thread for that, in one process. It lives only while it has work."""

    def __init__(self, sets: list[ShardSet]) -> None:
        self._sets = sets
        self._wanted: list[int] = []
        self._waiting: deque[int] = deque()
        self._thread: threading.Thread | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Fetcher, (self._sets,)

    def want(self, shards: list[int]) -> None:
        """Fetch these, instead of what was wanted before."""
        if shards != self._wanted:
            self._wanted, self._waiting = shards, deque(shards)
            self._waiting.rotate(os.getpid())  # so that producers fetch different ones at the same time
        if self._waiting and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._run, name="onthefly-fetcher", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        while waiting := self._waiting:
            number = waiting.popleft()
            with suppress(OnTheFlyError, OSError):  # the reader meets the same error, at its place in the stream
                for shards in self._sets:
                    shards.fetch(number)
