"""The draw: which line stands at each position of a corpus's endless sequence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.tokens.ragged import Ragged, offsets_of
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


class Span(NamedTuple):
    """Some positions of a corpus."""

    name: str
    size: int
    start: int
    stop: int
    shuffled: bool


def draw_each(seed: int, spans: Sequence[Span], block: int = 0) -> tuple[Ragged, Array]:
    """What `draw` gives for each span, as a row, and the epoch of every value."""
    runs, keys = [], []  # a run is what a span has of one epoch
    for name, size, start, stop, shuffled in spans:
        own_block = (block or block_for(size)) if shuffled else 1
        whole = size // own_block if shuffled else 0
        for epoch in range(start // size, -(-stop // size)):
            keys.append(key := key_of(seed, name, epoch, "order") if shuffled else 0)
            first, end = max(0, start - epoch * size), min(size, stop - epoch * size)
            runs.append((first, end, size, own_block, whole, _width(whole), key % size, epoch))
    table = np.array(runs, np.int64).reshape(-1, 8)
    lengths = table[:, 1] - table[:, 0]
    rows = np.empty(lengths.sum(), np.int64)
    _draw_runs(table, np.array(keys, np.uint64), rows)
    offsets = offsets_of(np.array([span.stop - span.start for span in spans]))
    return Ragged(rows, offsets), np.repeat(table[:, -1], lengths)


def block_for(size: int) -> int:
    return BLOCK_WHEN_LARGE if size > LARGE else 1


def permute(places: Array, size: int, key: int, block: int = 1) -> Array:
    """Where a keyed permutation of `range(size)` takes `places`, moving `block` neighbours together."""
    blocks, within = np.divmod(places, block)
    whole = size // block
    _feistel(blocks, whole, _width(whole), np.uint64(key))
    # The rotation gives each epoch other blocks, and other lines to the short block at the end.
    return (blocks * block + within + key % size) % size


def _width(size: int) -> int:
    return max(LEAST_WIDTH, (size - 1).bit_length())


@helper
def _permuted(value: int, size: int, width: int, key: np.uint64) -> int:
    """A value below `size` has its `width` bits encrypted until it is below it again. Any other stays."""
    low_width = np.uint64(width // 2)
    low_mask = (np.uint64(1) << low_width) - np.uint64(1)
    high_mask = (np.uint64(1) << np.uint64(width - width // 2)) - np.uint64(1)
    walks = value < size
    while walks:
        high, low = np.uint64(value) >> low_width, np.uint64(value) & low_mask
        for turn in range(0, ROUNDS, 2):
            high ^= bits(key, int(np.int64(low)) * ROUNDS + turn) & high_mask
            low ^= bits(key, int(np.int64(high)) * ROUNDS + turn + 1) & low_mask
        value = int(np.int64(high << low_width | low))
        walks = value >= size
    return value


@kernel
def _feistel(values: Array, size: int, width: int, key: np.uint64) -> None:
    for i in range(len(values)):
        values[i] = _permuted(values[i], size, width, key)


@kernel
def _draw_runs(runs: Array, keys: Array, rows: Array) -> None:
    """Write what `permute` gives for the places of each run, one run after the other."""
    at = 0
    for n in range(len(runs)):
        size, block, whole, width, rotation = runs[n, 2], runs[n, 3], runs[n, 4], runs[n, 5], runs[n, 6]
        for place in range(runs[n, 0], runs[n, 1]):
            rows[at] = (_permuted(place // block, whole, width, keys[n]) * block + place % block + rotation) % size
            at += 1
