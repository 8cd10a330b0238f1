"""Finding the lines that repeat an earlier one, by sorting their hashes in a file.

Each run of lines is sorted in memory and written out. Then one range of hashes at a time is taken from all runs. A run
holds no hash twice, so the ranges are about equally full however often a line repeats.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import xxhash

from onthefly.corpus.corpus import Corpus
from onthefly.corpus.screening.blocks import blocks_of
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged

RUN_LINES = 1 << 19
_RECORD_BYTES = 24  # the two halves of a hash, and a row
_END = b"\xff"  # is not UTF-8
_SPACES = re.compile(b"  +")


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
    texts = {side: _texts(sides[side], copies.raw) for side in {*copies.compared, *copies.needed}}
    joined = map(_END.join, zip(*(texts[side] for side in copies.compared), strict=True))
    hashes = np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, joined)), np.uint64).reshape(-1, 2)
    filled = np.ones(len(hashes), bool)
    for side in copies.needed:
        if blank := [row for row, text in enumerate(texts[side]) if not text.strip(b" \r\n")]:
            filled[blank] = False
    rows = np.flatnonzero(filled)
    return np.vstack([hashes[rows].T, (first + rows).astype(np.uint64)])


def _texts(side: Ragged, raw: bool) -> list[bytes]:
    text = side.framed([], list(_END)).values.tobytes()
    if not raw:
        text = _SPACES.sub(b" ", text).lstrip(b" ").replace(b" " + _END, _END).replace(_END + b" ", _END)
    return text.split(_END)[:-1]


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
