"""An indexed file.

The index has a mark for each line: where the next line starts, with the line's flags in the top bits. The text is the
user's own file if that is plain UTF-8 with one example a line. Otherwise it is written to the cache, each side of an
example followed by an LF. Such a side may hold line breaks of its own.

Where records came from is kept as runs: a row, its document and its place there. The rows up to the next run have the
places that follow, so a file with one record a line needs next to none.
"""

import json
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onthefly.corpus.cache.entry import Entry
from onthefly.corpus.cache.mapping import MappedFile, WatchedFile
from onthefly.errors import DataError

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

    def where(self, row: int, entry: Entry | None) -> str:
        """`entry` is this shard's, mapped. A file with one example a line needs none."""
        if entry is None:
            return where_in(self.label, self.unit, row + 1)
        runs = entry.array("places", np.int64).reshape(-1, 3)
        first, document, place = runs[bisect_right(runs[:, 0], row) - 1] if runs[0, 0] <= row else (0, 0, 1)
        documents = entry.array("documents").tobytes()
        return where_in(json.loads(documents)[document] if documents else self.label, self.unit, place + row - first)

    def unmapped(self) -> "Shard":
        """A copy that does not keep the entry in the cache."""
        entry = Entry(self.entry.path, self.entry.notes)
        return replace(self, entry=entry, file=entry if self.file is self.entry else self.file)


def same_lines(notes: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two entries' notes are those of the same records."""
    return all(notes[key] == other[key] for key in ("size", "bad", "long", "digests", "raw_digest", "numbers_digest"))


def bad_line(fault: str) -> DataError:
    return DataError(f"{fault}, or set `bad_lines: skip` to drop such lines.")


def where_in(label: str, unit: str, place: int) -> str:
    return f"{label}, {unit} {place:,}"
