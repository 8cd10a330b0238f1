"""The names of the cache's files, and removing those that are of no more use.

An entry is `SUBJECT-STATE.vN`. Whoever makes it locks `ENTRY.partial`, so that others wait instead of doing the same
work, and writes `ENTRY.HOST-RANDOM.partial`, so that nothing goes wrong where that lock does not reach them.
"""

import os
import re
import secrets
import socket
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import xxhash

from onthefly.corpus.cache.entry import VERSION
from onthefly.locks import is_at, try_lock

# The cache's folder and its subfolders, by when `max_cache_bytes` removes their entries: first, last, and never.
TEXT, SPARED, COUNTS = SHELVES = "", "spared", "counts"
ABANDONED_SECONDS = 600
_OURS = re.compile(r"([0-9a-f]{32})-[0-9a-f]{32}\.v\d+(?:(?:\.([0-9a-f]{8})-[0-9a-f]{16})?\.partial)?")
_REST = 20  # a listing serves this many times as long as it took, so that listings never take much of the time


def hashed(key: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(key).encode())


def entry_name(subject: object, state: object) -> str:
    return f"{hashed(subject)}-{hashed(state)}.v{VERSION}"


def draft_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.{_host()}-{secrets.token_hex(8)}.partial")


def names_in(folder: Path) -> list[str]:
    """The files that the cache has made, in any version. Other files in the folder are never touched."""
    return [name for name in (os.listdir(folder) if folder.is_dir() else []) if _OURS.fullmatch(name)]


def remove_unused(path: Path) -> bool:
    """Remove a file of the cache, unless a process is using or writing it. Returns whether it is gone."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        unfinished = path.suffix == ".partial" and time.time() - os.fstat(file.fileno()).st_mtime < ABANDONED_SECONDS
        if unfinished and (match := _OURS.fullmatch(path.name)) and match[2] not in (None, _host()):
            return False  # its writer's lock may not be seen from here
        try:
            if not (try_lock(file, best_effort=not unfinished) and is_at(file, path)):
                return False
        except OSError:  # without locks, only its age tells that its writer is gone
            return False
        path.unlink()
    return True


class Catalogue:
    """The entries of a folder by subject, as this process has seen them lately."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._fresh_until = folder, 0.0
        self._names: dict[str, set[str]] = {}

    def states(self, subject: str) -> list[Path]:
        """The entries of a hashed subject. Whenever the folder is listed, what killed jobs have left goes."""
        if (began := time.monotonic()) >= self._fresh_until:
            self._names = {}
            for name in names_in(self._folder):
                if name.endswith(".partial"):
                    with suppress(OSError):  # another user's
                        remove_unused(self._folder / name)
                else:
                    self.add(name)
            self._fresh_until = began + _REST * (time.monotonic() - began)
        return [self._folder / name for name in list(self._names.get(subject, ()))]

    def add(self, name: str) -> None:
        self._names.setdefault(name.partition("-")[0], set()).add(name)


catalogue_of = cache(Catalogue)


def _host() -> str:
    return hashed(socket.gethostname())[:8]
