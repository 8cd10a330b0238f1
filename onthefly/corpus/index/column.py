"""Reading any rows out of mapped shards, at a cost that does not depend on how many shards they are in."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onthefly.corpus.cache.entry import Entry, EntryWriter
from onthefly.corpus.index.gathering import announce, gather
from onthefly.corpus.index.scan import CRLF, UNUSABLE
from onthefly.corpus.index.shard import FLAG_SHIFT, Shard
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged

_POSITION = (1 << FLAG_SHIFT) - 1
_MARKS, _TEXT, _ROOM, _NUMBERS = range(4)


@dataclass(frozen=True)
class Column:
    """One side of a corpus."""

    shards: list[Shard]
    side: int = 0  # among the sides that these shards hold


@dataclass(frozen=True)
class RowsByShard:
    """Rows of a corpus, each with its shard."""

    rows: Array  # each within its own shard
    shards: Array
    used: Array  # the shards that have any, in order

    @staticmethod
    def of(rows: Array, firsts: Array) -> "RowsByShard":
        """`firsts` has each shard's first row, and then the number of all rows."""
        rows = np.ascontiguousarray(rows, np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < firsts[-1]:
            raise IndexError(f"rows {rows.min()} to {rows.max()} are not all among the {firsts[-1]} of the corpus")
        if len(firsts) == 2:
            return RowsByShard(rows, np.zeros_like(rows), np.zeros(min(1, len(rows)), np.int64))
        shards = np.searchsorted(firsts, rows, side="right") - 1
        ordered = np.sort(shards)
        return RowsByShard(rows - firsts[shards], shards, ordered[np.diff(ordered, prepend=-1) > 0])


class Cells(NamedTuple):
    """What some rows hold."""

    texts: list[Ragged]  # for each side
    flags: Array
    numbers: Array  # float64 [rows, fields]

    @staticmethod
    def merged(parts: list["Cells"], places: list[Array]) -> "Cells":
        """All parts' rows, each at its place."""
        order = np.argsort(np.concatenate(places))
        texts, flags, numbers = zip(*parts, strict=True)
        sides = [Ragged.concatenate(list(side)).select(order) for side in zip(*texts, strict=True)]
        return Cells(sides, np.concatenate(flags)[order], np.concatenate(numbers)[order])

    def write(self, writer: EntryWriter) -> None:
        writer.notes.update(sides=len(self.texts), shape=self.numbers.shape)
        writer.append("flags", self.flags)
        writer.append("numbers", self.numbers.tobytes())
        for side, text in enumerate(self.texts):
            writer.append(f"text {side}", text.values)
            writer.append(f"offsets {side}", text.offsets)

    @staticmethod
    def stored(entry: Entry) -> "Cells":
        texts = [
            Ragged(entry.array(f"text {side}").copy(), entry.array(f"offsets {side}", np.int64).copy())
            for side in range(entry.notes["sides"])
        ]
        numbers = entry.array("numbers", np.float64).reshape(entry.notes["shape"])
        return Cells(texts, entry.array("flags").copy(), numbers.copy())


class Maps:
    """Where some of `count` shards lie in memory. They stay there for as long as this object lives."""

    def __init__(self, count: int) -> None:
        self._addresses = np.zeros((count, 4), np.int64)
        self.held: dict[int, tuple[Shard, Entry, Array]] = {}

    def add(self, number: int, shard: Shard, entry: Entry, text: Array) -> None:
        """`entry` is the shard's, mapped, and `text` the content of its file."""
        self.held[number] = shard, entry, text
        index, start = entry.content.ctypes.data, text.ctypes.data + shard.start
        marks, numbers = index + entry.span("marks")[0], index + entry.span("numbers")[0]
        self._addresses[number] = marks, start, len(text) - shard.start, numbers

    def has(self, numbers: Array) -> Array:
        return self._addresses[numbers, _MARKS] != 0

    def only(self, numbers: Array) -> "Maps":
        other = Maps(len(self._addresses))
        kept = numbers[self.has(numbers)]
        other.held = {number: self.held[number] for number in kept.tolist()}
        other._addresses[kept] = self._addresses[kept]
        return other

    def read(self, shards: Array, rows: Array, sides: int, fields: int) -> Cells:
        texts, flags, stretches = [], np.zeros(len(rows), np.uint8), np.empty((len(rows), 2), np.int64)
        marks = self._addresses[shards, _MARKS] + rows * (8 * sides)
        stretches[:, 0], stretches[:, 1] = marks, 8 * (sides + 1)
        announce(stretches)
        for side in range(sides):
            _load_marks(marks + 8 * side, marks, marks.ctypes.data, stretches)
            if (wrong := _locate(self._addresses, shards, stretches, flags)) >= 0:
                raise DataError(f"the index of {self.held[wrong][0].label} is damaged. Run `onthefly cache build`.")
            texts.append(gather(stretches))
        if not fields:
            return Cells(texts, flags, np.empty((len(rows), 0)))
        stretches[:, 0], stretches[:, 1] = self._addresses[shards, _NUMBERS] + rows * (8 * fields), 8 * fields
        return Cells(texts, flags, gather(stretches).values.view(np.float64).reshape(-1, fields))


@kernel
def _load_marks(addresses: Array, anchor: Array, anchor_address: int, out: Array) -> None:
    """Copy the two marks at each address. They are reached as elements of the int64 array `anchor`, far outside it."""
    for i in range(len(addresses)):  # nothing here depends on what is loaded, so that many cache misses overlap
        at = np.uint64((addresses[i] - anchor_address) >> 3)  # unsigned, or a negative one would count from the end
        out[i, 0], out[i, 1] = anchor[at], anchor[at + np.uint64(1)]


@kernel
def _locate(addresses: Array, shards: Array, stretches: Array, flags: Array) -> int:
    """Turn each row's two marks into its address and length, and add its flags.

    Returns a shard in which a row lies outside the text, or -1.
    """
    wrong = -1
    for i in range(len(shards)):
        start, end = stretches[i, 0] & _POSITION, stretches[i, 1] & _POSITION
        flag = stretches[i, 1] >> FLAG_SHIFT
        length = 0 if flag & UNUSABLE else end - start - (2 if flag & CRLF else 1)
        stretches[i, 0], stretches[i, 1] = addresses[shards[i], _TEXT] + start, length
        flags[i] |= flag & UNUSABLE
        if length < 0 or start + length > addresses[shards[i], _ROOM]:
            wrong = shards[i]
    return wrong
