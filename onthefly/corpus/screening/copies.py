"""Finding the lines that repeat an earlier one, by sorting their hashes in a file.

Each run of lines is sorted in memory and written out. Then one range of hashes at a time is taken from all runs. A run
holds no hash twice, so the ranges are about equally full however often a line repeats.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import xxhash

from onthefly.corpus.corpus import Corpus
from onthefly.corpus.index.flattening import SPACE
from onthefly.corpus.index.scan import CR, LF
from onthefly.corpus.screening.blocks import blocks_of
from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged

RUN_LINES = 1 << 19
_RECORD_BYTES = 24  # the two halves of a hash, and a row
_END_OF_SIDE, _END_OF_LINE = 0xFE, 0xFF  # UTF-8 has neither


@dataclass(frozen=True)
class Copies:
    """What makes two lines the same. Sides are numbered as in the files."""

    compared: tuple[int, ...]
    needed: tuple[int, ...]  # a line with one of these blank is dropped anyway, and must not stand for its copies
    raw: bool  # whether white space counts


def scratch_bytes(lines: int) -> int:
    return lines * _RECORD_BYTES + _bitmap_bytes(lines)


def find_copies(corpus: Corpus, copies: Copies, scratch: IO[bytes]) -> Array:
    """A bit for each row, set if it repeats an earlier one. They are mapped from the empty file `scratch`."""
    size = _bitmap_bytes(corpus.size)
    for first in range(0, size, RUN_LINES):  # writing to a hole on a full disk would kill the process
        scratch.write(bytes(min(RUN_LINES, size - first)))
    scratch.flush()
    bits, lengths = np.asarray(np.memmap(scratch, np.uint8, "r+", shape=size)), []
    scratch.seek(size)
    for records in _runs(corpus, copies):
        firsts = _mark_later(records, bits)
        scratch.write(firsts.data)
        lengths.append(firsts.shape[1])
    scratch.flush()
    if len(lengths) > 1:
        stored = np.asarray(np.memmap(scratch, np.uint64, "r", offset=size))
        for records in _ranges([run.reshape(3, -1) for run in np.split(stored, 3 * np.cumsum(lengths)[:-1])]):
            _mark_later(records, bits)
    return bits


def _bitmap_bytes(lines: int) -> int:
    return -(-lines // 64) * 8


def _runs(corpus: Corpus, copies: Copies) -> Iterator[Array]:
    """Records as uint64 [3, lines]."""
    blocks, held = [], 0
    for first, sides in blocks_of(corpus, "Looking for copies in", copies.raw):
        blocks.append(_records(first, sides, copies))
        if (held := held + blocks[-1].shape[1]) >= RUN_LINES:
            run, blocks, held = np.concatenate(blocks, axis=1), [], 0
            yield run
    if held:
        yield np.concatenate(blocks, axis=1)


def _records(first: int, sides: list[Ragged], copies: Copies) -> Array:
    blank = np.zeros(len(sides[0]), bool)
    for side in copies.needed:
        _mark_blank(sides[side].values, sides[side].offsets, blank)
    rows, compared = np.flatnonzero(~blank), Ragged.concatenate([sides[side] for side in copies.compared])
    out = np.empty(len(compared.values) + len(compared), np.uint8)
    size = _spell(compared.values, compared.offsets, len(blank), rows, copies.raw, out)
    texts = out[:size].tobytes().split(bytes([_END_OF_LINE]))[:-1]
    hashes = np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, texts)), np.uint64).reshape(-1, 2)
    return np.vstack([hashes.T, (first + rows).astype(np.uint64)])


def _mark_later(records: Array, bits: Array) -> Array:
    """Set the bits of all rows but the first of each hash. Returns the records of those first ones, sorted by hash."""
    records = records.take(np.argsort(records[0]), axis=1)
    same = records[0, 1:] == records[0, :-1]
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))  # the slow, full sort is only for these
    records[:, tied] = records[:, tied[np.lexsort(records[::-1, tied])]]
    later = np.flatnonzero(same & (records[1, 1:] == records[1, :-1])) + 1
    rows = records[2, later].astype(np.int64)
    np.bitwise_or.at(bits, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
    return np.ascontiguousarray(np.delete(records, later, axis=1))


def _ranges(runs: list[Array]) -> Iterator[Array]:
    count, starts = len(runs), [0] * len(runs)
    for number in range(1, count + 1):
        last = np.uint64((number << 64) // count - 1)
        stops = [int(np.searchsorted(run[0], last, "right")) for run in runs]
        if stops != starts:
            yield np.concatenate([run[:, a:b] for run, a, b in zip(runs, starts, stops, strict=True)], axis=1)
        starts = stops


@kernel
def _mark_blank(values: Array, offsets: Array, blank: Array) -> None:
    for row in range(len(blank)):
        at = offsets[row]
        while at < offsets[row + 1] and (values[at] == SPACE or values[at] == CR or values[at] == LF):
            at += 1
        blank[row] |= at == offsets[row + 1]


@kernel
def _spell(values: Array, offsets: Array, lines: int, rows: Array, raw: bool, out: Array) -> int:
    """Write the sides of each of `rows` to `out`, with single spaces between words unless `raw`. Returns the size.

    `values` and `offsets` have all `lines` of one side, and then those of any other.
    """
    size = 0
    for row in rows:
        for place in range(row, len(offsets) - 1, lines):
            start, after_space = size, True
            for byte in values[offsets[place] : offsets[place + 1]]:
                out[np.uint64(size)] = byte
                size += raw | (byte != SPACE) | (not after_space)
                after_space = byte == SPACE
            size -= after_space and size > start and not raw
            out[size] = _END_OF_SIDE
            size += 1
        out[size - 1] = _END_OF_LINE
    return size
