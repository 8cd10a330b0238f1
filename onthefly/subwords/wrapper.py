"""Running another library's tokenizer once per distinct word, where that gives what it makes of the whole line."""

from collections.abc import Callable

import numpy as np

from onthefly.chain.transform import Context
from onthefly.chain.words import sentences
from onthefly.kernels.kernel import Array
from onthefly.subwords.marks import Marks
from onthefly.subwords.store import Splits
from onthefly.tokens.ragged import Ragged

NEIGHBOUR = "a"  # stands in for the word before, since many tokenizers mark a line's first word differently


class Wrapper:
    """`encode` gives a row of symbols for each text. A reserved token stays whole and ends a text.

    A line goes to it as a whole if one of its words is `tangled` with its neighbours, or always if that is None.
    """

    def __init__(
        self, context: Context, encode: Callable[[list[str]], Ragged], tangled: Callable[[str], bool] | None
    ) -> None:
        self._symbols, self._encode = context.symbols, encode
        self._tangled = Marks(context.symbols, tangled) if tangled else None
        self._first = Splits(context, lambda words: encode(self._symbols.strings(words)))
        self._later = Splits(context, self._after_neighbour)

    def __call__(self, side: Ragged) -> Ragged:
        if self._tangled is None:
            return self._by_line(side)
        pieces, places = side.split(self._by_word(side)), self._tangled.places(side.values)
        if not len(places):
            return pieces
        rows = np.unique(np.searchsorted(side.offsets, places, "right") - 1)
        return pieces.with_rows(rows, self._by_line(side.select(rows)))

    def _text_starts(self, side: Ragged) -> Array:
        """The places where a text begins. Each reserved token counts as one."""
        begins = np.zeros(len(side.values) + 1, bool)
        reserved = np.flatnonzero(side.values < self._symbols.reserved_count)
        begins[side.offsets] = begins[reserved] = begins[reserved + 1] = True
        return np.flatnonzero(begins[:-1])

    def _by_word(self, side: Ragged) -> Ragged:
        """A row for each word."""
        starts = self._text_starts(side)
        first, later = self._first.rows(Ragged(side.values[starts], np.arange(len(starts) + 1))), self._later.rows(side)
        usual = later.select(starts)
        alike = np.array_equal(first.offsets, usual.offsets) and np.array_equal(first.values, usual.values)
        return later if alike else later.with_rows(starts, first)  # which copies every word's pieces twice

    def _after_neighbour(self, words: Array) -> Ragged:
        both = self._encode([NEIGHBOUR, *(f"{NEIGHBOUR} {word}" for word in self._symbols.strings(words))])
        skipped = np.minimum(both.lengths[0], both.lengths[1:])
        return both.slices(both.offsets[1:-1] + skipped, both.lengths[1:] - skipped)

    def _by_line(self, side: Ragged) -> Ragged:
        starts = self._text_starts(side)
        texts = Ragged(side.values, np.append(starts, len(side.values)))
        ordinary = np.flatnonzero(side.values[starts] >= self._symbols.reserved_count)
        pieces = texts.with_rows(ordinary, self._encode(sentences(texts.select(ordinary), self._symbols)))
        origin = None if side.origin is None else side.origin[self._words_of(pieces, texts, side)]
        return Ragged(pieces.values, pieces.offsets[np.searchsorted(starts, side.offsets)], origin)

    def _words_of(self, pieces: Ragged, texts: Ragged, side: Ragged) -> Array:
        """For each piece the place of its word, taking each word to have as many pieces as it has on its own."""
        ends, text = self._by_word(side).offsets, pieces.rows()
        words = np.searchsorted(ends, ends[texts.offsets[text]] + pieces.positions(), "right") - 1
        return np.minimum(words, texts.offsets[text + 1] - 1)
