"""Writing a shard's index, and its text where that is not read in place."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash

from onthefly.corpus.cache.entry import EntryWriter
from onthefly.corpus.formats.format import NOT_UTF8, Record, RecordBlock
from onthefly.corpus.formats.parsers.blocks import joined
from onthefly.corpus.formats.parsers.recognition import HEAD_BYTES, other_format
from onthefly.corpus.index.flattening import flattened
from onthefly.corpus.index.scan import BAD, LF, LONG, Block, has_line_end, line_ends
from onthefly.corpus.index.shard import FLAG_SHIFT, bad_line, where_in
from onthefly.kernels.instructions import copy_sixteen
from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged, offsets_of
from onthefly.wording import counted

log = logging.getLogger(__name__)
_BATCH_BYTES = 1 << 20
_NEVER_IN_UTF8 = 0xFF


class ShardWriter:
    """Takes a file's lines or records in order. With `strict`, the first bad one is an error.

    Each side is hashed as it is on one line, and all sides together as they stand.
    """

    def __init__(
        self, writer: EntryWriter, strict: bool, sides: int = 1, numbers: int = 0, running: bool = False
    ) -> None:
        self._writer, self._strict, self._numbers, self._running = writer, strict, numbers, running
        self._raw_hash, self._flat = xxhash.xxh3_128(), True
        self._hashes = [xxhash.xxh3_128() for _ in range(sides)]
        self._bytes = [0] * sides
        self._numbers_hash = xxhash.xxh3_128()
        self.size = self._bad = self._long = self._copied = 0
        self._fault, self._started = "", False
        self._warnings: dict[str, str] = {}
        self.direction = ""

    def warn(self, label: str, kind: str, message: str) -> None:
        self._warnings[kind] = f"{label} {message}"

    def add_lines(self, blocks: Iterable[Block], label: str, in_place_from: int | None) -> None:
        """Lines that stay where they are, `in_place_from` bytes into their file, or else are copied."""
        self._writer.notes["in_place"] = in_place_from is not None
        for block in blocks:
            if not self.size and (other := other_format(block.text[:HEAD_BYTES], "path_src")) and other.sure:
                self.warn(label, other.name, other.advice)
            if not self._fault and len(bad := np.flatnonzero(block.flags == BAD)):
                self._found(f"{where_in(label, 'line', self.size + bad[0] + 1)}: {NOT_UTF8}")
            self._hashes[0].update(block.text)
            self._bytes[0] += len(block.text)
            self._count(block.flags)
            if in_place_from is None:
                self._copy(block.text, line_ends(block.text), block.flags & (BAD | LONG))
            else:
                self._mark(in_place_from, block.ends, block.flags)

    def add_records(
        self, records: Iterable[Record | RecordBlock], label: str, unit: str, most: int | None, document: int = 0
    ) -> None:
        """The first `most` records of one file, which is number `document` among the shard's."""
        for block in self._blocks(records, most):
            flags = np.zeros(len(block.places), np.uint8)
            for row, record in block.others.items():
                if record.fault:
                    self._found(f"{where_in(label, unit, record.place)}: {record.fault}")
                flags[row] = BAD if record.fault else LONG * record.too_long
            sides, numbers = self._merged(block)
            self._store(sides, flags)
            self._note_places(block.places, document)
            self._count(flags)
            if self._numbers:
                self._numbers_hash.update(numbers.data)
                self._writer.append("numbers", numbers.ravel())

    def finish(self) -> None:
        self._writer.notes.update(
            size=self.size,
            bad=self._bad,
            long=self._long,
            fault=self._fault,
            warnings=self._warnings,
            direction=self.direction,
            digests=[digest.hexdigest() for digest in self._hashes],
            bytes=self._bytes,
            raw_digest=None if self._flat else self._raw_hash.hexdigest(),
            running=self._running,
            numbers_digest=self._numbers_hash.hexdigest(),
        )

    def _blocks(self, records: Iterable[Record | RecordBlock], most: int | None) -> Iterator[RecordBlock]:
        """Single records gathered into blocks. Nothing is asked for after the last one that is wanted."""
        held, size, left = [], 0, most or 1 << 62
        for record in records:
            if isinstance(record, Record):
                held.append(record)
                size, left = size + sum(map(len, record.texts)) + 200, left - 1  # 200 for Python's objects
            if held and (isinstance(record, RecordBlock) or size >= _BATCH_BYTES or (self._strict and record.fault)):
                yield self._block_of(held)
                held, size = [], 0
            if isinstance(record, RecordBlock) and len(record.places):
                yield record if len(record.places) <= left else _first_rows(record, left)
                left -= len(record.places)
            if left <= 0:
                break
        if held:
            yield self._block_of(held)

    def _block_of(self, records: list[Record]) -> RecordBlock:
        places = np.array([record.place for record in records], np.int64)
        others = {row: record for row, record in enumerate(records) if not record.texts}
        sides, numbers = self._arrays(records)
        return RecordBlock(places, sides, list(numbers.T), others)

    def _arrays(self, records: list[Record]) -> tuple[list[Ragged], Array]:
        blank, zeros = [b""] * len(self._hashes), [0.0] * self._numbers
        lines = [text for record in records for text in record.texts or blank]
        assert len(lines) == len(records) * len(blank), "a format's records must have as many texts as `sides` says"
        numbers = [record.numbers or zeros for record in records] if zeros else []
        sides = [joined(lines[side :: len(blank)]) for side in range(len(blank))]
        return sides, np.array(numbers, np.float64).reshape(len(records), len(zeros))

    def _merged(self, block: RecordBlock) -> tuple[Sequence[Ragged], Array]:
        """The texts and numbers of a block, with those of its other records in their rows."""
        numbers = np.column_stack(block.numbers) if self._numbers else np.empty((len(block.places), 0))
        if not block.others:
            return block.sides, numbers
        rows = np.fromiter(block.others, np.int64)
        sides, numbers[rows] = self._arrays(list(block.others.values()))
        return [side.with_rows(rows, new) for side, new in zip(block.sides, sides, strict=True)], numbers

    def _store(self, sides: Sequence[Ragged], flags: Array) -> None:
        offsets = offsets_of(np.column_stack([side.lengths for side in sides]).ravel() + 1)
        text = np.empty(offsets[-1], np.uint8)
        for number, (side, digest) in enumerate(zip(sides, self._hashes, strict=True)):
            flat = flattened(side, self._running) if self._running or has_line_end(side.values) else side
            self._flat = self._flat and (flat is side or np.array_equal(flat.values, side.values))
            digest.update(_as_lines(flat).data)
            self._bytes[number] += len(flat.values) + len(flat)
            _scatter(side.values, side.offsets, offsets[number : -1 : len(sides)].copy(), _NEVER_IN_UTF8, text)
        self._raw_hash.update(text.data)
        text[offsets[1:] - 1] = LF
        self._copy(text, offsets[1:], flags.repeat(len(sides)))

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

    def _copy(self, text: bytes | Array, ends: Array, flags: Array) -> None:
        self._writer.append("text", text)
        self._mark(self._copied, ends, flags)
        self._copied += len(text)

    def _mark(self, base: int, ends: Array, flags: Array) -> None:
        if not self._started:
            self._writer.append("marks", np.array([base], np.int64))
            self._started = True
        marks = ends + base
        if flags.any():
            marks |= flags.astype(np.int64) << FLAG_SHIFT
        self._writer.append("marks", marks)


def report_warnings(name: str, notes: Iterable[Mapping[str, Any]]) -> None:
    """Log what the writers of a corpus's shards have noted, once for each kind."""
    found: dict[str, list[str]] = {}
    directions: dict[str, str] = {}
    for note in notes:
        if direction := note.get("direction"):
            directions.setdefault(direction, f"{note['about']} goes from {direction}")
        for kind, message in note.get("warnings", {}).items():
            found.setdefault(kind, []).append(message)
    if len(directions) > 1:
        one, other, *_ = directions.values()
        found["directions"] = [f"{one}, but {other}. Set src_lang and tgt_lang, or give each direction a corpus."]
    for first, *others in found.values():
        more = f" The like holds for {counted(len(others), 'other file')}." if others else ""
        log.warning('corpus "%s": %s%s', name, first, more)


def _first_rows(block: RecordBlock, count: int) -> RecordBlock:
    sides = [side.select(np.arange(count)) for side in block.sides]
    others = {row: record for row, record in block.others.items() if row < count}
    return RecordBlock(block.places[:count], sides, [numbers[:count] for numbers in block.numbers], others)


def _as_lines(texts: Ragged) -> Array:
    lines = np.empty(len(texts.values) + len(texts), np.uint8)
    _scatter(texts.values, texts.offsets, texts.offsets[:-1] + np.arange(len(texts)), LF, lines)
    return lines


@kernel
def _scatter(values: Array, offsets: Array, starts: Array, end: int, out: Array) -> None:
    """Write each row of (`values`, `offsets`) and the byte `end` to `out`, from that row's entry of `starts` on."""
    for row in range(len(starts)):
        source, target, size = offsets[row], starts[row], offsets[row + 1] - offsets[row]
        if size < 16:
            for i in range(size):
                out[target + i] = values[source + i]
        else:  # the last copy overlaps the one before it
            for i in range(0, size - 16, 16):
                copy_sixteen(values, source + i, out, target + i)
            copy_sixteen(values, source + size - 16, out, target + size - 16)
        out[target + size] = end
