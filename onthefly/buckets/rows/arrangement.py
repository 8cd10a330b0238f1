"""Where each example of a bucket goes, and each field's values with it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onthefly.buckets.rows import batching
from onthefly.buckets.rows.examples import Examples
from onthefly.buckets.rows.fields import FIELDS, BatchField, field_of
from onthefly.buckets.rows.grids import Grids
from onthefly.buckets.rows.parts import Parts, packed
from onthefly.config.stream import BatchOptions
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import SIDES, Pair, SideName
from onthefly.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Arrangement:
    parts: Parts  # row by row, and batch by batch
    members: Array  # offsets: the first part of each row
    rows: Array  # offsets: the first row of each batch
    options: BatchOptions

    @staticmethod
    def of(examples: Examples, options: BatchOptions, size: int, key: int | None) -> "Arrangement":
        """Pack, sort, and cut into batches of `size`. A `key` shuffles those."""
        if not options.pack:
            src, tgt = examples.lengths()
            batches = _batches(src, tgt, examples.keys, options, size, key)
            order = batches.values
            parts = Parts(order, np.zeros(len(order), np.int64), Pair(src[order], tgt[order]))
            return Arrangement(parts, np.arange(len(order) + 1), batches.offsets, options)
        parts, members = packed(examples, options)
        src, tgt = (np.add.reduceat(side[members.values], members.offsets[:-1]) for side in parts.lengths)
        batches = _batches(src, tgt, parts.keys(examples)[members.values[members.offsets[:-1]]], options, size, key)
        members = members.select(batches.values)
        return Arrangement(parts.select(members.values), members.offsets, batches.offsets, options)

    @cached_property
    def examples(self) -> Ragged:
        """For each batch, the example of each of its parts."""
        return Ragged(self.parts.example, self.members[self.rows])

    def completes(self) -> Array | None:
        """For each part, whether it is the last of its example. So each example counts once."""
        if self.options.pack_mode == "whole":
            return None
        example = self.parts.example
        is_last = np.zeros(len(example), bool)
        is_last[len(example) - 1 - np.unique(example[::-1], return_index=True)[1]] = True
        return is_last

    def arrays(self, examples: Examples, vocabs: Pair[Vocabulary]) -> dict[str, Ragged]:
        """Each field, with a flat row for each batch. It empties `examples`, so that no bucket is in memory twice."""
        arrays = {label: self._numbers(self._field(label), values) for label, values in examples.numbers.items()}
        grids = {side: self._grids(side) for side in SIDES if side in examples.ragged}
        for label in list(examples.ragged):
            field, values = self._field(label), examples.ragged.pop(label)
            if field.layout == "table":
                arrays[label] = self._table(field, values)
            else:
                starts = values.offsets[self.parts.example] + self.parts.start
                arrays[label] = grids[field.side].copied(values.values, starts, field.filling(vocabs))
            del values
        for name, field in FIELDS.items():
            if self.options.pack and field.compute is None and field.side in grids:
                arrays[name] = self._made_by_packing(field, grids[field.side], field.filling(vocabs))
        return arrays

    def _field(self, label: str) -> BatchField:
        field = field_of(label)
        if self.options.pack and field.packing == "refuse":
            raise ConfigError(f"batch.{field.name} needs one example in each row. Remove pack.")
        return field

    def _grids(self, side: SideName) -> Grids:
        lengths, heights = self.parts.lengths.of(side), np.diff(self.rows)
        widths = np.maximum.reduceat(self._sums(lengths), self.rows[:-1])
        if self.options.fixed_shape:
            width = self.options.fixed_width(side)
            if widths.max() > width:
                raise ConfigError(f"fixed_shape: a row has {widths.max()} tokens in batch.{side}, but {width} fit.")
            heights, widths = np.full_like(heights, self.options.fixed_rows), np.full_like(widths, width)
        return Grids.of(lengths, self.members, self.rows, heights, widths)

    def _made_by_packing(self, field: BatchField, grids: Grids, fill: float) -> Ragged:
        if field.packing == "segments":
            return grids.counted(Ragged(self.parts.example, self.members).positions() + 1, 0, fill)
        return grids.counted(np.zeros_like(self.parts.example), 1, fill)

    def _numbers(self, field: BatchField, values: Array) -> Ragged:
        values = self.parts.lengths.of(field.side) if field.packing == "length" else values[self.parts.example]
        if field.layout == "example":
            return self.examples.with_values(values)
        if self.options.pack and field.packing == "first":
            values = values[self.members[:-1]]
        elif self.options.pack:
            values = self._sums(np.where(self.parts.start == 0, values, 0) if field.packing == "sum" else values)
        return self._with_empty_rows(Ragged(values, self.rows))

    def _with_empty_rows(self, batches: Ragged) -> Ragged:
        """They get 0 rather than the field's filling, because a weight of NaN would spoil the loss of a whole batch."""
        if not self.options.fixed_shape:
            return batches
        values = np.zeros((len(batches), self.options.fixed_rows), batches.values.dtype)
        values[batches.rows(), batches.positions()] = batches.values
        return Ragged(values.ravel(), np.arange(len(batches) + 1) * values.shape[1])

    def _table(self, field: BatchField, values: Ragged) -> Ragged:
        rows = np.repeat(Ragged(self.members[:-1], self.rows).positions(), np.diff(self.members))
        ordered, given = values.select(self.parts.example), field.width - 1
        records = np.column_stack([np.repeat(rows, ordered.lengths // given), ordered.values.reshape(-1, given)])
        return Ragged(records.ravel(), ordered.offsets[self.examples.offsets] // given * field.width)

    def _sums(self, values: Array) -> Array:
        """For each row, the sum over its parts."""
        return np.add.reduceat(values, self.members[:-1]) if self.options.pack else values


def _batches(src: Array, tgt: Array, ties: Array, options: BatchOptions, size: int, key: int | None) -> Ragged:
    """The rows of each batch, given their lengths."""
    if options.fixed_shape:
        batches = batching.cut(src, tgt, ties, options.fixed_rows, by_tokens=False, multiple=1)
    else:
        batches = batching.cut(src, tgt, ties, size, options.batch_type == "tokens", options.batch_size_multiple)
    return batches if key is None else batching.shuffled(batches, key)
