"""Reading any rows of one side of a corpus, across its shards."""

from dataclasses import dataclass

import numpy as np

from onthefly.corpus.scan import CRLF, UNUSABLE
from onthefly.corpus.shard import FLAG_SHIFT, Shard
from onthefly.errors import DataError
from onthefly.tokens.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged, offsets_of

_POSITION = (1 << FLAG_SHIFT) - 1


@dataclass(frozen=True)
class Selection:
    """Rows of a corpus, sorted out by shard."""

    rows: Array  # each within its own shard
    places: dict[int, Array]  # for each shard that has any, where its rows are in `rows`

    @staticmethod
    def of(rows: Array, firsts: Array) -> "Selection":
        """`firsts` has each shard's first row, and then the number of all rows."""
        rows = np.ascontiguousarray(rows, np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < firsts[-1]:
            raise IndexError(f"rows {rows.min()} to {rows.max()} are not all among the {firsts[-1]} of the corpus")
        if len(firsts) == 2:
            return Selection(rows, {0: np.arange(len(rows))})
        order = np.argsort(rows)
        cuts = np.searchsorted(rows[order], firsts)
        within = np.empty_like(rows)
        within[order] = rows[order] - np.repeat(firsts[:-1], np.diff(cuts))
        used = np.flatnonzero(np.diff(cuts)).tolist()
        return Selection(within, {shard: order[cuts[shard] : cuts[shard + 1]] for shard in used})


@dataclass(frozen=True)
class Column:
    shards: list[Shard]
    side: int = 0  # among the sides that these shards hold

    def read(self, selection: Selection) -> tuple[Ragged, Array]:
        """The bytes of the rows, and their flags."""
        rows, parts = selection.rows, [(self.shards[shard], places) for shard, places in selection.places.items()]
        starts, lengths, flags = np.empty_like(rows), np.empty_like(rows), np.empty(len(rows), np.uint8)
        for shard, places in parts:
            room = len(shard.file.content) - shard.start
            if not _locate(shard.marks(), shard.sides, self.side, room, rows, places, starts, lengths, flags):
                raise DataError(f"the index of {shard.label} is damaged. Run `onthefly cache clean`.")
        offsets = offsets_of(lengths)
        values = np.empty(offsets[-1], np.uint8)
        for shard, places in parts:
            shard.check()  # before, because reading a file that was cut short raises SIGBUS
            _copy(shard.file.content[shard.start :], starts, offsets, places, values)
            shard.check()  # and after, because it may have been edited meanwhile
        return Ragged(values, offsets), flags


@kernel
def _locate(
    marks: Array,
    sides: int,
    side: int,
    room: int,
    rows: Array,
    places: Array,
    starts: Array,
    lengths: Array,
    flags: Array,
) -> bool:
    """Look up `rows` at `places`, into the last three arrays. False if a line is not within the text's `room` bytes."""
    sound = True
    for place in places:
        line = rows[place] * sides + side
        start, end, flag = marks[line] & _POSITION, marks[line + 1] & _POSITION, marks[line + 1] >> FLAG_SHIFT
        length = 0 if flag & UNUSABLE else end - start - (2 if flag & CRLF else 1)
        starts[place], lengths[place], flags[place] = start, length, flag & UNUSABLE
        sound &= (length >= 0) & (start + length <= room)
    return sound


@kernel
def _copy(text: Array, starts: Array, offsets: Array, places: Array, out: Array) -> None:
    """Fill the rows of (`out`, `offsets`) at `places` from `text`."""
    for place in places:
        source, target = text[starts[place] :], out[offsets[place] : offsets[place + 1]]
        for i in range(len(target)):
            target[i] = source[i]
