"""A hash table from pairs of numbers to numbers, for the merges of BPE and the branches of a trie."""

import numpy as np

from onthefly.kernels.instructions import prefetch
from onthefly.kernels.kernel import Array, helper, kernel

ABSENT = -1


def table_of(left: Array, right: Array, values: Array) -> Array:
    """Rows of (key, value), mostly empty, so that a search ends soon. Of a repeated pair, the first value counts."""
    table = np.full((1 << (4 * len(values) + 1).bit_length(), 2), ABSENT, np.int64)
    _fill(table, left.astype(np.int64) << 32 | right, values.astype(np.int64))
    return table


@helper
def value_of(table: Array, left: int, right: int) -> int:
    """The pair's value, or `ABSENT`."""
    value: int = table[_slot(table, left << 32 | right), 1]
    return value


@helper
def expect(table: Array, left: int, right: int) -> None:
    """Have the pair's row on its way for a later `value_of`."""
    prefetch(table, 2 * np.int64(_home(table, left << 32 | right)))


@helper
def _home(table: Array, key: int) -> np.uint64:
    return np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(36) & np.uint64(len(table) - 1)


@helper
def _slot(table: Array, key: int) -> np.uint64:
    mask, slot = np.uint64(len(table) - 1), _home(table, key)
    while table[slot, 0] != key and table[slot, 0] != ABSENT:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _fill(table: Array, keys: Array, values: Array) -> None:
    for i in range(len(keys) - 1, -1, -1):
        slot = _slot(table, keys[i])
        table[slot, 0], table[slot, 1] = keys[i], values[i]
