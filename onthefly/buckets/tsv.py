"""Building a bucket of lines of text, for trainers that make their own batches."""

from collections.abc import Mapping

import numpy as np

from onthefly.buckets.bucket import Bucket, Contents, Order
from onthefly.buckets.first_look import first_look
from onthefly.buckets.joint import JointPipeline
from onthefly.buckets.plan import Plan
from onthefly.chain.chunk import Chunk
from onthefly.chain.location import Location
from onthefly.chain.tally import Tally
from onthefly.corpus.reading import reads_bucket
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array
from onthefly.subwords.joining import VISIBLE, PieceText
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import sides_of
from onthefly.tokens.symbols import SymbolMap

TAB, LF, CR, SPACE = b"\t\n\r "
NO_BREAK_SPACE = "\u00a0".encode()
FieldColumns = Mapping[str, float | None]
"""The fields to write, each with the value for the examples that lack it."""


class TsvBuilder:
    """Each "batch" of its buckets is one example: a row of `arrays["text"]`, in UTF-8 and with its line feed."""

    def __init__(self, plan: Plan, fields: FieldColumns, location: Location | None = None) -> None:
        self._fields = fields
        self._told: set[int] = set()  # the corpora whose tabs have been mentioned
        self._config, self._names = plan.config, plan.config.names("train")
        self._pipeline = plan.pipeline("train", location)
        self._joint = JointPipeline(self._pipeline)
        self._aligned = plan.config.stream_alignments and any(plan.corpora[name].aligned for name in self._names)
        symbols = self._pipeline.symbols
        self._piece_text = None if plan.config.stream_pieces else PieceText(symbols)
        self._visible = SymbolMap(
            symbols, lambda new: symbols.intern(each.translate(VISIBLE) for each in symbols.strings(new))
        )

    @reads_bucket
    def __call__(self, order: Order) -> Bucket:
        tally = Tally()
        parts = [self._lines(name, order.stage, chunk, tally) for name, chunk in self._joint.chunks(order, tally)]
        if order.check_unknown:
            first_look(self._pipeline, order, tally, as_text=True)
        if not parts:
            nothing = np.empty(0, np.int32)
            return Bucket({"text": Ragged.empty(0)}, Contents(Ragged.empty(0), nothing, nothing, tally))
        texts, keys, tokens, owners = zip(*parts, strict=True)
        corpus = np.concatenate(owners)
        shuffled = self._shuffled(np.concatenate(keys), corpus)
        sizes = np.concatenate(tokens)[shuffled]
        contents = Contents(Ragged(corpus[shuffled], np.arange(len(corpus) + 1)), sizes, sizes, tally)
        return Bucket({"text": Ragged.concatenate(texts).select(shuffled)}, contents)

    def _lines(self, name: str, stage: int, chunk: Chunk, tally: Tally) -> tuple[Ragged, Array, Array, Array]:
        """A chunk's lines, the keys that place them in the bucket, their tokens and their corpora."""
        if self._pipeline.chains[name][stage].keeps_whitespace:
            chunk = chunk.with_sides(*(side.with_values(self._visible(side.values)) for side in (chunk.src, chunk.tgt)))
        keys, tokens = chunk.random.fork("place in the stream").keys, chunk.src.lengths + chunk.tgt.lengths
        return self._text(name, chunk, tally), keys, tokens, self._joint.corpus_numbers(name, chunk)

    def _shuffled(self, keys: Array, corpus: Array) -> Array:
        """The order of the lines. A corpus that is not shuffled is still spread among the others, in its own order."""
        order = np.argsort(corpus, kind="stable")
        keys, edges = keys[order], np.searchsorted(corpus[order], np.arange(len(self._names) + 1))
        for number, name in enumerate(self._names):
            if not self._config.data[name].shuffle:
                keys[edges[number] : edges[number + 1]].sort()
        return order[np.argsort(keys, kind="stable")]

    def _tell_of_tabs(self, corpus: Array, line: Array) -> list[str]:
        news = [number for number in np.unique(corpus).tolist() if number not in self._told]
        self._told.update(news)
        return [
            f'corpus "{self._names[number]}": a tab or a line break within a token, as in line '
            f"{line[corpus == number].min():,}, would end a column, so it is written as a no-break space."
            for number in news
        ]

    def _spelled(self, side: Ragged) -> Ragged:
        if self._piece_text:
            return self._piece_text(side)
        return _joined(self._pipeline.symbols.spellings.select(side.values).framed([], [SPACE]), side.offsets)

    def _text(self, name: str, chunk: Chunk, tally: Tally) -> Ragged:
        owners, columns = self._joint.corpus_numbers(name, chunk), []
        for side in map(chunk.side, sides_of(self._config.has_target)):
            text = self._spelled(side)
            columns.append(_without_breaks(text))
            if columns[-1] is not text:
                changed = columns[-1].lengths > text.lengths
                tally.warnings += self._tell_of_tabs(owners[changed], chunk.line[changed])
        if self._aligned:
            columns.append(_pharaoh(Ragged.empty(len(chunk)) if chunk.links is None else chunk.alignment()))
        columns += [_numbers(self._names, owners, chunk, field, default) for field, default in self._fields.items()]
        lines = Ragged.side_by_side([column.framed([], [TAB]) for column in columns])
        lines.values[lines.offsets[1:] - 1] = LF
        return lines


def _joined(words: Ragged, offsets: Array) -> Ragged:
    """Rows `offsets[i]` to `offsets[i + 1]` as one, less the space that ends the last."""
    edges = words.offsets[offsets]
    return words.slices(edges[:-1], np.maximum(np.diff(edges) - 1, 0))


def _without_breaks(text: Ragged) -> Ragged:
    """What would end a column or a line becomes a no-break space, which adds no word and so keeps alignments right."""
    low = np.flatnonzero(text.values <= CR)
    places = low[np.isin(text.values[low], (TAB, LF, CR))]
    if not len(places):
        return text
    values = text.values.copy()
    values[places] = NO_BREAK_SPACE[1]
    return Ragged(np.insert(values, places, NO_BREAK_SPACE[0]), text.offsets + np.searchsorted(places, text.offsets))


def _numbers(names: list[str], owners: Array, chunk: Chunk, field: str, default: float | None) -> Ragged:
    """A field's values as text, with the fewest digits that give them back."""
    values = chunk.fields.get(field, np.full(len(chunk), np.nan))
    if (lacking := np.isnan(values)).any() and default is None:
        raise DataError(
            f'corpus "{names[owners[lacking][0]]}", line {chunk.line[lacking][0]:,}: there is no field "{field}". '
            f"Give it a default, as in -fields {field}=1."
        )
    distinct, places = np.unique(np.where(lacking, default or 0, values), return_inverse=True)
    return Ragged.from_strings(repr(value).removesuffix(".0") for value in distinct.tolist()).select(places)


def _pharaoh(links: Ragged) -> Ragged:
    """Links as text, as in `0-0 1-2`."""
    numbers = Ragged.from_strings(f"{n}{end}" for n in range(links.values.max(initial=0) + 1) for end in "- ")
    return _joined(numbers.select(2 * links.values + np.arange(len(links.values)) % 2), links.offsets)
