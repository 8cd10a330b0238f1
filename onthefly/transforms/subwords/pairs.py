"""A hash table from pairs of numbers to numbers, for the merges of BPE and the branches of a trie."""

import numpy as np

from onthefly.tokens.kernel import Array, helper, kernel

ABSENT = -1


def empty_table(entries: int) -> Array:
    """Rows of (key, value), with room to spare because most look-ups miss."""
    return np.full((1 << (2 * entries + 1).bit_length(), 2), ABSENT, np.int64)


def table_of(left: Array, right: Array, values: Array) -> Array:
    """The table of these pairs. Of a repeated pair, the first value counts."""
    table = empty_table(len(values))
    _fill(table, left.astype(np.int64), right.astype(np.int64), values.astype(np.int64))
    return table


@helper
def _slot(table: Array, key: int) -> np.uint64:
    mask = np.uint64(len(table) - 1)
    slot = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(36) & mask
    while table[slot, 0] != key and table[slot, 0] != ABSENT:
        slot = (slot + np.uint64(1)) & mask
    return slot


@helper
def value_of(table: Array, left: int, right: int) -> int:
    """The pair's value, or `ABSENT`."""
    value: int = table[_slot(table, left << 32 | right), 1]
    return value


@helper
def set_default(table: Array, left: int, right: int, value: int) -> int:
    """The pair's value, which becomes `value` if it has none."""
    key = left << 32 | right
    slot = _slot(table, key)
    if table[slot, 0] == ABSENT:
        table[slot, 0], table[slot, 1] = key, value
    return np.int64(table[slot, 1])  # type: ignore[return-value]


@kernel
def _fill(table: Array, left: Array, right: Array, values: Array) -> None:
    for i in range(len(values)):
        set_default(table, left[i], right[i], values[i])
