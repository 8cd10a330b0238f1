"""The file format of the cache: named arrays, then notes in JSON, their length, and the format's version."""

import json
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike
from tqdm import tqdm

from onthefly.corpus.cache.mapping import PinnedFile, start_writing_out
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array

VERSION = 2
SPARE_BYTES = 16 << 20  # never take the last of a disk, which others need too
_SIGNATURE = f"onthefly cache {VERSION}".encode()


class Entry(PinnedFile):
    """A whole file of the cache. Raises ValueError for any other file. Given its `notes`, the file is not opened."""

    def __init__(self, path: str, notes: dict[str, Any] | None = None) -> None:
        super().__init__(path)
        self.notes: dict[str, Any] = notes or self._read_notes()

    @property
    def size(self) -> int:
        """Of the file, in bytes."""
        return self.notes["end"] + len(_trailer(self.notes))

    @property
    def scratch(self) -> int:
        """The further bytes that it takes while it is made."""
        return self.notes.get("scratch", 0)

    def is_sound(self) -> bool:
        """Whether the arrays are as they were written."""
        return all(xxhash.xxh3_64_hexdigest(self.array(name).data) == sum for name, sum in self.notes["sums"].items())

    def _read_notes(self) -> dict[str, Any]:
        end = len(self.content) - len(_SIGNATURE) - 8
        if end < 0 or self.content[end + 8 :].tobytes() != _SIGNATURE:
            raise ValueError(f"{self.path} is not whole")
        length = int.from_bytes(self.content[end : end + 8].tobytes(), "little")
        notes = json.loads(self.content[max(end - length, 0) : end].tobytes())
        if notes.get("end") != end - length:
            raise ValueError(f"{self.path} is not whole")
        return notes

    def span(self, name: str) -> tuple[int, int]:
        """Where an array starts in the file, and its size in bytes. One that was never written is empty."""
        start, size = self.notes["arrays"].get(name, (0, 0))
        return start, size

    def array(self, name: str, dtype: DTypeLike = np.uint8) -> Array:
        start, size = self.span(name)
        return self.content[start : start + size].view(dtype)


class EntryWriter(ExitStack):
    """Appends to several arrays in turn, holding none in memory. Without a file it keeps nothing but the notes.

    The first array, which should be the largest, goes straight to the file. The others wait in nameless files.
    `reserve` is told each size that the entry is about to reach.
    """

    def __init__(
        self, file: IO[bytes] | None, folder: Path, about: str, reserve: Callable[[int], object] | None = None
    ) -> None:
        super().__init__()
        self.notes: dict[str, Any] = {"about": about}
        self._file, self._folder = file, folder
        self._reserve: Callable[[int], object] = reserve or int
        self._arrays: dict[str, IO[bytes]] = {}
        self._sums: dict[str, xxhash.xxh3_64] = defaultdict(xxhash.xxh3_64)
        self._sizes = Counter[str]()
        self._unchecked = 0

    def expect(self, size: int) -> None:
        """Stop unless the disk has room for `size` more bytes."""
        if self._file and (free := shutil.disk_usage(self._folder).free) < size + SPARE_BYTES:
            raise DataError(
                f"{self.notes['about']} needs at least {in_bytes(size + SPARE_BYTES)} more in {self._folder}, "
                f"but {in_bytes(free)} are free. Set cache_dir to a larger disk, or run `onthefly cache clean`."
            )

    def append(self, name: str, values: bytes | Array) -> None:
        content = memoryview(values) if isinstance(values, bytes) else values.data
        self._sums[name].update(content)
        self._sizes[name] += content.nbytes
        if self._file is None:
            return
        self._reserve(self._sizes.total() + self.notes.get("scratch", 0))
        if name not in self._arrays:
            self._arrays[name] = self._spool() if self._arrays else self._file
        self._unchecked += self._arrays[name].write(content)
        if self._unchecked >= SPARE_BYTES // 2:
            self.expect(0)
            start_writing_out(self._file.fileno())  # which leaves less to wait for at the end
            self._unchecked = 0

    def counter(self, about: str) -> "EntryWriter":
        """A writer that keeps nothing but the notes, and takes the room for its scratch from this one."""
        return EntryWriter(None, self._folder, about, self._reserve)

    @contextmanager
    def scratch(self, chunks: Iterable[bytes], expected: int) -> Iterator[IO[bytes]]:
        """A nameless file with these bytes, which count as the entry's until that is finished."""
        self._reserve(expected)
        with tempfile.TemporaryFile(dir=self._folder) as file:
            for chunk in chunks:
                self.notes["scratch"] = file.tell() + len(chunk)
                self._reserve(self.notes["scratch"])
                file.write(chunk)
            file.seek(0)
            yield file

    def finish(self) -> None:
        spans, end = {}, 0
        for name, size in self._sizes.items():
            spans[name], end = (end, size), end + size + -size % 8
        self.notes.update(arrays=spans, end=end, sums={name: sum.hexdigest() for name, sum in self._sums.items()})
        if self._file is None:
            return
        trailer = _trailer(self.notes)
        self._reserve(end + len(trailer))
        for name, array in self._arrays.items():
            if array is not self._file:
                self.expect(self._sizes[name])
                array.seek(0)
                shutil.copyfileobj(array, self._file, 1 << 20)
            self._file.write(bytes(-self._sizes[name] % 8))
        self._file.write(trailer)
        self._file.flush()

    def _spool(self) -> IO[bytes]:
        return self.enter_context(tempfile.SpooledTemporaryFile(1 << 20, dir=str(self._folder)))


def _trailer(notes: dict[str, Any]) -> bytes:
    text = json.dumps(notes).encode()
    return text + len(text).to_bytes(8, "little") + _SIGNATURE


def in_bytes(size: int) -> str:
    return tqdm.format_sizeof(size, "B") if size >= 1000 else f"{size}B"
