"""Indexing many files on several cores.

Helper processes only fill the cache. The process that wants a shard then finds it there, or else indexes it itself.
So it alone reports errors, in the order of the files, and a format that helpers cannot import works all the same.
"""

import logging
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import IO, Any

from onthefly.corpus.cache.room import CacheFull
from onthefly.corpus.index.indexer import Indexer, Part
from onthefly.corpus.index.shard import Shard
from onthefly.errors import OnTheFlyError
from onthefly.importing import without_collection
from onthefly.progress import progress, reporting_to

ALONE_SECONDS = 1.0  # about what a helper needs to start
LEAST_BYTES = 16 << 20  # less is never worth starting one
_BYTES_FOR_A_FILE = 1 << 16  # take about as long as making an entry
MOST_HELPERS = 31
# Not multiprocessing, which would import the user's script and with it torch.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from onthefly.corpus.index.helpers import serve; serve()"


@dataclass
class _Task:
    indexer: Indexer
    part: Part
    shard: Shard | None = None
    done: bool = False  # or tried
    reported: int = 0  # bytes

    @property
    def size(self) -> int:
        return sum(source.size for source in self.part.sources)


class Indexing(ExitStack):
    """Gives the shards of these parts. Those that the cache lacks are indexed meanwhile, under one progress bar."""

    @without_collection()
    def __init__(self, parts: Iterable[tuple[Indexer, Part]]) -> None:
        super().__init__()
        self._tasks = {(indexer, part.key, part.place): _Task(indexer, part) for indexer, part in parts}
        self._waiting: deque[_Task] = deque()
        for task in self._tasks.values():
            with suppress(OnTheFlyError):  # it is raised again in its turn
                task.shard = task.indexer.cached(task.part)
            if task.shard is None:
                self._waiting.append(task)
        self._changed, self._ended = threading.Condition(), False
        self._helpers: list[subprocess.Popen[bytes]] = []
        self._pickled = cache(pickle.dumps)
        self._advance: Callable[[int], object] = int

    def __enter__(self) -> "Indexing":
        if self._waiting:
            self._advance = self.enter_context(progress("Indexing", sum(task.size for task in self._waiting), "B"))
        else:  # no parser will leave garbage, and the objects of all files would be gone through again and again
            self.enter_context(without_collection())
        if sum(task.size + _BYTES_FOR_A_FILE for task in islice(self._waiting, 1, None)) > LEAST_BYTES:
            timer = threading.Timer(ALONE_SECONDS, self._start_helpers)
            timer.start()
            self.callback(self._stop_helpers)
            self.callback(timer.cancel)
        return self

    def shard(self, indexer: Indexer, part: Part) -> Shard:
        if (task := self._tasks.get((indexer, part.key, part.place))) is None:
            return indexer.index(part)
        try:
            return self._finished(task)
        except CacheFull:
            if not self._helpers:
                raise
        self._stop_helpers()  # they may hold the room, which is enough for one file at a time
        return self._index(task)

    def _finished(self, task: _Task) -> Shard:
        while not (task.shard or task.done):
            if (other := self._next()) is task:
                self._index(task)
            elif other:  # rather than wait for a helper
                with suppress(OnTheFlyError):  # it is raised again in its turn
                    self._index(other)
            else:
                with self._changed:
                    self._changed.wait_for(lambda: task.done)
        return task.shard or self._index(task)

    def _next(self) -> _Task | None:
        with self._changed:
            return self._waiting.popleft() if self._waiting else None

    def _index(self, task: _Task) -> Shard:
        task.done = True
        with reporting_to(lambda amount: self._report(task, amount)):
            task.shard = task.indexer.index(task.part)
        self._report(task, task.size)
        return task.shard

    def _report(self, task: _Task, amount: int) -> None:
        with self._changed:
            amount = min(amount, task.size - task.reported)
            task.reported += amount
            self._advance(amount)

    def _start_helpers(self) -> None:
        for _ in range(min(spare_cores(), MOST_HELPERS, len(self._waiting))):
            with self._changed, suppress(OSError):  # fewer will do
                if self._ended:
                    return
                self._helpers.append(
                    subprocess.Popen(
                        [sys.executable, "-c", _PROGRAM, *map(os.path.abspath, sys.path)],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.DEVNULL,
                        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                    )
                )
                threading.Thread(target=self._supply, args=(self._helpers[-1],), daemon=True).start()

    def _stop_helpers(self) -> None:
        with self._changed:
            self._ended = True
        for helper in self._helpers:
            helper.kill()
        for helper in self._helpers:
            with suppress(subprocess.TimeoutExpired):  # one that hangs in a file system dies only when that answers
                helper.wait(5)
        self._helpers.clear()

    def _supply(self, helper: "subprocess.Popen[bytes]") -> None:
        """Give one helper task after task, until they run out or it dies."""
        assert helper.stdin
        assert helper.stdout
        with suppress(OSError, EOFError, pickle.UnpicklingError), helper.stdout as answers, helper.stdin as requests:
            pickle.load(answers)  # it has started
            known = None
            while task := self._next():
                try:
                    try:
                        request = task.indexer is not known and self._pickled(task.indexer), pickle.dumps(task.part)
                    except Exception:  # the classes of a registered format may fail in any way
                        continue
                    _send(requests, request)
                    known = task.indexer
                    self._follow(task, answers)
                finally:
                    with self._changed:
                        task.done = True
                        self._changed.notify_all()

    def _follow(self, task: _Task, answers: IO[bytes]) -> None:
        while (answer := pickle.load(answers)) is not None:
            if isinstance(answer, int):
                self._report(task, answer)
            else:
                logging.getLogger(answer[0]).log(answer[1], "%s", answer[2])


def spare_cores() -> int:
    """The ranks of a machine want the same files, so only the first has helpers."""
    if os.environ.get("LOCAL_RANK", "0") != "0":
        return 0
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1) - 1


def serve() -> None:
    """A helper's life. It answers a task with the bytes that it reads, its warnings, and then None."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a format may print

    def answer(message: Any) -> None:
        try:
            _send(answers, message)
        except BrokenPipeError:  # the parent is gone
            sys.exit()

    class Forward(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            answer((record.name, record.levelno, record.getMessage()))

    logging.getLogger("onthefly").addHandler(Forward(logging.WARNING))
    indexer = None
    while True:
        answer(None)
        new_indexer, part = pickle.load(sys.stdin.buffer)
        with suppress(Exception), reporting_to(answer):  # the parent meets the same error
            if new_indexer:
                indexer = None
                indexer = pickle.loads(new_indexer)
            if indexer:
                indexer.index(pickle.loads(part))


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()
