"""Ids in a vocabulary of each example's own, for copy attention."""

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import SideName

COPY_UNKNOWN, COPY_PADDING, COPY_FIRST = 0, 1, 2


def copy_ids(chunk: Chunk, side: SideName, symbol_count: int, frame: tuple[int, int]) -> Ragged:
    """One side, numbered by the example's source tokens in order of first occurrence, from 2."""
    src, wanted = chunk.src, chunk.side(side)
    ids = Ragged(np.empty_like(wanted.values), wanted.offsets)
    numbers = np.full(symbol_count, COPY_UNKNOWN, np.int32)
    _number_tokens(src.values, src.offsets, wanted.values, wanted.offsets, numbers, ids.values)
    return ids if side == "src" else ids.framed([COPY_UNKNOWN] * frame[0], [COPY_UNKNOWN] * frame[1])


@kernel
def _number_tokens(src: Array, src_offsets: Array, tokens: Array, offsets: Array, numbers: Array, ids: Array) -> None:
    """`numbers` has an entry for each symbol, which is `COPY_UNKNOWN` between examples."""
    for row in range(len(src_offsets) - 1):
        unused = COPY_FIRST
        for i in range(src_offsets[row], src_offsets[row + 1]):
            if numbers[src[i]] == COPY_UNKNOWN:
                numbers[src[i]] = unused
                unused += 1
        for i in range(offsets[row], offsets[row + 1]):
            ids[i] = numbers[tokens[i]]
        for i in range(src_offsets[row], src_offsets[row + 1]):
            numbers[src[i]] = COPY_UNKNOWN
