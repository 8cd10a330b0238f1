"""Typos of named kinds, each with a rate of its own."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.chain.transform import Context
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged, offsets_of
from onthefly.tokens.random import Random
from onthefly.tokens.symbols import SymbolMap
from onthefly.transforms.typos.keyboard import LOOKALIKES, NEIGHBOURS_WITH_DIGITS

TypoKind = Literal[
    "char_swap",
    "missing_char",
    "extra_char",
    "nearby_char",
    "similar_char",
    "skipped_space",
    "random_space",
    "repeated_char",
    "unichar",
]


class Slip(NamedTuple):
    """A typo within a word."""

    spots: re.Pattern[str]  # where it can happen; the first group is what it replaces
    typed: Callable[[str, float], str]  # what stands there instead, given a random number in [0, 1)


def _one_of(table: Mapping[str, str], letter: str, luck: float) -> str:
    choices = table.get(letter, letter)
    return choices[int(luck * len(choices))]


def _swapped(letters: str, luck: float) -> str:
    """The capital stays in its place."""
    first, second = letters[0], letters[1]
    if first.isupper() == second.isupper():
        return second + first
    return second.upper() + first.lower() if first.isupper() else second.lower() + first.upper()


LETTER = re.compile(r"(\w)")
SLIPS: dict[TypoKind, Slip] = {
    "char_swap": Slip(re.compile(r"(?=(\w\w))"), _swapped),
    "missing_char": Slip(LETTER, lambda letter, luck: ""),
    "extra_char": Slip(LETTER, lambda letter, luck: _one_of(NEIGHBOURS_WITH_DIGITS, letter, luck) + letter),
    "nearby_char": Slip(LETTER, partial(_one_of, NEIGHBOURS_WITH_DIGITS)),
    "similar_char": Slip(LETTER, partial(_one_of, LOOKALIKES)),
    "random_space": Slip(re.compile("(.)"), lambda letter, luck: f" {letter}"),
    "repeated_char": Slip(LETTER, lambda letter, luck: 2 * letter),
    "unichar": Slip(re.compile(r"(.)\1"), lambda letter, luck: ""),
}


class Typist:
    """Tries each kind of typo once on a source, at a spot that is drawn evenly from all where it can happen."""

    def __init__(self, rates: Mapping[TypoKind, float], context: Context) -> None:
        self._rates, self._symbols = dict(sorted(rates.items())), context.symbols
        self._spots = context.shared(
            Typist,
            lambda: {slip.spots: SymbolMap(self._symbols, partial(self._count, slip)) for slip in SLIPS.values()},
        )

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        for kind, rate in self._rates.items():
            own = random.fork(kind)
            if len(rows := np.flatnonzero(own.uniform() < rate)):
                part, own = chunk.select(rows), own.select(rows)
                new = self._lose_space(part, own) if kind == "skipped_space" else self._slip(SLIPS[kind], part, own)
                chunk = chunk.with_rows(rows, new)
        return chunk

    def _count(self, slip: Slip, words: Array) -> Array:
        counts = [len(slip.spots.findall(word)) for word in self._symbols.strings(words)]
        return np.where(words < self._symbols.reserved_count, 0, counts)

    def _slip(self, slip: Slip, chunk: Chunk, random: Random) -> Chunk:
        side = chunk.src
        rows, places, spots = _draw(side, self._spots[slip.spots](side.values), random)
        luck, typed = random.select(rows).fork("key").uniform(), []
        for word, spot, number in zip(self._symbols.strings(side.values[places]), spots, luck.tolist(), strict=True):
            found = list(slip.spots.finditer(word))[spot]
            typed.append(word[: found.start(1)] + slip.typed(found[1], number) + word[found.end(1) :])
        words = self._symbols.words(Ragged.from_strings(typed))
        is_tag = words.sum(words.values < self._symbols.reserved_count) > 0
        made = np.flatnonzero(~is_tag & (side.lengths[rows] + words.lengths > 1))  # and no source is emptied
        return chunk.with_sides(src=side.spliced(places[made], words.select(made)))

    def _lose_space(self, chunk: Chunk, random: Random) -> Chunk:
        side = chunk.src
        ordinary = side.values >= self._symbols.reserved_count
        rows, places, _ = _draw(side, ordinary & np.roll(ordinary, 1) & (side.positions() > 0), random)
        text = Ragged.side_by_side([self._symbols.spellings.select(side.values[at]) for at in (places - 1, places)])
        words = self._symbols.words(text).values
        made = words >= self._symbols.reserved_count
        rows, places, values = rows[made], places[made], side.values.copy()
        values[places - 1] = words[made]
        joined = chunk.with_sides(src=side.with_values(values).delete(places))
        if chunk.links is None:
            return joined
        lost = np.full(len(side), len(values))
        lost[rows] = places
        moved = side.positions() - (np.arange(len(values)) >= lost[side.rows()])
        return chunk.regrouped(joined.src, chunk.tgt, Ragged.singly(moved), Ragged.singly(chunk.tgt.positions()))


def _draw(side: Ragged, spots: Array, random: Random) -> tuple[Array, Array, Array]:
    """Given how many spots each token has: the rows that have any, and the place and the number of one in each."""
    before = offsets_of(spots)
    totals = np.diff(before[side.offsets])
    rows = np.flatnonzero(totals)
    drawn = before[side.offsets[rows]] + random.select(rows).fork("spot").integers(totals[rows])
    places = np.searchsorted(before, drawn, "right") - 1
    return rows, places, drawn - before[places]
