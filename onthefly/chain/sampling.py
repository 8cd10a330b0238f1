"""The random choices that noise makes: where to act, and which tokens to put there.

A token is ordinary if it is not reserved. A place is an index into a side's `values`.
"""

import numpy as np

from onthefly.chain.transform import Context, Transform
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array, kernel
from onthefly.options import Probability
from onthefly.tokens.ragged import Ragged, offsets_of
from onthefly.tokens.random import Random, uniform
from onthefly.tokens.scheme import WORDS, Scheme, SideName
from onthefly.tokens.symbols import SymbolCache, Symbols


class ProbOptions(Transform.Options):
    """The options of a transform that touches only some examples."""

    prob: Probability = 0.01
    """The share of examples that the transform touches."""

    def touches(self, random: Random) -> Array:
        """For each example, whether it is one of them."""
        return random.uniform() < self.prob


def count_ordinary(side: Ragged, symbols: Symbols) -> Array:
    """For each row, how many ordinary tokens it has."""
    counts = side.lengths
    _discount(side.offsets, np.flatnonzero(side.values < symbols.reserved_count), counts)
    return counts


def ordinary_places(side: Ragged, symbols: Symbols) -> Ragged:
    """For each row, the places of its ordinary tokens."""
    return Ragged.from_lengths(np.flatnonzero(side.values >= symbols.reserved_count), count_ordinary(side, symbols))


def gap_positions(side: Ragged, symbols: Symbols, rows: Array, gaps: Array) -> Array:
    """Where to insert so that `gaps[i]` ordinary tokens of row `rows[i]` come first, and tags stay at the ends."""
    if side.values.min(initial=symbols.reserved_count) >= symbols.reserved_count:
        return gaps
    places = ordinary_places(side, symbols)
    at_end = gaps == places.lengths[rows]
    return places.values[places.offsets[rows] + gaps - at_end] + at_end - side.offsets[rows]


def choose(counts: Array, among: Array, random: Random) -> Ragged:
    """For each row, `counts[row]` distinct numbers below `among[row]`, ascending. All choices are equally likely."""
    offsets = offsets_of(counts)
    chosen = np.empty(offsets[-1], np.int64)
    _choose(random.keys, among, offsets, np.flatnonzero(counts > 0), np.zeros(among.max(initial=0), bool), chosen)
    return Ragged(chosen, offsets)


def tempered_counts(below: Array, temperature: float, random: Random) -> Array:
    """For each row, a number k below `below[row]`, or 0, with a probability proportional to exp(-temperature * k)."""
    if temperature == 0:
        return random.integers(below)
    # The inverse of the distribution function of a geometric distribution that is cut off.
    mass = np.expm1(-temperature * np.arange(below.max(initial=0) + 1))
    counts = (np.log(1 + random.uniform() * mass[below]) / -temperature).astype(np.int64)
    return np.minimum(counts, np.maximum(below - 1, 0))


def tempered_places(side: Ragged, symbols: Symbols, temperature: float, random: Random) -> Ragged:
    """For each row, the places of some ordinary tokens, as many as `tempered_counts` draws."""
    candidates = count_ordinary(side, symbols)
    chosen = choose(tempered_counts(candidates, temperature, random), candidates, random)
    _locate(side.values, side.offsets, symbols.reserved_count, candidates, chosen.offsets, chosen.values)
    return chosen


class NoiseTokens:
    """The ordinary tokens of a vocabulary, to draw noise from."""

    def __init__(self, tokens: list[str], symbols: Symbols) -> None:
        self.tokens = dict.fromkeys(tokens)  # an ordered set
        self._symbols = SymbolCache(symbols, lambda: symbols.intern(self.tokens))
        self._ranks = SymbolCache(symbols, self._rank_table)

    @staticmethod
    def of(context: Context, side: SideName) -> "NoiseTokens":
        """Where the side still holds words but the vocabulary has pieces, those that can be words are drawn."""
        assert context.vocabs is not None
        vocabulary, final = context.vocabs.of(side), context.final_schemes.of(side)
        marks = final if context.schemes.of(side) == WORDS else WORDS

        def make() -> NoiseTokens:
            tokens = vocabulary.ordinary() if marks == WORDS else _as_words(vocabulary.ordinary(), marks)
            tokens = [token for token in tokens if token not in context.symbols.reserved]
            if not tokens:
                raise ConfigError(f"the {side} vocabulary has no tokens to draw noise from. Run build_vocab again.")
            return NoiseTokens(tokens, context.symbols)

        return context.shared((NoiseTokens, id(vocabulary), marks), make)

    def draw(self, random: Random) -> Array:
        """One symbol for each key."""
        return self._symbols.get()[random.integers(len(self.tokens))]

    def draw_other(self, than: Array, random: Random) -> Array:
        """For each symbol of `than`, a different one."""
        ranks = self._ranks.get().take(than, mode="clip")
        steps = 1 + random.integers(len(self.tokens) - (ranks >= 0))
        return self._symbols.get()[(ranks + steps) % len(self.tokens)]

    def _rank_table(self) -> Array:
        """For each symbol its number in the pool, or -1, which the last entry is too."""
        symbols = self._symbols.get()
        ranks = np.full(symbols.max() + 2, -1, np.int32)
        ranks[symbols] = np.arange(len(symbols))
        return ranks


def _as_words(pieces: list[str], scheme: Scheme) -> list[str]:
    """The pieces that can stand alone, without their marks. In a vocabulary of characters that may have to be all."""
    marks = [mark for mark in (scheme.starts, scheme.continues, scheme.continued) if mark]
    pieces = [piece for piece in pieces if not any(mark in scheme.bare(piece) for mark in marks)]
    whole = [piece for piece in pieces if scheme.starts_word(piece) and scheme.ends_word(piece)]
    return list(dict.fromkeys(map(scheme.bare, whole or pieces)))


@kernel
def _discount(offsets: Array, places: Array, counts: Array) -> None:
    """For each of the ascending `places`, take one off the count of the row that it is in."""
    row = 0
    for place in places:
        while offsets[row + 1] <= place:
            row += 1
        counts[row] -= 1


@kernel
def _choose(keys: Array, among: Array, offsets: Array, rows: Array, taken: Array, chosen: Array) -> None:
    """Fill these `rows` of (`chosen`, `offsets`) by Floyd's algorithm. `taken` is all false before and after."""
    for row in rows:
        out = chosen[offsets[row] : offsets[row + 1]]
        lowest = among[row]
        for top in range(among[row] - len(out), among[row]):
            number = int(uniform(keys[row], top) * (top + 1))
            number = top if taken[number] else number
            taken[number] = True
            lowest = min(lowest, number)
        for i in range(len(out)):
            while not taken[lowest]:
                lowest += 1
            out[i], taken[lowest] = lowest, False


@kernel
def _locate(
    values: Array, offsets: Array, reserved: int, ordinary: Array, chosen_offsets: Array, chosen: Array
) -> None:
    """Turn each number i in the ascending rows of `chosen` into the place of that row's i-th ordinary token."""
    for row in range(len(ordinary)):
        place, passed = offsets[row] - 1, -1
        has_reserved = ordinary[row] < offsets[row + 1] - offsets[row]
        for i in range(chosen_offsets[row], chosen_offsets[row + 1]):
            while has_reserved and passed < chosen[i]:
                place += 1
                passed += values[place] >= reserved
            chosen[i] += place - passed
