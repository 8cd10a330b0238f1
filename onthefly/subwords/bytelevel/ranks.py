"""The rank of the merge of two ids, in a cuckoo hash table: a pair is in one of two slots, so a search has no branch.

A slot holds the two ids and then the rank. It is a quarter of the size of `subwords/pairs.py`'s table.
"""

import numpy as np

from onthefly.kernels.kernel import Array, helper, kernel

NO_RANK = (1 << 22) - 1
NO_ID = (1 << 21) - 2  # in no pair, nor in an empty slot
_EMPTY, _RANK = np.uint64(2**64 - 1), np.uint64(NO_RANK)
_MOST_MOVES = 500


def rank_table(left: Array, right: Array) -> Array:
    """The table of merges in their order. Of a repeated pair the last counts, as in the library."""
    size = 1 << (len(left) * 9 // 4).bit_length()
    while not _fill(table := np.full(size, _EMPTY), left, right):
        size *= 2
    return table


@helper
def _pair(left: int, right: int) -> np.uint64:
    return np.uint64(left) << np.uint64(43) | np.uint64(right) << np.uint64(22)


@helper
def _homes(table: Array, pair: np.uint64) -> tuple[np.uint64, np.uint64]:
    key, mask, shift = pair >> np.uint64(22), np.uint64(len(table) - 1), np.uint64(38)
    return key * np.uint64(0x9E3779B97F4A7C15) >> shift & mask, key * np.uint64(0xBF58476D1CE4E5B9) >> shift & mask


@helper
def rank_of(table: Array, left: int, right: int) -> int:
    """The rank of a pair, or `NO_RANK`."""
    pair = _pair(left, right)
    first, second = _homes(table, pair)
    return np.int64(min(table[first] ^ pair, table[second] ^ pair, _RANK))  # type: ignore[return-value]


@kernel
def _fill(table: Array, left: Array, right: Array) -> bool:
    """Enter the merges, and return whether all found a place."""
    for rank in range(len(left) - 1, -1, -1):
        if rank_of(table, left[rank], right[rank]) != NO_RANK:
            continue
        entry, slot, moves = _pair(left[rank], right[rank]) | np.uint64(rank), _EMPTY, 0
        while entry != _EMPTY:
            first, second = _homes(table, entry)
            slot = second if slot == first else first
            entry, table[slot], moves = table[slot], entry, moves + 1
            if moves > _MOST_MOVES:
                return False
    return True
