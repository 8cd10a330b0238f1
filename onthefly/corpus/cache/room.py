"""Keeping the cache within `max_cache_bytes`, however many processes write to it.

A writer reserves room before it uses it, by making its file that long. A ledger has the total, so that a reservation
need not look at every file. It is counted afresh now and then, since killed jobs and those without a limit leave it
wrong.
"""

import os
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

from onthefly.corpus.cache.entry import in_bytes
from onthefly.corpus.cache.names import SHELVES, SPARED, TEXT, names_in, remove_unused
from onthefly.errors import DataError
from onthefly.locks import POLL_SECONDS, exclusively

Result = TypeVar("Result")
LEDGER = "usage"
RECOUNT_SECONDS = 60
_RECORD = struct.Struct("<qd")  # the bytes in use, and when they were last counted
# Of a folder with many files, a share goes beyond the need, so that it is seldom listed. Few files may be large ones.
_MANY_FILES, _FURTHER = 256, 16
_counted: set[Path] = set()  # the folders that this process has counted


class CacheFull(DataError):
    """What is in use leaves no room for an entry."""


def until_room(attempt: Callable[[], Result], patience: float) -> Result:
    """Repeat `attempt` while it raises `CacheFull`, for up to `patience` seconds."""
    began = time.monotonic()
    while True:
        try:
            return attempt()
        except CacheFull:
            if (waited := time.monotonic() - began) >= patience:
                raise
        time.sleep(min(POLL_SECONDS + waited / 4, 2))


class Reservation:
    """Room for one file in the cache `folder`.

    It waits `patience` seconds for others to give up theirs, and may exceed the limit by `overdraft` if they do not.
    """

    def __init__(self, folder: Path, limit: int, file: IO[bytes], about: str, patience: float, overdraft: int) -> None:
        self._folder, self._limit, self._file, self._about = folder, limit, file, about
        self._patience, self._overdraft, self._size = patience, overdraft, 0

    def grow(self, size: int) -> None:
        """Make sure of room for `size` bytes in all."""
        if size <= self._size or (self._size and self._take(size + min(size, self._limit // 8) // 8, 0)):
            return
        until_room(lambda: self._demand(size), self._patience if size <= self._limit else 0)

    def _demand(self, size: int) -> None:
        if not self._take(size, self._overdraft):
            raise CacheFull(
                f"max_cache_bytes is {self._limit:,}, and what is in use in {self._folder} leaves no room for "
                f"{self._about}, which needs at least {in_bytes(size)}. Raise it, or set shuffle_shards. "
                "Jobs that share a cache need room for a window each."
            )

    def shrink(self, size: int) -> None:
        """Give back all but `size` bytes."""
        with self._ledger() as ledger:
            self._resize(ledger, size)

    def _take(self, size: int, overdraft: int) -> bool:
        if size > self._limit + overdraft:
            return False
        with self._ledger() as ledger:
            most = self._limit - (size - self._size)
            for shelf in (TEXT, SPARED):
                if ledger.used > most:
                    ledger.used -= _evict(self._folder / shelf, ledger.used - most)
                if ledger.used > most and shelf == TEXT:
                    ledger.recount()
            if ledger.used > most + overdraft:
                return False
            self._resize(ledger, size)
        return True

    def _resize(self, ledger: "_Ledger", size: int) -> None:
        os.ftruncate(self._file.fileno(), size)
        ledger.used, self._size = ledger.used + size - self._size, size

    @contextmanager
    def _ledger(self) -> Iterator["_Ledger"]:
        with open(os.open(self._folder / LEDGER, os.O_RDWR | os.O_CREAT, 0o666), "r+b", 0) as file, exclusively(file):
            ledger = _Ledger(self._folder, file.read(_RECORD.size))
            yield ledger
            os.pwrite(file.fileno(), _RECORD.pack(ledger.used, ledger.counted), 0)


class _Ledger:
    def __init__(self, folder: Path, record: bytes) -> None:
        self._folder = folder
        self.used, self.counted = _RECORD.unpack(record.ljust(_RECORD.size, b"\0"))
        if folder not in _counted or not 0 <= time.time() - self.counted < RECOUNT_SECONDS:
            self.recount()

    def recount(self) -> None:
        files = [file for shelf in SHELVES for file in _files(self._folder / shelf)]
        self.used, self.counted = _RECORD.size + sum(size for _, size, _ in files), time.time()
        _counted.add(self._folder)


def _evict(folder: Path, wanted: int) -> int:
    """Free `wanted` bytes, first of the files that were needed longest ago. Returns the bytes freed."""
    files = sorted(_files(folder), key=lambda file: (not file[2].endswith(".partial"), file))
    freed, further = 0, (len(files) - _MANY_FILES) // _FURTHER
    for _, size, name in files:
        if freed >= wanted and (further := further - 1) < 0:
            break
        with suppress(PermissionError):  # another user's
            freed += size * remove_unused(folder / name)
    return freed


def _files(folder: Path) -> Iterator[tuple[int, int, str]]:
    """The time of last use, the size and the name of each."""
    for name in names_in(folder):
        with suppress(FileNotFoundError):
            status = os.stat(f"{folder}/{name}")
            yield status.st_mtime_ns, status.st_size, name
