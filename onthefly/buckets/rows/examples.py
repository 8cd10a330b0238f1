"""Examples as ids, from any corpora, on their way into batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onthefly.buckets.rows.fields import Values, field_of
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import Pair
from onthefly.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Examples:
    ragged: dict[str, Ragged]  # the fields of tokens and the tables, by label
    numbers: dict[str, Array]  # the other fields
    keys: Array  # random, to order examples of equal length

    def __len__(self) -> int:
        return len(self.keys)

    @staticmethod
    def of(values: dict[str, Values], keys: Array) -> "Examples":
        ragged = {label: value for label, value in values.items() if isinstance(value, Ragged)}
        return Examples(ragged, {label: v for label, v in values.items() if not isinstance(v, Ragged)}, keys)

    @staticmethod
    def concatenate(parts: Sequence["Examples"], vocabs: Pair[Vocabulary]) -> "Examples":
        """A field that only some parts have is filled in for the others."""
        ragged, numbers = {}, {}
        for label in dict.fromkeys(label for part in parts for label in part.ragged):
            ragged[label] = Ragged.concatenate([part._ragged(label, vocabs) for part in parts])
        for label in dict.fromkeys(label for part in parts for label in part.numbers):
            numbers[label] = np.concatenate([part._numbers(label, vocabs) for part in parts])
        return Examples(ragged, numbers, np.concatenate([part.keys for part in parts]))

    def lengths(self) -> tuple[Array, Array]:
        """Of the source, which is zero in a language model, and of the target."""
        tgt = self.numbers["tgt_lengths"]
        return self.numbers.get("src_lengths", np.zeros_like(tgt)), tgt

    def _ragged(self, label: str, vocabs: Pair[Vocabulary]) -> Ragged:
        if label in self.ragged:
            return self.ragged[label]
        field = field_of(label)
        if field.layout == "table":
            return Ragged.empty(len(self))
        side = self.ragged[field.side]
        return Ragged(np.full(len(side.values), field.filling(vocabs), field.dtype), side.offsets)

    def _numbers(self, label: str, vocabs: Pair[Vocabulary]) -> Array:
        field = field_of(label)
        return self.numbers[label] if label in self.numbers else np.full(len(self), field.filling(vocabs), field.dtype)
