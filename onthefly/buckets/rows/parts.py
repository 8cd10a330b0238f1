"""Parts: the stretches of examples that rows are made of. An example that is not cut is one part."""

from dataclasses import dataclass

import numpy as np

from onthefly.buckets.rows.examples import Examples
from onthefly.buckets.rows.packing import pack
from onthefly.config.stream import BatchOptions
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged, offsets_of
from onthefly.tokens.scheme import Pair

GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # its multiples spread evenly over all keys


@dataclass(frozen=True)
class Parts:
    example: Array
    start: Array  # the position in its example. Only the one side of a language model is ever cut.
    lengths: Pair[Array]

    @staticmethod
    def whole(examples: Examples) -> "Parts":
        return Parts(np.arange(len(examples)), np.zeros(len(examples), np.int64), Pair(*examples.lengths()))

    def select(self, parts: Array) -> "Parts":
        return Parts(self.example[parts], self.start[parts], Pair(self.lengths.src[parts], self.lengths.tgt[parts]))

    def keys(self, examples: Examples) -> Array:
        """Random, and far apart within an example, so that one document does not fill a batch."""
        return examples.keys[self.example] + self.start.astype(np.uint64) * GOLDEN_RATIO


def packed(examples: Examples, options: BatchOptions) -> tuple[Parts, Ragged]:
    """The parts that `pack_mode` makes, and the numbers of those in each row."""
    length = options.pack
    if options.pack_mode == "concat":
        return _end_to_end(examples, length)
    if options.pack_mode == "split":
        parts = _cut(examples, np.arange(len(examples)), np.zeros(len(examples), np.int64), length)
    else:
        parts = Parts.whole(examples)
    src, tgt = (np.minimum(side, length) for side in parts.lengths)  # validation keeps what is too long
    return parts, pack(src, tgt, parts.keys(examples), length)


def _end_to_end(examples: Examples, length: int) -> tuple[Parts, Ragged]:
    order = np.argsort(examples.keys, kind="stable")
    parts = _cut(examples, order, offsets_of(examples.lengths()[1][order])[:-1] % length, length)
    rows = offsets_of(parts.lengths.tgt)[:-1] // length
    return parts, Ragged.from_lengths(np.arange(len(rows)), np.bincount(rows))


def _cut(examples: Examples, order: Array, columns: Array, length: int) -> Parts:
    """Cut the examples of `order` at the ends of rows, where each begins at its entry of `columns`."""
    totals = examples.lengths()[1][order]
    counts = -(-(columns + totals) // length)
    owners = Ragged.from_lengths(np.repeat(np.arange(len(order)), counts), counts)
    row_starts = owners.positions() * length - columns[owners.values]
    starts, stops = np.maximum(row_starts, 0), np.minimum(row_starts + length, totals[owners.values])
    return Parts(order[owners.values], starts, Pair(np.zeros_like(starts), stops - starts))
