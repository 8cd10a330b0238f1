"""Reading any rows of one side of a corpus, across its shards."""

from dataclasses import dataclass

import numpy as np

from onthefly.corpus.index.gathering import announce, gather
from onthefly.corpus.index.scan import CRLF, UNUSABLE
from onthefly.corpus.index.shard import FLAG_SHIFT, Shard
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged

_POSITION = (1 << FLAG_SHIFT) - 1


@dataclass(frozen=True)
class RowsByShard:
    """Rows of a corpus, sorted out by shard."""

    rows: Array  # each within its own shard
    places: dict[int, Array]  # for each shard that has any, where its rows are in `rows`

    @staticmethod
    def of(rows: Array, firsts: Array) -> "RowsByShard":
        """`firsts` has each shard's first row, and then the number of all rows."""
        rows = np.ascontiguousarray(rows, np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < firsts[-1]:
            raise IndexError(f"rows {rows.min()} to {rows.max()} are not all among the {firsts[-1]} of the corpus")
        if len(firsts) == 2:
            return RowsByShard(rows, {0: np.arange(len(rows))})
        order = np.argsort(rows)
        cuts = np.searchsorted(rows[order], firsts)
        within = np.empty_like(rows)
        within[order] = rows[order] - np.repeat(firsts[:-1], np.diff(cuts))
        used = np.flatnonzero(np.diff(cuts)).tolist()
        return RowsByShard(within, {shard: order[cuts[shard] : cuts[shard + 1]] for shard in used})


@dataclass(frozen=True)
class Column:
    shards: list[Shard]
    side: int = 0  # among the sides that these shards hold

    def read(self, by_shard: RowsByShard) -> tuple[Ragged, Array]:
        """The bytes of the rows, and their flags."""
        try:
            return self._read(by_shard)
        finally:  # afterwards, so that a change at any moment is noticed, and explains whatever it made fail
            for number in by_shard.places:
                self.shards[number].check()

    def _read(self, by_shard: RowsByShard) -> tuple[Ragged, Array]:
        rows = by_shard.rows
        stretches, flags = np.empty((len(rows), 2), np.int64), np.empty(len(rows), np.uint8)
        for number, places in by_shard.places.items():
            marks, sides = self.shards[number].marks(), self.shards[number].sides
            _place_marks(marks.ctypes.data, marks.itemsize, sides, rows, places, stretches)
        announce(stretches)
        for number, places in by_shard.places.items():
            shard = self.shards[number]
            address, room = shard.file.address + shard.start, len(shard.file.content) - shard.start
            if not _locate(shard.marks(), shard.sides, self.side, address, room, rows, places, stretches, flags):
                raise DataError(f"the index of {shard.label} is damaged. Run `onthefly cache clean`.")
        return gather(stretches), flags


@kernel
def _place_marks(marks: int, size: int, sides: int, rows: Array, places: Array, stretches: Array) -> None:
    """Write the address and length of the part of the index that each of `rows[places]` needs."""
    for place in places:
        stretches[place, 0], stretches[place, 1] = marks + rows[place] * sides * size, (sides + 1) * size


@kernel
def _locate(
    marks: Array,
    sides: int,
    side: int,
    text: int,
    room: int,
    rows: Array,
    places: Array,
    stretches: Array,
    flags: Array,
) -> bool:
    """Write the address and length of `rows[places]`, and their flags. False if any lies outside the text's room."""
    for place in places:  # nothing here depends on what is loaded, so that many cache misses overlap
        line = rows[place] * sides + side
        stretches[place, 0], stretches[place, 1] = marks[line], marks[line + 1]
    sound = True
    for place in places:
        start, end = stretches[place, 0] & _POSITION, stretches[place, 1] & _POSITION
        flag = stretches[place, 1] >> FLAG_SHIFT
        length = 0 if flag & UNUSABLE else end - start - (2 if flag & CRLF else 1)
        stretches[place, 0], stretches[place, 1], flags[place] = text + start, length, flag & UNUSABLE
        sound &= (length >= 0) & (start + length <= room)
    return sound
