"""Writing a shard's index, and its text where that is not read in place."""

from collections.abc import Iterable, Iterator

import numpy as np
import xxhash

from onthefly.corpus.cache.entry import EntryWriter
from onthefly.corpus.formats.format import NOT_UTF8, Record
from onthefly.corpus.index.flattening import flattened
from onthefly.corpus.index.scan import BAD, LF, LONG, Block, line_ends
from onthefly.corpus.index.shard import FLAG_SHIFT, bad_line, where_in
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged

_BATCH_BYTES = 1 << 20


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

    def add_lines(self, blocks: Iterable[Block], label: str, in_place_from: int | None) -> None:
        """Lines that stay where they are, `in_place_from` bytes into their file, or else are copied."""
        self._writer.notes["in_place"] = in_place_from is not None
        for block in blocks:
            if not self._fault and len(bad := np.flatnonzero(block.flags == BAD)):
                self._found(f"{where_in(label, 'line', self.size + bad[0] + 1)}: {NOT_UTF8}")
            self._hashes[0].update(block.text)
            self._bytes[0] += len(block.text)
            self._count(block.flags)
            if in_place_from is None:
                self._copy(block.text, line_ends(block.text), block.flags & (BAD | LONG))
            else:
                self._mark(in_place_from, block.ends, block.flags)

    def add_records(self, records: Iterable[Record], label: str, unit: str, document: int = 0) -> None:
        """The records of one file, which is number `document` among the shard's."""
        blank, zeros = [b""] * len(self._hashes), [0.0] * self._numbers
        for batch in self._batches(records, label, unit):
            lines = [text for record in batch for text in record.texts or blank]
            assert len(lines) == len(batch) * len(blank), "a format's records must have the sides that `parallel` says"
            texts = Ragged.from_lengths(
                np.frombuffer(bytearray().join(lines), np.uint8), np.fromiter(map(len, lines), np.int64)
            )
            self._hash(texts)
            flags = np.array([BAD if record.fault else LONG * record.too_long for record in batch], np.uint8)
            stored = texts.framed([], [LF])
            self._copy(stored.values, stored.offsets[1:], flags.repeat(len(blank)))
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
            bytes=self._bytes,
            raw_digest=None if self._flat else self._raw_hash.hexdigest(),
            running=self._running,
            numbers_digest=self._numbers_hash.hexdigest(),
        )

    def _hash(self, texts: Ragged) -> None:
        flat = flattened(texts, self._running)
        self._flat &= np.array_equal(flat.values, texts.values)
        self._raw_hash.update(texts.framed([], [0xFF]).values.data)  # which UTF-8 never holds
        for side, digest in enumerate(self._hashes):
            digest.update(flat.select(np.arange(side, len(flat), len(self._hashes))).framed([], [LF]).values.data)
            self._bytes[side] += int((flat.lengths[side :: len(self._hashes)] + 1).sum())

    def _batches(self, records: Iterable[Record], label: str, unit: str) -> Iterator[list[Record]]:
        batch, size = [], 0
        for record in records:
            if record.fault:
                self._found(f"{where_in(label, unit, record.place)}: {record.fault}")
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
