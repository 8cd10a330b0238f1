"""The file format of the cache: named arrays, then notes in JSON, their length, and the format's version."""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike
from tqdm import tqdm

from onthefly.corpus.cache.mapping import PinnedFile, start_writing_out
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array

VERSION = 2
SPARE_BYTES = 16 << 20  # never take the last of a disk, which others need too
_SIGNATURE = f"onthefly cache {VERSION}".encode()


class Entry(PinnedFile):
    """A whole file of the cache. Raises ValueError for any other file."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        end = len(self.content) - len(_SIGNATURE) - 8
        if end < 0 or self.content[end + 8 :].tobytes() != _SIGNATURE:
            raise ValueError(f"{path} is not whole")
        length = int.from_bytes(self.content[end : end + 8].tobytes(), "little")
        self.notes: dict[str, Any] = json.loads(self.content[max(end - length, 0) : end].tobytes())
        if self.notes.get("end") != end - length:
            raise ValueError(f"{path} is not whole")

    def span(self, name: str) -> tuple[int, int]:
        """Where an array starts in the file, and its size in bytes. One that was never written is empty."""
        start, size = self.notes["arrays"].get(name, (0, 0))
        return start, size

    def array(self, name: str, dtype: DTypeLike = np.uint8) -> Array:
        start, size = self.span(name)
        return self.content[start : start + size].view(dtype)


class EntryWriter(ExitStack):
    """Appends to several arrays in turn, holding none in memory.

    The first array, which should be the largest, goes straight to the file. The others wait in nameless files.
    """

    def __init__(self, file: IO[bytes], folder: Path, about: str) -> None:
        super().__init__()
        self.notes: dict[str, Any] = {"about": about}
        self._file, self._folder = file, folder
        self._arrays: dict[str, IO[bytes]] = {}
        self._unchecked = 0

    def expect(self, size: int) -> None:
        """Stop unless the disk has room for `size` more bytes."""
        free = shutil.disk_usage(self._folder).free
        if free < size + SPARE_BYTES:
            raise DataError(
                f"{self.notes['about']} needs at least {in_bytes(size + SPARE_BYTES)} more in {self._folder}, "
                f"but {in_bytes(free)} are free. Set cache_dir to a larger disk, or run `onthefly cache clean`."
            )

    def append(self, name: str, values: bytes | Array) -> None:
        if name not in self._arrays:
            self._arrays[name] = self._spool() if self._arrays else self._file
        self._unchecked += self._arrays[name].write(values if isinstance(values, bytes) else values.data)
        if self._unchecked >= SPARE_BYTES // 2:
            self.expect(0)
            start_writing_out(self._file.fileno())  # which leaves less for `finish` to wait for
            self._unchecked = 0

    def finish(self) -> None:
        spans = {}
        for name, array in self._arrays.items():
            size = array.tell()
            if array is not self._file:
                self.expect(size)
                array.seek(0)
                shutil.copyfileobj(array, self._file, 1 << 20)
            spans[name] = (self._file.tell() - size, size)
            self._file.write(bytes(-size % 8))
        notes = json.dumps(self.notes | {"arrays": spans, "end": self._file.tell()}).encode()
        self._file.write(notes + len(notes).to_bytes(8, "little") + _SIGNATURE)
        self._file.flush()
        os.fsync(self._file.fileno())

    def _spool(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(dir=self._folder))


def in_bytes(size: int) -> str:
    return tqdm.format_sizeof(size, "B") if size >= 1000 else f"{size}B"
