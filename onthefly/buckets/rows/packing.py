"""Packing: several examples in each row."""

import numpy as np

from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged


def pack(src_lengths: Array, tgt_lengths: Array, ties: Array, length: int) -> Ragged:
    """One row of example numbers for each packed row, by first fit, longest first. Every example fits alone."""
    order = np.lexsort((ties, -np.maximum(src_lengths, tgt_lengths)))
    leaves = 1 << max(len(order) - 1, 0).bit_length()
    room = np.full((2 * leaves, 2), length, np.int64)
    rows = np.empty(len(order), np.int64)
    _first_fit(src_lengths[order], tgt_lengths[order], room, rows)
    return Ragged.from_lengths(order[np.argsort(rows, kind="stable")], np.bincount(rows))


@kernel
def _first_fit(src_lengths: Array, tgt_lengths: Array, room: Array, rows: Array) -> None:
    """Give each example an early row with room for it, in logarithmic time.

    `room` is a binary tree over the rows: each node has the (source, target) room of its roomiest row, which is
    the one whose tighter side has most. A descent that follows nodes with room thus always ends at a row with room.
    """
    leaves = len(room) // 2
    for i in range(len(rows)):
        node = 1
        while node < leaves:
            node *= 2
            if room[node, 0] < src_lengths[i] or room[node, 1] < tgt_lengths[i]:
                node += 1
        rows[i] = node - leaves
        room[node, 0] -= src_lengths[i]
        room[node, 1] -= tgt_lengths[i]
        while node > 1:
            node //= 2
            best = 2 * node
            if min(room[best + 1, 0], room[best + 1, 1]) > min(room[best, 0], room[best, 1]):
                best += 1
            room[node, 0], room[node, 1] = room[best, 0], room[best, 1]
