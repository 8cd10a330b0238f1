"""Examples as ids, from any corpora, on their way into batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged

COPY_UNKNOWN, COPY_PADDING, COPY_FIRST = 0, 1, 2


@dataclass(frozen=True)
class Examples:
    sides: dict[str, Ragged]  # a row of int32 for each example: src, tgt, and perhaps their copy ids or the links
    columns: dict[str, Array]  # a number for each example

    def __len__(self) -> int:
        return len(self.sides["tgt"])

    @staticmethod
    def concatenate(parts: Sequence["Examples"]) -> "Examples":
        return Examples(
            {name: Ragged.concatenate([part.sides[name] for part in parts]) for name in parts[0].sides},
            {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns},
        )

    def lengths(self) -> tuple[Array, Array]:
        """Of the source, which is zero in a language model, and of the target."""
        tgt = self.sides["tgt"].lengths
        return self.sides["src"].lengths if "src" in self.sides else np.zeros_like(tgt), tgt


def copy_ids(src: Ragged, tgt: Ragged, symbol_count: int) -> tuple[Ragged, Ragged]:
    """Both sides in a vocabulary of each example's own: its source tokens in order of first occurrence, from 2."""
    src_ids, tgt_ids = np.empty_like(src.values), np.empty_like(tgt.values)
    numbers = np.full(symbol_count, COPY_UNKNOWN, np.int32)
    _number_tokens(src.values, src.offsets, tgt.values, tgt.offsets, numbers, src_ids, tgt_ids)
    return Ragged(src_ids, src.offsets), Ragged(tgt_ids, tgt.offsets).framed([COPY_UNKNOWN], [COPY_UNKNOWN])


@kernel
def _number_tokens(
    src: Array, src_offsets: Array, tgt: Array, tgt_offsets: Array, numbers: Array, src_ids: Array, tgt_ids: Array
) -> None:
    """`numbers` has an entry for each symbol, which is `COPY_UNKNOWN` between examples."""
    for row in range(len(src_offsets) - 1):
        unused = COPY_FIRST
        for i in range(src_offsets[row], src_offsets[row + 1]):
            if numbers[src[i]] == COPY_UNKNOWN:
                numbers[src[i]] = unused
                unused += 1
            src_ids[i] = numbers[src[i]]
        for i in range(tgt_offsets[row], tgt_offsets[row + 1]):
            tgt_ids[i] = numbers[tgt[i]]
        for i in range(src_offsets[row], src_offsets[row + 1]):
            numbers[src[i]] = COPY_UNKNOWN
