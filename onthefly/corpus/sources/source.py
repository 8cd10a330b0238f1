"""One file's worth of bytes, wherever they lie: on disk, in an archive or on a server."""

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass

from onthefly.corpus.cache.entry import in_bytes
from onthefly.corpus.cache.mapping import MappedFile, WatchedFile
from onthefly.corpus.sources.compression import CHUNK_BYTES, Chunks, peek, reading, unpacked
from onthefly.errors import DataError
from onthefly.progress import progress

MOST_EXPANSION = 200  # text packs by a factor of 3 to 10
ALWAYS_UNPACKED = 1 << 30
_LONG_LINE = 2048


@dataclass(frozen=True)
class Extent:
    """A stretch of a local file."""

    file: MappedFile
    start: int
    size: int

    def read(self) -> Chunks:
        """Chunks that end with a line, where one ends nearby. That spares the search for lines a copy."""
        start, stop = self.start, self.start + self.size
        # Not through the map, where a file that is cut short meanwhile would raise SIGBUS.
        with open(self.file.path, "rb", buffering=0) as file:
            while start < stop:
                end = start + CHUNK_BYTES
                end = min(end + os.pread(file.fileno(), _LONG_LINE, end).find(b"\n") + 1, stop)
                yield os.pread(file.fileno(), end - start, start)
                start = end


@dataclass(frozen=True)
class ByteSource:
    label: str  # as the user would write it
    place: str  # the same from any working folder
    state: str  # changes whenever the content may have
    size: int  # as stored; 0 if unknown
    read: Callable[[], Chunks]
    extent: Extent | None = None  # where the bytes lie, if they can be mapped
    origin: WatchedFile | None = None  # the user's local file that they come from

    @staticmethod
    def local(path: str, label: str | None = None) -> "ByteSource":
        label = label or path
        with reading(label):
            status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise DataError(f"{path} is a pipe or a device, but a corpus is read many times. Save it to a file.")
        file = WatchedFile(os.path.realpath(path), label, status)
        extent = Extent(file, 0, status.st_size)
        state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return ByteSource(label, file.path, state, status.st_size, extent.read, extent, file)

    def open(self, most_bytes: int | None) -> tuple[bytes, Chunks]:
        """The first bytes as they are stored, and the unpacked content."""
        if self.origin:
            self.origin.settle()
        head, chunks = peek(self._stored())
        most = most_bytes or max(ALWAYS_UNPACKED, MOST_EXPANSION * self.size)
        return head, self._limited(unpacked(chunks, self.label), most)

    def check(self) -> None:
        if self.origin:
            with reading(self.label):
                self.origin.check()

    def _stored(self) -> Chunks:
        with reading(self.label), progress(f"Reading {self.label}", self.size or None, "B") as advance:
            for chunk in self.read():
                advance(len(chunk))
                yield chunk

    def _limited(self, chunks: Chunks, most: int) -> Chunks:
        size = 0
        for chunk in chunks:
            size += len(chunk)
            if size > max(most, self.size):
                raise DataError(
                    f"{self.label} unpacks to more than {in_bytes(most)}. If that is right, raise max_unpacked_bytes."
                )
            yield chunk
