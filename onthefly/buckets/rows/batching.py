"""Sort and cut: which rows of a bucket form each batch."""

import numpy as np

from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random


def cut(src_widths: Array, tgt_widths: Array, ties: Array, size: int, by_tokens: bool, multiple: int) -> Ragged:
    """One row of row numbers for each batch, shortest first. `ties` are random keys that order equal lengths."""
    widths = np.maximum(src_widths, tgt_widths)
    # Within one width, the difference runs up and then down, so a batch that spans two widths stays even too.
    difference = np.where(widths % 2, src_widths - tgt_widths, tgt_widths - src_widths) + widths
    tie_bits = 63 - 2 * int(2 * widths.max(initial=0)).bit_length()
    keys = (widths * (2 * widths.max(initial=0) + 1) + difference) << tie_bits
    order = _argsort(keys | (ties >> np.uint64(64 - tie_bits)).astype(np.int64))
    offsets = np.zeros(len(order) + 1, np.int64)
    count = _cut_sorted(widths[order] if by_tokens else np.ones_like(order), size, multiple, offsets)
    return Ragged(order, offsets[: count + 1])


def shuffled(batches: Ragged, key: int) -> Ragged:
    return batches.select(np.argsort(Random.from_key(key, np.arange(len(batches))).keys, kind="stable"))


def _argsort(keys: Array) -> Array:
    """The stable order. The vectorised sort is much faster, and the same wherever no two keys are equal."""
    order = np.argsort(keys)
    ranked = keys[order]
    return np.argsort(keys, kind="stable") if (ranked[1:] == ranked[:-1]).any() else order


@kernel
def _cut_sorted(widths: Array, size: int, multiple: int, offsets: Array) -> int:
    """Cut rows of ascending `widths` into batches with rows × width ≤ `size`, but of at least one row."""
    count = start = 0
    while start < len(widths):
        rows = 1
        while start + rows < len(widths) and (rows + 1) * widths[start + rows] <= size:
            rows += 1
        start += rows - rows % multiple if rows > multiple else rows
        count += 1
        offsets[count] = start
    return count
