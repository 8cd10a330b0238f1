"""Files as arrays in memory, and noticing when they change."""

import ctypes
import mmap
import os
import time
import weakref
from typing import Any, BinaryIO

import numpy as np

from onthefly.errors import DataError
from onthefly.kernels.kernel import Array
from onthefly.locks import is_at, lock_shared

# Python's own mmap keeps a descriptor open for each map, which hundreds of shards cannot afford.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
_libc.mmap.restype = ctypes.c_void_p
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_MAP_FAILED = ctypes.c_void_p(-1).value
_SYNC_FILE_RANGE_WRITE = 2
MOST_MAPS = 50_000  # Linux allows a process 65,530 by default, and libraries need some
MOST_PINS = 16_000  # of those, for entries that are mapped only to keep them in the cache
_addresses: set[int] = set()  # of this process's maps


class MappedFile:
    """A file that is mapped on first use, once in each process."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._content: Array | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_content": None}

    @property
    def content(self) -> Array:
        self._content = content = self.map()
        return content

    @property
    def is_mapped(self) -> bool:
        return self._content is not None

    def map(self) -> Array:
        """The content, which stays mapped only while the caller holds it."""
        if (content := self._content) is not None:
            return content
        with open(self.path, "rb", buffering=0) as file:
            self._prepare(file)
            return _map(file.fileno())

    def _prepare(self, file: BinaryIO) -> None:
        """Called before the file is mapped."""


class PinnedFile(MappedFile):
    """A file of the cache, which nobody removes while it is mapped: the map keeps a shared lock alive."""

    def spare_map(self) -> None:
        """Give up the map, and with it the lock, if this process has very many."""
        if maps_in_use() > MOST_PINS:
            self._content = None

    def _prepare(self, file: BinaryIO) -> None:
        lock_shared(file)
        if not is_at(file, self.path):
            raise FileNotFoundError(self.path)


class WatchedFile(MappedFile):
    """A file of the user's, which has to stay as it was found."""

    def __init__(self, path: str, label: str, status: os.stat_result) -> None:
        super().__init__(path)
        self.label, self._stamp, self._changed_ns = label, _stamp(status), status.st_ctime_ns
        self.size = status.st_size

    def is_unchanged(self) -> bool:
        try:
            return _stamp(os.stat(self.path)) == self._stamp
        except (FileNotFoundError, NotADirectoryError):
            return False

    def check(self) -> None:
        if not self.is_unchanged():
            raise changed(self.label)

    def settle(self) -> None:
        """Wait for the file system's clock to move on. An edit in the same tick as the last would go unnoticed."""
        tick = 2.0 if self._changed_ns % 10**9 == 0 else 0.02
        age = time.time() - self._changed_ns / 1e9
        if -tick < age < tick:
            time.sleep(tick - age)

    def _prepare(self, file: BinaryIO) -> None:
        self.check()


def changed(label: str) -> DataError:
    return DataError(
        f"{label} was changed, moved or removed while it was in use. "
        "Start the job again, and leave its files alone while it runs."
    )


def maps_in_use() -> int:
    return len(_addresses)


def start_writing_out(descriptor: int) -> None:
    """Have Linux begin to put a file's new pages on disk."""
    if hasattr(_libc, "sync_file_range"):
        _libc.sync_file_range(descriptor, ctypes.c_int64(0), ctypes.c_int64(0), _SYNC_FILE_RANGE_WRITE)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    # Not the time of the last status change: a chmod or a backup's hard link should not end a long run.
    return status.st_ino, status.st_size, status.st_mtime_ns


def _map(descriptor: int) -> Array:
    size = os.fstat(descriptor).st_size
    if size == 0:
        return np.frombuffer(b"", np.uint8)
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == _MAP_FAILED:
        raise OSError(ctypes.get_errno(), f"cannot map a file: {os.strerror(ctypes.get_errno())}")
    region = _Region(address, size)
    _addresses.add(address)
    weakref.finalize(region, _unmap, address, size).atexit = False
    return np.asarray(region)


def _unmap(address: int, size: int) -> None:
    _addresses.discard(address)
    _libc.munmap(address, size)


class _Region:
    """Read-only memory that lives as long as any array over it."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, True)}
