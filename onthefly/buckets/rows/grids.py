"""The padded rows of one side, for all batches of a bucket in one flat array. Each token is copied once."""

from dataclasses import dataclass

import numpy as np

from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged, offsets_of


@dataclass(frozen=True)
class Grids:
    offsets: Array  # where each batch begins
    places: Array  # where each part begins
    lengths: Array  # of each part

    @staticmethod
    def of(lengths: Array, members: Array, rows: Array, heights: Array, widths: Array) -> "Grids":
        """`members` has the first part of each row and `rows` the first row of each batch, as offsets."""
        offsets, places = offsets_of(heights * widths), np.empty(len(lengths), np.int64)
        _place_parts(lengths, members, rows, offsets, widths, places)
        return Grids(offsets, places, lengths)

    def copied(self, values: Array, starts: Array, fill: float) -> Ragged:
        """Each part from `values`, where it begins at its entry of `starts`."""
        out = np.full(self.offsets[-1], fill, values.dtype)
        _copy_parts(values, starts, self.lengths, self.places, out)
        return Ragged(out, self.offsets)

    def counted(self, firsts: Array, step: int, fill: float) -> Ragged:
        """Each part counts up by `step` from its entry of `firsts`, in few bytes, since they have to be sent."""
        is_small = 0 <= fill <= (firsts + step * self.lengths).max() < 1 << 16
        out = np.full(self.offsets[-1], fill, np.uint16 if is_small else np.int32)
        _count_in_parts(firsts, step, self.lengths, self.places, out)
        return Ragged(out, self.offsets)


@kernel
def _place_parts(lengths: Array, members: Array, rows: Array, offsets: Array, widths: Array, places: Array) -> None:
    for batch in range(len(widths)):
        for row in range(rows[batch], rows[batch + 1]):
            at = offsets[batch] + (row - rows[batch]) * widths[batch]
            for part in range(members[row], members[row + 1]):
                places[part] = at
                at += lengths[part]


@kernel
def _copy_parts(values: Array, starts: Array, lengths: Array, places: Array, out: Array) -> None:
    for part in range(len(places)):
        source, target = values[starts[part] :], out[places[part] :]
        for i in range(lengths[part]):
            target[i] = source[i]


@kernel
def _count_in_parts(firsts: Array, step: int, lengths: Array, places: Array, out: Array) -> None:
    for part in range(len(places)):
        first, target = firsts[part], out[places[part] :]
        for i in range(lengths[part]):
            target[i] = first + step * i
