"""Byte-pair encoding with dropout, for subword-nmt's models and SentencePiece's.

Merges join *units*. A unit is a symbol times two, plus one if it is marked: subword-nmt marks the end of a word, and
SentencePiece a symbol that must not merge. The table maps a pair of units to `rank << 32 | their merged unit`.

A word's record lists every merge that could ever happen in it, best first, so segmenting is one pass over that list
with the word's cuts in a bit mask. It also holds the result when no merge is dropped, which most words just copy.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from onthefly.tokens.kernel import Array, helper, kernel
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random, uniform
from onthefly.transforms.base import Context
from onthefly.transforms.subwords.long_merges import SCRATCH_PER_UNIT, merge_long_word
from onthefly.transforms.subwords.pairs import ABSENT, table_of, value_of
from onthefly.transforms.subwords.store import Found, WordStore

# A record is these three counts, the pieces without dropout, the units, and then (code, piece) for each merge.
UNITS, PIECES, MERGES, HEADER = 0, 1, 2, 3
LONG = -1  # in place of the number of merges: the word has too many units or merges for a list
MAX_UNITS = 62
MERGES_PER_UNIT = 8
# A code is the merge's start, middle and end in a byte each, and two flags.
ENDS_STEP = 24  # no later merge is made in the same step
REWINDS = 25  # it may make an earlier merge of the list possible


class Merges:
    """Segments words. `spell` gives the units of each word.

    With `stepwise`, dropout is subword-nmt's: a step makes all surviving merges of the best surviving rank, and
    dropped ones get a new chance in the next step. Otherwise it is SentencePiece's: a dropped merge is gone.
    """

    def __init__(
        self, context: Context, merges: Array, ranks: Array, spell: Callable[[Array], Ragged], stepwise: bool
    ) -> None:
        """`merges` has a row of units (left, right, result) for each merge."""
        self._table = table_of(merges[:, 0], merges[:, 1], ranks.astype(np.int64) << 32 | merges[:, 2])
        self._spell, self._stepwise, self._longest = spell, stepwise, MAX_UNITS
        self._store = WordStore(context, np.int32, self._describe)

    def __call__(self, side: Ragged, random: Random, dropout: float) -> Ragged:
        """A row of pieces for each word."""
        return self._store.map(side, random, partial(self._segment, dropout))

    def _describe(self, words: Array) -> Ragged:
        units = self._spell(words)
        self._longest = max(self._longest, int(units.lengths.max()))
        records = np.empty(HEADER * len(units) + (2 + 2 * MERGES_PER_UNIT) * len(units.values), np.int32)
        offsets = np.zeros(len(units) + 1, np.int64)
        room = (MERGES_PER_UNIT + 1) * (MAX_UNITS + 2)
        spans, places, found = np.empty((3, room, 3), np.int64)
        _write_records(
            units.values, units.offsets, self._table, self._stepwise, np.ones(MAX_UNITS + 2),
            spans, places, found, np.empty(2 * room, np.int32), np.empty(room, np.int64), records, offsets,
        )  # fmt: skip
        return Ragged(records[: offsets[-1]], offsets)

    def _segment(self, dropout: float, side: Ragged, random: Random, found: Found) -> Ragged:
        chances = (1.0 - dropout) ** np.arange(MAX_UNITS + 2)
        scratch = np.empty(SCRATCH_PER_UNIT * (self._longest + 1), np.int64)
        pieces, offsets = np.empty(found.size + 2, np.int32), np.zeros(len(side.values) + 1, np.int64)
        _segment(
            found.records, found.starts, side.offsets, random.keys, chances, self._table, self._stepwise,
            scratch, pieces, offsets,
        )  # fmt: skip
        return Ragged(pieces[: offsets[-1]], offsets)


@helper
def _merge(
    units: Array, merges: Array, stepwise: bool, chances: Array, luck: float, key: np.uint64, counter: int,
    piece_at: Array, out: Array,
) -> int:  # fmt: skip
    """Go through a word's list of merges. Writes its pieces to `out` and returns their number.

    `chances[n]` is the chance that n merges in a row survive, so one number, `luck`, decides which is dropped next.
    Whether a merge fits is hard to predict, so it is a number here and not a branch.
    """
    cuts = (2 << len(units)) - 1
    at = survived = merged = blocked = 0
    back = len(merges)  # where the next step must start, if that lies behind
    while at < len(merges):
        code = np.int64(merges[np.uint64(at)])
        start, middle, end = code & 63, code >> 8 & 63, code >> 16 & 63
        edges = 1 << start | 1 << middle | 1 << end
        fits = np.int64(cuts & ((2 << end) - (1 << start)) == edges) & ~(blocked >> middle)
        survived += fits
        if luck >= chances[np.uint64(survived)]:
            counter += 1
            luck, survived, fits = uniform(key, counter), 0, 0
            if stepwise:
                back = min(back, at)
            else:
                blocked |= 1 << middle
        cuts ^= fits << middle
        blocked &= ~(edges & -fits)
        piece_at[np.uint64(start | (fits - 1) & 63)] = merges[np.uint64(at + 1)]
        back &= (fits & code >> REWINDS) - 1
        merged |= fits
        at += 2
        if merged & code >> ENDS_STEP & np.int64(back < at):
            at, back = back, len(merges)
        merged &= ~(code >> ENDS_STEP)
    count = start = 0
    cuts &= cuts - 1
    while cuts:
        end = trailing_zeros(cuts)
        single, joined = units[np.uint64(start)] >> 1, piece_at[np.uint64(start)]
        out[np.uint64(count)] = single if end - start == 1 else joined
        count, start = count + 1, end
        cuts &= cuts - 1
    return count


@helper
def _find_merges(units: Array, table: Array, spans: Array, places: Array, found: Array) -> int:
    """List every merge that some order of merging allows, as rows (sort key, code, span) of `found`.

    Returns their number, or `LONG`. `spans` gets (start, unit, best rank that uses it) of every piece that can form,
    by end. `places[i]` has the first span that ends at `i`, and the latest span that starts there.
    """
    count = size = 0
    places[0, 0] = 0
    for end in range(1, len(units) + 1):
        right = places[end, 0] = places[end - 1, 1] = size
        spans[size, 0], spans[size, 1], spans[size, 2] = end - 1, units[end - 1], 1 << 31
        size += 1
        while right < size:
            middle = spans[right, 0]
            for left in range(places[middle, 0], places[middle + 1, 0]):
                merge = value_of(table, spans[left, 1], spans[right, 1])
                if merge == ABSENT:
                    continue
                if count == MERGES_PER_UNIT * len(units):
                    return LONG
                start, rank = spans[left, 0], merge >> 32
                if places[start, 1] < places[end, 0]:
                    spans[size, 0], spans[size, 1], spans[size, 2] = start, merge & 0xFFFFFFFF, 1 << 31
                    places[start, 1] = size
                    size += 1
                spans[left, 2], spans[right, 2] = min(spans[left, 2], rank), min(spans[right, 2], rank)
                found[count, 0] = rank << 32 | start << 16 | count
                found[count, 1], found[count, 2] = start | middle << 8 | end << 16, places[start, 1]
                count += 1
            right += 1
    return count


@helper
def _write_merges(found: Array, spans: Array, stepwise: bool, out: Array) -> None:
    """Sort the merges by rank and then by start, and write (code, piece) for each."""
    order = found[:, 0]
    for i in range(1, len(order)):
        key, at = order[i], i
        while at > 0 and order[at - 1] > key:
            order[at] = order[at - 1]
            at -= 1
        order[at] = key
    for i in range(len(order)):
        rank, merge = order[i] >> 32, order[i] & 0xFFFF
        span = found[merge, 2]
        ends_step = not stepwise or i + 1 == len(order) or order[i + 1] >> 32 != rank
        out[2 * i] = found[merge, 1] | np.int64(ends_step) << ENDS_STEP | np.int64(spans[span, 2] <= rank) << REWINDS
        out[2 * i + 1] = spans[span, 1] >> 1


@kernel
def _write_records(
    all_units: Array, unit_offsets: Array, table: Array, stepwise: bool, certain: Array,
    spans: Array, places: Array, found: Array, merges: Array, piece_at: Array, records: Array, offsets: Array,
) -> None:  # fmt: skip
    """Fill (`records`, `offsets`) with the record of each row of (`all_units`, `unit_offsets`)."""
    for word in range(len(unit_offsets) - 1):
        units, record = all_units[unit_offsets[word] : unit_offsets[word + 1]], records[offsets[word] :]
        count = _find_merges(units, table, spans, places, found) if len(units) <= MAX_UNITS else LONG
        record[UNITS], record[PIECES], record[MERGES] = len(units), 0, count
        listed = merges[: 2 * max(count, 0)]
        if count != LONG:
            _write_merges(found[:count], spans, stepwise, listed)
            record[PIECES] = _merge(units, listed, stepwise, certain, 0.0, np.uint64(0), 0, piece_at, record[HEADER:])
        at = HEADER + record[PIECES]
        for part in (units, listed):
            for i in range(len(part)):
                record[at + i] = part[i]
            at += len(part)
        offsets[word + 1] = offsets[word] + at


@kernel
def _segment(
    records: Array, starts: Array, rows: Array, keys: Array, chances: Array, table: Array, stepwise: bool,
    scratch: Array, pieces: Array, offsets: Array,
) -> None:  # fmt: skip
    """Fill (`pieces`, `offsets`) with a row for each word. `rows` are the offsets of the sentences, one per key."""
    written = 0
    for row in range(len(keys)):
        for word in range(np.uint64(rows[row]), np.uint64(rows[row + 1])):
            counter = (np.int64(word) - rows[row]) << 32
            luck = uniform(keys[row], counter)
            record, out = records[np.uint32(starts[word]) :], pieces[np.uint64(written) :]
            size, count = record[UNITS], record[PIECES]
            if record[MERGES] != LONG and luck < chances[np.uint64(size - count)]:
                for i in range(np.uint32(count)):
                    out[i] = record[HEADER + i]
                written += count
            else:
                units = record[HEADER + count : HEADER + count + size]
                if record[MERGES] == LONG:
                    written += merge_long_word(units, table, stepwise, chances[1], keys[row], counter, scratch, out)
                else:
                    merges = record[HEADER + count + size : HEADER + count + size + 2 * record[MERGES]]
                    written += _merge(units, merges, stepwise, chances, luck, keys[row], counter, scratch, out)
            offsets[word + np.uint64(1)] = written
