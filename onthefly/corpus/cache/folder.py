"""The folder of line indexes and unpacked files, which any number of jobs share.

An entry is written under a name of its writer's own, and renamed once it is whole. Locks on the files only save work:
they keep two jobs from making the same entry, and one from removing what another uses.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from onthefly.corpus.cache.entry import VERSION, Entry, EntryWriter
from onthefly.corpus.cache.names import (
    SHELVES,
    TEXT,
    catalogue_of,
    draft_of,
    entry_name,
    hashed,
    names_in,
    remove_unused,
)
from onthefly.corpus.cache.room import Reservation
from onthefly.errors import DataError
from onthefly.files import expand
from onthefly.locks import exclusively, is_at, lock_shared, try_lock, unlock

log = logging.getLogger(__name__)
Write = Callable[[EntryWriter], object]


@dataclass(frozen=True)
class Terms:
    """How an entry is made under `max_cache_bytes`."""

    shelf: str = TEXT
    size: int = 0  # known if it was made before
    patience: float = 5  # seconds to wait for room
    overdraft: int = 1 << 20  # lets a start under a hopeless limit get far enough to name the size needed


class Cache:
    def __init__(self, cache_dir: str | None, limit: int | None = None, verify: bool = False) -> None:
        """With `verify`, each entry that is found is read whole, and a damaged one is made again."""
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "onthefly")
        self.folder = expand(cache_dir or default).absolute() / "corpora"
        self.limit, self.verify = limit, verify

    def path(self, subject: object, state: object, shelf: str = TEXT) -> Path:
        return self.folder.joinpath(shelf, entry_name(subject, state))

    def find(self, path: Path, about: str) -> Entry | None:
        with self._explaining(about):
            entry = _whole(path)
            if entry and self.verify and not entry.is_sound():
                log.warning("The cache's copy of %s is damaged, and is made again.", about)
                path.unlink(missing_ok=True)
                return None
        return entry

    def get(self, subject: object, state: object, about: str, write: Write, terms: Terms = Terms()) -> Entry:
        """The entry for `subject` (what is made from which file) in this `state` (of that file).

        If there is none, `write` makes it, in one process only, and entries for the subject's other states go.
        """
        path = self.path(subject, state, terms.shelf)
        with self._explaining(about):
            for _ in range(3):  # a job that cannot see our locks may take what we have written
                if entry := self.find(path, about) or self._build(path, about, write, terms):
                    return entry
        raise DataError(f"{path} is removed or damaged as soon as it is written. Set cache_dir to another folder.")

    def latest(self, subject: object, shelf: str = TEXT) -> Entry | None:
        """The newest entry for `subject`, in whatever state."""
        paths = catalogue_of(self.folder / shelf).states(hashed(subject))
        paths = [path for path in paths if path.suffix == f".v{VERSION}" and path.exists()]
        return _whole(max(paths, key=os.path.getmtime)) if paths else None

    def files(self) -> list[Path]:
        return [self.folder / shelf / name for shelf in SHELVES for name in names_in(self.folder / shelf)]

    def _build(self, path: Path, about: str, write: Write, terms: Terms) -> Entry | None:
        path.parent.mkdir(parents=True, exist_ok=True)
        catalogue, made_before = catalogue_of(path.parent), terms.size > 0
        with _turn(path.with_name(f"{path.name}.partial"), about, quiet=made_before):
            if entry := _whole(path):
                return entry
            for outdated in [] if made_before else catalogue.states(path.name.partition("-")[0]):
                with suppress(PermissionError):  # another user's
                    if outdated != path:
                        remove_unused(outdated)
            catalogue.add(path.name)
            with _draft(path) as (draft, file):
                self._write(file, about, write, terms)
                if entry := _whole(path):  # from a job that cannot see our locks, and may be reading it
                    return entry
                with suppress(FileNotFoundError):
                    draft.replace(path)
                return _whole(path)  # while the draft's lock still keeps it

    def _write(self, file: IO[bytes], about: str, write: Write, terms: Terms) -> None:
        room, kept = None, 0
        if self.limit:
            room = Reservation(self.folder, self.limit, file, about, terms.patience, terms.overdraft)
            room.grow(terms.size)
        try:
            with EntryWriter(file, self.folder, about, room.grow if room else None) as writer:
                write(writer)
                writer.finish()
            kept = file.tell()
        finally:
            if room:
                room.shrink(kept)
        os.fsync(file.fileno())

    @contextmanager
    def _explaining(self, about: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DataError(
                f"cannot use the cache in {self.folder} for {about}: {error.strerror or error}. "
                "Set cache_dir to a writable folder that has free space."
            ) from error


def describe(path: Path) -> str:
    if path.suffix == ".partial":
        return "(unfinished)"
    entry = _whole(path)
    return entry.notes["about"] if entry else "(damaged, or of another version)"


def _whole(path: Path) -> Entry | None:
    try:
        return Entry(str(path))
    except (FileNotFoundError, ValueError):
        return None


@contextmanager
def _draft(path: Path) -> Iterator[tuple[Path, IO[bytes]]]:
    """A new file that no other process writes. It is removed afterwards, unless it was renamed."""
    while True:
        with (draft := draft_of(path)).open("x+b", buffering=1 << 20) as file:
            lock_shared(file)
            if not is_at(file, draft):  # taken for a killed job's, before we had locked it
                continue
            try:
                yield draft, file
                return
            finally:
                draft.unlink(missing_ok=True)
                unlock(file)


@contextmanager
def _turn(path: Path, about: str, quiet: bool) -> Iterator[None]:
    """Wait until no other process holds the lock file `path`, as far as locks reach, and hold it."""
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:
            if not quiet and not try_lock(file, best_effort=True):
                log.info("Waiting for another process, which is preparing %s", about)
            with exclusively(file):
                if not is_at(file, path):
                    continue
                try:
                    yield
                    return
                finally:
                    path.unlink(missing_ok=True)
