"""Byte-pair encoding of a word of any length, with a heap. `merge_lists.py` explains the terms."""

import numpy as np

from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.subwords.pairs import ABSENT, value_of
from onthefly.tokens.random import uniform

SCRATCH_PER_UNIT = 10


@helper
def _push(heap: Array, size: int, entry: int) -> None:
    while size > 0 and heap[(size - 1) >> 1] > entry:
        heap[size] = heap[(size - 1) >> 1]
        size = (size - 1) >> 1
    heap[size] = entry


@helper
def _pop(heap: Array, size: int) -> int:
    """Remove the least entry, which leaves `size` of them."""
    least: int = heap[0]
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1 + (heap[2 * at + 2] < heap[2 * at + 1])
        if heap[child] >= heap[size]:
            break
        heap[at], at = heap[child], child
    heap[at] = heap[size]
    return least


@kernel
def merge_by_heap(
    units: Array, table: Array, retries: bool, by_rank: bool, survival: float, key: np.uint64, counter: int,
    scratch: Array, out: Array,
) -> int:  # fmt: skip
    """Write the word's pieces to `out` and return their number. A merge survives with the chance `survival`."""
    n = len(units)
    # By the start of a piece: its unit, its neighbours' starts, and its merge with the next piece.
    unit, before, after, merge = scratch[:n], scratch[n : 2 * n], scratch[2 * n : 3 * n], scratch[3 * n : 4 * n]
    heap, waiting = scratch[4 * n : 7 * n], scratch[7 * n : 10 * n]  # of `rank << 32 | start`
    size = held = 0
    for start in range(n):
        unit[start], before[start], after[start] = units[start], start - 1, start + 1
        merge[start] = value_of(table, units[start], units[start + 1]) if start + 1 < n else ABSENT
        if merge[start] != ABSENT:
            _push(heap, size, merge[start] >> 32 << 32 | start)
            size += 1
    merged = False
    while size:
        size -= 1
        entry = _pop(heap, size)
        rank, start = entry >> 32, entry & 0xFFFFFFFF
        if merge[start] >> 32 == rank:  # or else a neighbour has changed since
            counter += 1
            if uniform(key, counter) < survival:
                merged, gone = True, after[start]
                unit[start], after[start] = merge[start] & 0xFFFFFFFF, after[gone]
                merge[start] = merge[gone] = ABSENT
                if after[start] < n:
                    before[after[start]] = start
                for left in (before[start], start):
                    if left >= 0 and after[left] < n:
                        merge[left] = value_of(table, unit[left], unit[after[left]])
                        waiting[held] = merge[left] >> 32 << 32 | left
                        held += merge[left] != ABSENT
            elif retries:
                waiting[held] = entry
                held += 1
            else:
                merge[start] = ABSENT
        if merged and not (by_rank and size and heap[0] >> 32 == rank):
            for entry in waiting[:held]:
                _push(heap, size, entry)
                size += 1
            merged, held = False, 0
    count = start = 0
    while start < n:
        out[count] = unit[start] >> 1
        count, start = count + 1, after[start]
    return count
