"""A hash table from pairs of numbers to numbers, for the merges of BPE and the branches of a trie."""

import numpy as np

from onthefly.tokens.kernel import Array, helper, kernel

ABSENT = -1


def table_of(left: Array, right: Array, values: Array) -> Array:
    """Rows of (key, value), at least half of them empty. Of a repeated pair, the first value counts."""
    table = np.full((1 << (2 * len(values) + 1).bit_length(), 2), ABSENT, np.int64)
    _fill(table, left.astype(np.int64) << 32 | right, values.astype(np.int64))
    return table


@helper
def value_of(table: Array, left: int, right: int) -> int:
    """The pair's value, or `ABSENT`."""
    value: int = table[_slot(table, left << 32 | right), 1]
    return value


@helper
def _slot(table: Array, key: int) -> np.uint64:
    mask = np.uint64(len(table) - 1)
    slot = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(36) & mask
    while table[slot, 0] != key and table[slot, 0] != ABSENT:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _fill(table: Array, keys: Array, values: Array) -> None:
    for i in range(len(keys) - 1, -1, -1):
        slot = _slot(table, keys[i])
        table[slot, 0], table[slot, 1] = keys[i], values[i]
