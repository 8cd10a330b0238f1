"""The draw: which line stands at each position of a corpus's endless sequence."""

import numpy as np

from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.random import bits, key_of

LARGE = 1 << 24
BLOCK_WHEN_LARGE = 128  # lines, so that a bucket touches few places of a cold disk
ROUNDS = 6
LEAST_WIDTH = 6  # a Feistel network on fewer bits reaches too few of the orders


def draw(seed: int, name: str, size: int, start: int, stop: int, block: int = 0) -> Array:
    """The rows at positions `start` to `stop`. Each epoch is another permutation of all `size` rows."""
    block = block or block_for(size)
    rows = np.arange(start, stop) % size
    for epoch in range(start // size, -(-stop // size)):
        part = rows[max(0, epoch * size - start) : (epoch + 1) * size - start]
        part[:] = permute(part, size, key_of(seed, name, epoch, "order"), block)
    return rows


def block_for(size: int) -> int:
    return BLOCK_WHEN_LARGE if size > LARGE else 1


def permute(places: Array, size: int, key: int, block: int = 1) -> Array:
    """Where a keyed permutation of `range(size)` takes `places`, moving `block` neighbours together."""
    blocks, within = np.divmod(places, block)
    whole = size // block
    _feistel(blocks, whole, max(LEAST_WIDTH, (whole - 1).bit_length()), np.uint64(key))
    # The rotation gives each epoch other blocks, and other lines to the short block at the end.
    return (blocks * block + within + key % size) % size


@kernel
def _feistel(values: Array, size: int, width: int, key: np.uint64) -> None:
    """Permute, in place, the values below `size`: encrypt their `width` bits until they are below it again."""
    low_width = np.uint64(width // 2)
    low_mask = (np.uint64(1) << low_width) - np.uint64(1)
    high_mask = (np.uint64(1) << np.uint64(width - width // 2)) - np.uint64(1)
    for i in range(len(values)):
        value = values[i]
        while values[i] < size:
            high, low = np.uint64(value) >> low_width, np.uint64(value) & low_mask
            for turn in range(0, ROUNDS, 2):
                high ^= bits(key, int(np.int64(low)) * ROUNDS + turn) & high_mask
                low ^= bits(key, int(np.int64(high)) * ROUNDS + turn + 1) & low_mask
            value = np.int64(high << low_width | low)
            if value < size:
                break
        values[i] = value
