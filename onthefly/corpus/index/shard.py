"""An indexed file, and how its index is written.

The index has a mark for each line: where the next line starts, with the line's flags in the top bits. The text is the
user's own file if that is plain UTF-8 with one example a line. Otherwise it is written to the cache in that form,
with the sides of an example on consecutive lines.

Where records came from is kept as runs: a row, its document and its place there. The rows up to the next run have the
places that follow, so a file with one record a line needs next to none.
"""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import xxhash

from onthefly.corpus.cache.entry import Entry, EntryWriter
from onthefly.corpus.cache.mapping import MappedFile, WatchedFile
from onthefly.corpus.formats.format import NOT_UTF8, Record, one_line
from onthefly.corpus.index.scan import BAD, LF, LONG, Block, line_ends
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array

FLAG_SHIFT = 60
_BATCH_BYTES = 1 << 20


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
        return _where(json.loads(documents)[document] if documents else self.label, self.unit, place + row - first)

    def check(self) -> None:
        if self.origin:
            self.origin.check()


def bad_line(fault: str) -> DataError:
    return DataError(f"{fault}, or set `bad_lines: skip` to drop such lines.")


def _where(label: str, unit: str, place: int) -> str:
    return f"{label}, {unit} {place:,}"


class ShardWriter:
    """Takes a file's lines or records in order. With `strict`, the first bad one is an error."""

    def __init__(self, writer: EntryWriter, strict: bool, sides: int = 1, numbers: int = 0) -> None:
        self._writer, self._strict, self._numbers = writer, strict, numbers
        self._hashes = [xxhash.xxh3_128() for _ in range(sides)]
        self._numbers_hash = xxhash.xxh3_128()
        self.size = self._bad = self._long = self._copied = 0
        self._fault, self._started = "", False

    def add_lines(self, blocks: Iterable[Block], label: str, in_place_from: int | None) -> None:
        """Lines that stay where they are, `in_place_from` bytes into their file, or else are copied."""
        self._writer.notes["in_place"] = in_place_from is not None
        for block in blocks:
            if not self._fault and len(bad := np.flatnonzero(block.flags == BAD)):
                self._found(f"{_where(label, 'line', self.size + bad[0] + 1)}: {NOT_UTF8}")
            self._hashes[0].update(block.text)
            self._count(block.flags)
            if in_place_from is None:
                self._copy(block.text, block.flags & (BAD | LONG))
            else:
                self._mark(in_place_from, block.ends, block.flags)

    def add_records(self, records: Iterable[Record], label: str, unit: str, document: int = 0) -> None:
        """The records of one file, which is number `document` among the shard's."""
        blank, zeros = [b""] * len(self._hashes), [0.0] * self._numbers
        for batch in self._batches(records, label, unit):
            lines = [one_line(text) if LF in text else text for record in batch for text in record.texts or blank]
            assert len(lines) == len(batch) * len(blank), "a format's records must have the sides that `parallel` says"
            for side, digest in enumerate(self._hashes):
                digest.update(b"\n".join([*lines[side :: len(blank)], b""]))
            flags = np.array([BAD if record.fault else LONG * record.too_long for record in batch], np.uint8)
            self._copy(b"\n".join([*lines, b""]), flags.repeat(len(blank)))
            self._note_places(np.array([record.place for record in batch], np.int64), document)
            self._count(flags)
            if zeros:
                values = np.array([record.numbers or zeros for record in batch], np.float64).tobytes()
                self._numbers_hash.update(values)
                self._writer.append("numbers", values)

    def finish(self) -> None:
        self._writer.notes.update(
            size=self.size,
            bad=self._bad,
            long=self._long,
            fault=self._fault,
            digests=[digest.hexdigest() for digest in self._hashes],
            numbers_digest=self._numbers_hash.hexdigest(),
        )

    def _batches(self, records: Iterable[Record], label: str, unit: str) -> Iterator[list[Record]]:
        batch, size = [], 0
        for record in records:
            if record.fault:
                self._found(f"{_where(label, unit, record.place)}: {record.fault}")
            batch.append(record)
            size += sum(map(len, record.texts)) + 200  # about what Python needs for the objects
            if size >= _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _note_places(self, places: Array, document: int) -> None:
        firsts = np.flatnonzero(np.diff(places, prepend=places[0]) != 1)
        runs = np.column_stack([self.size + firsts, np.full(len(firsts), document), places[firsts]])
        self._writer.append("places", runs.tobytes())

    def _found(self, fault: str) -> None:
        if self._strict:
            raise bad_line(fault)
        self._fault = self._fault or fault

    def _count(self, flags: Array) -> None:
        self.size += len(flags)
        self._bad += int(np.count_nonzero(flags == BAD))
        self._long += int(np.count_nonzero(flags == LONG))

    def _copy(self, text: bytes, flags: Array) -> None:
        self._writer.append("text", text)
        self._mark(self._copied, line_ends(text), flags)
        self._copied += len(text)

    def _mark(self, base: int, ends: Array, flags: Array) -> None:
        if not self._started:
            self._writer.append("marks", np.array([base], np.int64))
            self._started = True
        marks = ends + base
        if flags.any():
            marks |= flags.astype(np.int64) << FLAG_SHIFT
        self._writer.append("marks", marks)
