"""The table of batch fields. A new field is one row of `FIELDS`, and the function that computes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from onthefly.buckets.rows.copying import COPY_PADDING, copy_ids
from onthefly.chain.chunk import Chunk
from onthefly.config.stream import BatchOptions
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import Pair, SideName
from onthefly.tokens.vocabulary import Vocabulary

Layout = Literal["token", "row", "example", "table"]
"""What a field has one value for. A table has any number of records for each example, each led by its row."""

Packing = Literal["join", "segments", "positions", "first", "sum", "length", "list", "refuse"]
"""What becomes of a field when several examples share a row. The reference page puts each into words."""

PACKINGS: dict[Layout, tuple[Packing, ...]] = {
    "token": ("join", "segments", "positions", "refuse"),
    "row": ("first", "sum", "length", "refuse"),
    "example": ("list",),
    "table": ("list", "refuse"),
}
Values = Ragged | Array
"""For each example: a row of a `Ragged` (its tokens' values, or its records end to end), or else a number."""


@dataclass(frozen=True)
class EncodedChunk:
    """What fields are computed from."""

    chunk: Chunk
    ids: Mapping[SideName, Ragged]  # as in a batch: `tgt` has its start and end, and a language model has no `src`
    corpus: int | Array  # its number, or that of each example
    symbol_count: int
    options: BatchOptions
    aligned: bool  # whether any corpus of the split is
    numbers: Sequence[str]  # the `fields` of all corpora of the split
    frame: tuple[int, int]  # how many tokens were added before and after each target
    masked: bool  # whether any chain of the split marks spans to learn


@dataclass(frozen=True)
class BatchField:
    name: str
    layout: Layout
    packing: Packing
    compute: Callable[[EncodedChunk], Values | Mapping[str, Values] | None] | None
    """Gives None where the field is off, and a mapping for a dict of arrays. Packing makes the fields without one."""
    about: str
    side: SideName = "tgt"  # that a field of tokens is shaped like, or that a length is of
    width: int = 0  # of a table, with the row
    dtype: type = np.int64
    fill: float | Callable[[Pair[Vocabulary]], int] = 0  # for padding, and for examples that lack the value

    def __post_init__(self) -> None:
        if self.packing not in PACKINGS[self.layout]:
            raise ValueError(f"{self.name}: a field by {self.layout} is packed by one of {PACKINGS[self.layout]}")

    def filling(self, vocabs: Pair[Vocabulary]) -> float:
        return self.fill(vocabs) if callable(self.fill) else self.fill


def _lengths(side: SideName) -> Callable[[EncodedChunk], Array | None]:
    return lambda part: part.ids[side].lengths if side in part.ids else None


def _corpus(part: EncodedChunk) -> Array:
    return np.full(len(part.chunk), part.corpus, np.int32)


def _numbers(part: EncodedChunk) -> dict[str, Array]:
    return {name: np.full(len(part.chunk), np.nan) for name in part.numbers} | part.chunk.fields


def _links(part: EncodedChunk) -> Ragged | None:
    """(target position after the start token, source position) for each link."""
    if not part.aligned:
        return None
    links = Ragged.empty(len(part.chunk)) if part.chunk.links is None else part.chunk.alignment()
    return links.with_values(np.stack([links.values[1::2] + part.frame[0], links.values[::2]], axis=1).ravel())


def _copies(side: SideName) -> Callable[[EncodedChunk], Ragged | None]:
    return lambda part: copy_ids(part.chunk, side, part.symbol_count, part.frame) if part.options.dynamic_dict else None


def _loss_mask(part: EncodedChunk) -> Ragged | None:
    """A token that was added, such as the end, is learned if the one before it is. Without spans, all are."""
    if not part.masked:
        return None
    side, offsets = part.chunk.src, part.ids["tgt"].offsets
    if side.origin is None:
        return Ragged(np.ones(offsets[-1], np.int8), offsets)
    marks = Ragged(side.origin, side.offsets).framed([0] * part.frame[0], [-1] * part.frame[1]).values
    known = (marks == 0) | (marks == 1)
    known[offsets[:-1]] = True
    return Ragged((marks[known] == 1).astype(np.int8)[np.cumsum(known) - 1], offsets)


def _members(part: EncodedChunk) -> Ragged | None:
    if not part.options.pack:
        return None
    records = np.stack([_corpus(part), part.chunk.line, part.chunk.epoch], axis=1)
    return Ragged(records.ravel(), np.arange(len(records) + 1) * records.shape[1])


def _row_mask(part: EncodedChunk) -> Array | None:
    return np.ones(len(part.chunk), np.int8) if part.options.fixed_shape else None


# fmt: off
FIELDS = {field.name: field for field in [
    BatchField("src", "token", "join", lambda part: part.ids.get("src"), side="src", fill=lambda vocabs: vocabs.src.pad,
               about="The source's ids, padded on the right. None with `model_task: lm`."),
    BatchField("tgt", "token", "join", lambda part: part.ids["tgt"], fill=lambda vocabs: vocabs.tgt.pad,
               about="The target's ids, from the start token to the end token, padded on the right."),
    BatchField("src_lengths", "row", "length", _lengths("src"), side="src",
               about="The tokens of `src` without padding."),
    BatchField("tgt_lengths", "row", "length", _lengths("tgt"),
               about="The tokens of `tgt` without padding."),
    BatchField("corpus", "row", "first", _corpus,
               about="An index into `loader.corpus_names`."),
    BatchField("line", "row", "first", lambda part: part.chunk.line,
               about="The line of the corpus, from 1."),
    BatchField("epoch", "row", "first", lambda part: part.chunk.epoch,
               about="The epoch of the corpus, from 0."),
    BatchField("extra", "row", "first", _numbers, dtype=np.float64, fill=np.nan,
               about="A dict of the corpora's `fields`, and of those that transforms set. NaN where there is none."),
    BatchField("align", "table", "refuse", _links, width=3,
               about="With `path_align`, for each link: row, position in `tgt`, position in `src`."),
    BatchField("src_copy", "token", "refuse", _copies("src"), side="src", fill=COPY_PADDING,
               about="With `dynamic_dict`: ids among the row's own source tokens, from 2. 1 is padding."),
    BatchField("tgt_copy", "token", "refuse", _copies("tgt"), fill=COPY_PADDING,
               about="The same for the target, where 0 is a token that the source lacks."),
    BatchField("loss_mask", "token", "join", _loss_mask,
               about="With `chat` or `prompt`: 1 on the tokens of `tgt` that the model should learn, and else 0."),
    BatchField("src_segments", "token", "segments", None, side="src",
               about="With `pack`: each token's example in its row, from 1. 0 is padding."),
    BatchField("tgt_segments", "token", "segments", None,
               about="The same for the target."),
    BatchField("src_positions", "token", "positions", None, side="src",
               about="With `pack`: each token's position in its example, or in its part of one, from 0."),
    BatchField("tgt_positions", "token", "positions", None,
               about="The same for the target."),
    BatchField("members", "table", "list", _members, width=4,
               about="With `pack`, for each segment: row, corpus, line, epoch."),
    BatchField("member_extra", "example", "list", lambda part: _numbers(part) if part.options.pack else None,
               dtype=np.float64, fill=np.nan,
               about="With `pack`: like `extra`, for every segment in the order of `members`."),
    BatchField("row_mask", "row", "first", _row_mask,
               about="With `fixed_shape`: 1, or 0 for an empty row, which is padding and has 0 in each field by row."),
]}
# fmt: on


def computed(part: EncodedChunk) -> dict[str, Values]:
    """The values of every field that is on, by label: its name, or `name.key` for an entry of a dict."""
    values: dict[str, Values] = {}
    for name, field in FIELDS.items():
        found = field.compute(part) if field.compute else None
        if isinstance(found, Mapping):
            values |= {f"{name}.{key}": entry for key, entry in found.items()}
        elif found is not None:
            values[name] = found
    for label, value in values.items():
        _check_shape(label, value, part)
    return values


def _check_shape(label: str, value: Values, part: EncodedChunk) -> None:
    field = field_of(label)
    if len(value) != len(part.chunk):
        raise ValueError(f"the batch field {label} has {len(value)} values for {len(part.chunk)} examples")
    if field.layout == "token" and not (
        isinstance(value, Ragged) and np.array_equal(value.offsets, part.ids[field.side].offsets)
    ):
        raise ValueError(f'the batch field {label} must have a value for each token of part.ids["{field.side}"]')


def field_of(label: str) -> BatchField:
    return FIELDS[label.partition(".")[0]]


def shaped(arrays: Mapping[str, Array], convert: Callable[[Array], Any] = np.asarray) -> dict[str, Any]:
    """One batch's fields from its flat arrays. They are copies, so that a batch does not keep its bucket alive."""
    rows, values = len(arrays["line"]), dict[str, Any]()
    for label, flat in arrays.items():
        name, dot, key = label.partition(".")
        field = FIELDS[name]
        shape = (rows, -1) if field.layout == "token" else (-1, field.width) if field.layout == "table" else (-1,)
        value = convert(flat.astype(field.dtype).reshape(shape))
        if dot:
            values.setdefault(name, {})[key] = value
        else:
            values[name] = value
    return values
