"""Locks on open files. They are `flock` locks, so they end with their process and leave nothing behind."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

POLL_SECONDS = 0.05


def try_lock(file: IO[Any], *, best_effort: bool = False) -> bool:
    """Become the file's one user until it is closed. False if another has a lock on it.

    Some network file systems have no locks. There this raises `OSError`, or with `best_effort` goes on without one.
    """
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        if not best_effort:
            raise
    return True


def wait_for_lock(file: IO[Any], give_up: Callable[[], bool], *, best_effort: bool = False) -> bool:
    """Repeat `try_lock` until it succeeds, or return False once `give_up` says so."""
    while not try_lock(file, best_effort=best_effort):
        if give_up():
            return False
        time.sleep(POLL_SECONDS)
    return True


def lock_shared(file: IO[Any]) -> None:
    """Wait until no `try_lock` holds the file, and keep those out for as long as it is open or mapped."""
    with suppress(OSError):  # no locks here
        fcntl.flock(file, fcntl.LOCK_SH)


@contextmanager
def exclusively(file: IO[Any]) -> Iterator[None]:
    """Wait to be the file's one user. Where there are no locks, go on at once."""
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield
    finally:
        unlock(file)


def unlock(file: IO[Any]) -> None:
    """Give up the lock. Closing the file is not enough if another thread has forked meanwhile."""
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_UN)


def is_at(file: IO[Any], path: str | os.PathLike[str]) -> bool:
    """Whether `path` still names the open file, which the lock's last holder may have renamed or removed."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:
        return False
