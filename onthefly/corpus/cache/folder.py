"""The folder of line indexes and unpacked files, which any number of jobs share.

An entry is written under a temporary name and renamed once it is whole. The only locks are on the files themselves:
exclusive to write or remove, shared to use.
"""

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import xxhash

from onthefly.corpus.cache.entry import VERSION, Entry, EntryWriter
from onthefly.errors import DataError
from onthefly.files import expand
from onthefly.locks import is_at, try_lock, unlock, wait_for_lock

log = logging.getLogger(__name__)
_OURS = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}\.v\d+(\.partial)?")


class Cache:
    def __init__(self, cache_dir: str | None) -> None:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "onthefly")
        self.folder = expand(cache_dir or default).absolute() / "corpora"

    def get(self, subject: object, state: object, about: str, write: Callable[[EntryWriter], object]) -> Entry:
        """The entry for `subject` (what is made from which file) in this `state` (of that file).

        If there is none, `write` makes it, in one process only, and entries for the subject's other states go.
        """
        path = self.folder / f"{_hash(subject)}-{_hash(state)}.v{VERSION}"
        try:
            for _ in range(3):  # a `clean` may take a new entry before we have pinned it
                if entry := _whole(path):
                    return entry
                self._build(path, about, write)
        except OSError as error:
            raise DataError(
                f"cannot use the cache in {self.folder} for {about}: {error.strerror or error}. "
                "Set cache_dir to a writable folder that has free space and supports file locks."
            ) from error
        raise DataError(f"{path} is removed or damaged as soon as it is written. Set cache_dir to another folder.")

    def latest(self, subject: object) -> Entry | None:
        """The newest entry for `subject`, in whatever state."""
        paths = list(self.folder.glob(f"{_hash(subject)}-*.v{VERSION}"))
        return _whole(max(paths, key=os.path.getmtime)) if paths else None

    def files(self) -> list[Path]:
        """All files that the cache has made, in any version. Other files in the folder are never touched."""
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return [self.folder / name for name in names if _OURS.fullmatch(name)]

    def _build(self, path: Path, about: str, write: Callable[[EntryWriter], object]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{path.name}.partial")
        with _claim(partial, about) as file:
            if _whole(path):
                return
            self._sweep(path.name.partition("-")[0])
            with EntryWriter(file, self.folder, about) as writer:
                write(writer)
                writer.finish()
            partial.replace(path)

    def _sweep(self, subject: str) -> None:
        """Make room: remove what killed jobs left, and what was made from a file that has since changed."""
        for name in os.listdir(self.folder):
            if (name.endswith(".partial") or name.startswith(subject)) and _OURS.fullmatch(name):
                with suppress(PermissionError):  # another user's
                    remove_unused(self.folder / name)


def remove_unused(path: Path) -> bool:
    """Remove a file of the cache, unless a process is using or writing it. Returns whether it is gone."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        if not (try_lock(file) and is_at(file, path)):
            return False
        path.unlink()
    return True


def describe(path: Path) -> str:
    if path.suffix == ".partial":
        return "(unfinished)"
    entry = _whole(path)
    return entry.notes["about"] if entry else "(damaged, or of another version)"


def _hash(key: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(key).encode())


def _whole(path: Path) -> Entry | None:
    try:
        return Entry(str(path))
    except (FileNotFoundError, ValueError):
        return None


@contextmanager
def _claim(path: Path, about: str) -> Iterator[IO[bytes]]:
    """An empty file at `path` that no other process writes. It is removed afterwards, unless it was renamed."""
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=1 << 20) as file:
            if not try_lock(file):
                log.info("Waiting for another process, which is preparing %s", about)
                # Once it has left `path` it is an entry, whose users may keep it locked for days.
                if not wait_for_lock(file, give_up=lambda: not is_at(file, path)):
                    continue
            if not is_at(file, path):
                continue
            try:
                file.truncate()
                yield file
                return
            finally:
                if is_at(file, path):
                    path.unlink()
                unlock(file)
