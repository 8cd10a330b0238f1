"""An indexed file.

The index has a mark for each line: where the next line starts, with the line's flags in the top bits. The text is the
user's own file if that is plain UTF-8 with one example a line. Otherwise it is written to the cache, each side of an
example followed by an LF. Such a side may hold line breaks of its own.

Where records came from is kept as runs: a row, its document and its place there. The rows up to the next run have the
places that follow, so a file with one record a line needs next to none.
"""

import json
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from onthefly.corpus.cache.entry import Entry
from onthefly.corpus.cache.mapping import MappedFile, WatchedFile
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array

FLAG_SHIFT = 60


@dataclass(frozen=True)
class Shard:
    label: str
    entry: Entry
    file: MappedFile  # holds the text,
    start: int  # from this byte on
    origin: WatchedFile | None = None
    unit: str = "line"  # what the places of its records count

    @property
    def size(self) -> int:
        return self.entry.notes["size"]

    @property
    def sides(self) -> int:
        return len(self.entry.notes["digests"])

    def marks(self) -> Array:
        return self.entry.array("marks", np.int64)

    def numbers(self) -> Array:
        return self.entry.array("numbers", np.float64).reshape(self.size, -1)

    def where(self, row: int) -> str:
        runs = self.entry.array("places", np.int64).reshape(-1, 3)
        first, document, place = runs[bisect_right(runs[:, 0], row) - 1] if len(runs) else (0, 0, 1)
        documents = self.entry.array("documents").tobytes()
        return where_in(json.loads(documents)[document] if documents else self.label, self.unit, place + row - first)

    def check(self) -> None:
        if self.origin:
            self.origin.check()


def bad_line(fault: str) -> DataError:
    return DataError(f"{fault}, or set `bad_lines: skip` to drop such lines.")


def where_in(label: str, unit: str, place: int) -> str:
    return f"{label}, {unit} {place:,}"
