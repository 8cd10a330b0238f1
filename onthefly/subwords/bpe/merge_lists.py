"""Byte-pair encoding of a short word by bit masks, with the list of every merge that could ever happen in it.

Merges join *units*. A unit is a symbol times two, plus one if subword-nmt marks it as the end of a word. A model's
table maps a pair of units to `rank << 32 | their merged unit`.

A word's list is sorted by rank and then by place, and a set of its merges is a bit mask, so the best merge of a set is
the lowest bit. A merge is *ready* if both of its parts have formed, and *half ready* if one has.
"""

import numpy as np

from onthefly.kernels.instructions import trailing_zeros
from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.subwords.pairs import ABSENT, expect, value_of
from onthefly.tokens.random import uniform

# A word's record is three counts, its pieces if no merge is dropped, and then entries of a number and a set:
#   two with the merges that are ready, and at least half ready, from the start;
#   for each unit: its symbol, and the merges that need the cut before it;
#   for each merge: its code, and the merges that its result is a part of.
# A word without a list has just its units there.
UNITS, PIECES, MERGES, HEADER = 0, 1, 2, 3
UNLISTED = -1  # in place of the number of merges
MAX_UNITS, MAX_MERGES = 62, 64
CUT, TIED, PIECE = 63, 64, 7  # of a code: the cut that it removes, whether the next has its rank, the piece's shift
SCRATCH_ROWS = MAX_UNITS + MAX_MERGES + 2


def most_room(lengths: Array) -> int:
    """How long the records of words with these numbers of units can be together."""
    return int((HEADER + 7 + 4 * lengths + 3 * np.minimum(lengths.clip(max=MAX_UNITS) ** 3 // 6, MAX_MERGES)).sum())


@helper
def _entry_size(merges: int) -> int:
    """Most sets fit 32 bits, which saves a third of the memory."""
    return 2 + (merges > 32)


@helper
def _set_at(entries: Array, at: np.uint64, in_use: int) -> int:
    low, high = entries[at + np.uint64(1)], entries[at + np.uint64(2)]
    return (np.int64(np.uint32(low)) | np.int64(high) << 32) & in_use  # type: ignore[return-value]


@helper
def _add_to_set(entries: Array, at: int, merge: int) -> None:
    entries[at + 1 + (merge >> 5)] |= 1 << (merge & 31)


@helper
def merge_listed(
    record: Array, retries: bool, chances: Array, luck: float, key: np.uint64, counter: int,
    piece_at: Array, out: Array,
) -> int:  # fmt: skip
    """Write the word's pieces to `out` and return their number.

    `chances[n]` is the chance that n merges in a row survive, so one number, `luck`, decides which is dropped next.
    """
    size, in_use = _entry_size(record[MERGES]), -1 if record[MERGES] > 32 else 0xFFFFFFFF
    entries = record[np.uint32(HEADER + record[PIECES]) :]
    units, merges = 2 * size, (2 + record[UNITS]) * size
    ready, half_ready = _set_at(entries, np.uint64(0), in_use), _set_at(entries, np.uint64(size), in_use)
    cuts, untried, survived, merged = (2 << record[UNITS]) - 2, ready, 0, False
    while untried:
        merge = trailing_zeros(untried)
        untried &= untried - 1
        survived += 1
        if luck >= chances[np.uint64(survived)]:
            counter += 1
            luck, survived = uniform(key, counter), 0
            ready &= -1 if retries else ~(1 << merge)
            if merged and not untried:
                untried, merged = ready, False
            continue
        at = np.uint64(merges + merge * size)
        code, wholes = entries[at], _set_at(entries, at, in_use)
        possible = ~_set_at(entries, np.uint64(units + (code & CUT) * size), in_use)
        ready, half_ready = (ready | half_ready & wholes) & possible, (half_ready | wholes) & possible
        cuts ^= 1 << (code & CUT)
        piece_at[np.uint64(trailing_zeros(cuts & -1 << (code & CUT)))] = code >> PIECE
        same_rank = 0
        while entries[np.uint64(merges + merge * size)] & TIED:
            merge += 1
            same_rank |= 1 << merge
        untried &= same_rank & possible
        untried, merged = untried or ready, untried != 0
    count = start = 0
    while cuts:
        end = trailing_zeros(cuts)
        single, joined = entries[np.uint64(units + start * size)], piece_at[np.uint64(end)]
        out[np.uint64(count)] = single if end - start == 1 else joined
        count, start, cuts = count + 1, end, cuts & cuts - 1
    return count


# Scratch while a list is made. A span is a piece that can form in one place; `wholes` are the merges that use it.
SPAN = np.dtype([("start", np.int32), ("end", np.int32), ("unit", np.int32), ("wholes", np.int64)], align=True)
MERGE = np.dtype([("order", np.int64), ("left", np.int32), ("right", np.int32), ("whole", np.int32)], align=True)


@helper
def _find_merges(units: Array, table: Array, spans: Array, ending: Array, latest: Array, found: Array) -> int:
    """Fill `found` with every merge that some order of merging allows, sorted. Returns their number or `UNLISTED`.

    `spans` is filled in order of their ends. `ending[i]` is the first that ends at `i`, `latest[i]` the last that
    starts there.
    """
    count = size = ending[0] = 0
    for end in range(1, len(units)):
        expect(table, units[end - 1], units[end])
    for end in range(1, len(units) + 1):
        right = ending[end] = latest[end - 1] = size
        spans[size].start, spans[size].end, spans[size].unit, spans[size].wholes = end - 1, end, units[end - 1], 0
        size += 1
        while right < size:
            for left in range(ending[spans[right].start], ending[spans[right].start + 1]):
                merge, start = value_of(table, spans[left].unit, spans[right].unit), spans[left].start
                if merge == ABSENT:
                    continue
                if count == MAX_MERGES:
                    return UNLISTED
                if latest[start] < ending[end]:
                    span, latest[start] = spans[size], size
                    span.start, span.end, span.unit, span.wholes = start, end, merge & 0xFFFFFFFF, 0
                    size += 1
                    expect(table, span.unit, units[min(end, len(units) - 1)])
                at, order = count, merge >> 32 << 32 | start
                while at and found[at - 1].order > order:
                    found[at] = found[at - 1]
                    at -= 1
                found[at].order, found[at].left, found[at].right, found[at].whole = order, left, right, latest[start]
                count += 1
            right += 1
    return count


@helper
def _write_entries(units: Array, found: Array, spans: Array, by_rank: bool, entries: Array) -> int:
    """Write the entries of a record and return their length."""
    size = _entry_size(len(found))
    length = (2 + len(units) + len(found)) * size + 1  # one more, since a set is always read as two numbers
    for at in range(length):
        entries[at] = 0
    for i in range(len(units)):
        entries[(2 + i) * size] = units[i] >> 1
    for i in range(len(found)):
        left, right = spans[found[i].left], spans[found[i].right]
        left.wholes |= 1 << i
        right.wholes |= 1 << i
        for cut in (left.start, left.end, right.end):
            if cut < len(units):
                _add_to_set(entries, (2 + cut) * size, i)
        singles = (left.end - left.start == 1) + (right.end - right.start == 1)
        for entry in range(2 - singles, 2):
            _add_to_set(entries, entry * size, i)
    for i in range(len(found)):
        at, whole = (2 + len(units) + i) * size, spans[found[i].whole]
        tied = by_rank and i + 1 < len(found) and found[i + 1].order >> 32 == found[i].order >> 32
        entries[at] = whole.unit >> 1 << PIECE | TIED * tied | spans[found[i].left].end
        entries[at + 1], entries[at + 2] = whole.wholes, whole.wholes >> 32
    return length


@kernel
def write_records(
    all_units: Array, unit_offsets: Array, table: Array, by_rank: bool, ones: Array,
    spans: Array, found: Array, ending: Array, latest: Array, pieces: Array, records: Array, offsets: Array,
) -> None:  # fmt: skip
    """Fill (`records`, `offsets`) with the record of each row of (`all_units`, `unit_offsets`)."""
    for word in range(len(unit_offsets) - 1):
        units, record = all_units[unit_offsets[word] : unit_offsets[word + 1]], records[offsets[word] :]
        count = _find_merges(units, table, spans, ending, latest, found) if len(units) <= MAX_UNITS else UNLISTED
        record[UNITS], record[PIECES], record[MERGES] = len(units), 0, count
        length, inserted = 0, units
        if count != UNLISTED:
            length = _write_entries(units, found[:count], spans, by_rank, record[HEADER:])
            record[PIECES] = merge_listed(record, False, ones, 0.0, np.uint64(0), 0, latest, pieces)
            inserted = pieces[: record[PIECES]]
        for at in range(HEADER + length - 1, HEADER - 1, -1):
            record[at + len(inserted)] = record[at]
        for i in range(len(inserted)):
            record[HEADER + i] = inserted[i]
        offsets[word + 1] = offsets[word] + HEADER + len(inserted) + length
