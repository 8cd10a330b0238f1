"""Where each example of a bucket goes, and each field's values with it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onthefly.buckets.rows import batching
from onthefly.buckets.rows.examples import Examples
from onthefly.buckets.rows.fields import FIELDS, BatchField, field_of
from onthefly.buckets.rows.packing import pack
from onthefly.config.stream import BatchOptions
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import Pair
from onthefly.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Arrangement:
    batches: Ragged  # the rows of each batch
    members: Ragged | None  # the examples of each row, if rows are packed

    @staticmethod
    def of(examples: Examples, options: BatchOptions, size: int, key: int | None) -> "Arrangement":
        """Pack, sort, and cut into batches of `size`. A `key` shuffles those."""
        (src, tgt), ties, members = examples.lengths(), examples.keys, None
        if length := options.pack:
            members = pack(np.minimum(src, length), np.minimum(tgt, length), ties, length)
            src, tgt, ties = _sums(src, members), _sums(tgt, members), _firsts(ties, members)
        batches = batching.cut(src, tgt, ties, size, options.batch_type == "tokens", options.batch_size_multiple)
        return Arrangement(batches if key is None else batching.shuffled(batches, key), members)

    @cached_property
    def examples(self) -> Ragged:
        """The examples of each batch."""
        return self.batches if self.members is None else _joined(self.members, self.batches)

    def arrays(self, examples: Examples, vocabs: Pair[Vocabulary]) -> dict[str, Ragged]:
        """Each field, with a flat row for each batch. It empties `examples`, so that no bucket is in memory twice."""
        arrays = {label: self._numbers(self._field(label), values) for label, values in examples.numbers.items()}
        for name, field in FIELDS.items():
            if self.members is not None and field.compute is None and field.side in examples.ragged:
                made = _made_by_packing(field, examples.ragged[field.side].lengths, self.members)
                arrays[name] = batching.padded(made, self.batches, field.filling(vocabs))
        for label in list(examples.ragged):
            field, values = self._field(label), examples.ragged.pop(label)
            if field.layout == "table":
                arrays[label] = self._table(field, values)
            else:
                values = values if self.members is None else _joined(values, self.members)
                arrays[label] = batching.padded(values, self.batches, field.filling(vocabs))
        return arrays

    def _field(self, label: str) -> BatchField:
        field = field_of(label)
        if self.members is not None and field.packing == "refuse":
            raise ConfigError(f"batch.{field.name} needs one example in each row. Remove pack.")
        return field

    def _numbers(self, field: BatchField, values: Array) -> Ragged:
        if field.layout == "example":
            return self.examples.with_values(values[self.examples.values])
        if self.members is not None:
            values = (_sums if field.packing == "sum" else _firsts)(values, self.members)
        return self.batches.with_values(values[self.batches.values])

    def _table(self, field: BatchField, values: Ragged) -> Ragged:
        rows, given = self.batches.positions(), field.width - 1
        if self.members is not None:
            rows = np.repeat(rows, self.members.lengths[self.batches.values])
        ordered = values.select(self.examples.values)
        records = np.column_stack([np.repeat(rows, ordered.lengths // given), ordered.values.reshape(-1, given)])
        return Ragged(records.ravel(), ordered.offsets[self.examples.offsets] // given * field.width)


def _joined(rows: Ragged, groups: Ragged) -> Ragged:
    """For each group of row numbers, those rows end to end."""
    ordered = rows.select(groups.values)
    return Ragged(ordered.values, ordered.offsets[groups.offsets])


def _sums(values: Array, members: Ragged) -> Array:
    return np.add.reduceat(values[members.values], members.offsets[:-1])


def _firsts(values: Array, members: Ragged) -> Array:
    return values[members.values[members.offsets[:-1]]]


def _made_by_packing(field: BatchField, lengths: Array, members: Ragged) -> Ragged:
    """For each token of each packed row, the number of its example from 1, or its position in that example."""
    lengths = lengths[members.values]
    segments = Ragged.from_lengths(np.repeat(members.positions().astype(np.int32) + 1, lengths), lengths)
    values = segments.values if field.packing == "segments" else segments.positions().astype(np.int32)
    return Ragged(values, segments.offsets[members.offsets])
