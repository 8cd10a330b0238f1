"""Noise on single tokens: words before a tokenizer, pieces after it."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat

from onthefly.chain.chunk import Chunk
from onthefly.chain.sampling import NoiseTokens, ordinary_places, tempered_places
from onthefly.chain.transform import Context, Transform
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.reserved import MASK
from onthefly.tokens.scheme import SIDES, WORDS, SideName, sides_of
from onthefly.tokens.symbols import SymbolMap


class TemperedNoise(Transform):
    """Changes k of a side's n ordinary tokens, where k < n has a probability proportional to exp(-temperature * k).

    That is about 1 / (e^temperature - 1) tokens, whatever the length: 0.58 at temperature 1, and 0.16 at 2.
    A subclass has the option `NAME_temperature`, and says in `change` what happens to the tokens.
    """

    counts_tokens = True
    when = "train"
    sides: ClassVar[tuple[SideName, ...]] = SIDES

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        temperature = getattr(self.options, f"{self.name}_temperature")
        changed = {}
        for name in sides_of(self.context.has_target):
            if name in self.sides:
                side, keys = chunk.side(name), random.fork(name)
                places = tempered_places(side, self.symbols, temperature, keys)
                changed[name] = self.change(name, side, places, keys)
        return chunk.with_sides(changed.get("src"), changed.get("tgt"))

    def change(self, name: SideName, side: Ragged, places: Ragged, random: Random) -> Ragged:
        """The side with noise at `places`, which has a row of places in `side.values` for each example."""
        raise NotImplementedError


class TokenDrop(TemperedNoise):
    """Deletes a few tokens of each side, but never all."""

    name = "tokendrop"

    class Options(Transform.Options):
        tokendrop_temperature: NonNegativeFloat = 1.0
        """Higher means less noise: a side loses about 1 / (e^temperature - 1) tokens."""

    def change(self, name: SideName, side: Ragged, places: Ragged, random: Random) -> Ragged:
        return side.delete(places.values)


class Drop(TemperedNoise):
    """Deletes a few tokens of the source, but never all."""

    name = "drop"
    sides = ("src",)

    class Options(Transform.Options):
        drop_temperature: NonNegativeFloat = 2.0
        """Higher means less noise: the source loses about 1 / (e^temperature - 1) tokens."""

    def change(self, name: SideName, side: Ragged, places: Ragged, random: Random) -> Ragged:
        return side.delete(places.values)


class TokenMask(TemperedNoise):
    """Replaces a few tokens of the source by `<mask>`."""

    name = "tokenmask"
    sides = ("src",)

    class Options(Transform.Options):
        tokenmask_temperature: NonNegativeFloat = 1.0
        """Higher means less noise: about 1 / (e^temperature - 1) tokens are masked."""

    @classmethod
    def reserves(cls, options: Options) -> Iterable[str]:
        return [MASK]

    def change(self, name: SideName, side: Ragged, places: Ragged, random: Random) -> Ragged:
        self.count("masked", places.lengths)
        return _replaced(side, places.values, self.symbols.reserved[MASK])


class SwitchOut(TemperedNoise):
    """Replaces a few tokens of each side by others, drawn evenly from that side's vocabulary."""

    name = "switchout"
    needs_vocabulary = True

    class Options(Transform.Options):
        switchout_temperature: NonNegativeFloat = 1.0
        """Higher means less noise: about 1 / (e^temperature - 1) tokens of a side are replaced."""

    def change(self, name: SideName, side: Ragged, places: Ragged, random: Random) -> Ragged:
        self.count("switched", places.lengths)
        others = NoiseTokens.of(self.context, name).draw_other(side.values[places.values], random.per_token(places))
        return _replaced(side, places.values, others)


class Insertion(TemperedNoise):
    """Inserts a few tokens into each side, drawn evenly from that side's vocabulary."""

    name = "insertion"
    needs_vocabulary = True

    class Options(Transform.Options):
        insertion_temperature: NonNegativeFloat = 2.0
        """Higher means less noise: a side gains about 1 / (e^temperature - 1) tokens."""

    def change(self, name: SideName, side: Ragged, places: Ragged, random: Random) -> Ragged:
        rows = places.rows()
        tokens = NoiseTokens.of(self.context, name).draw(random.per_token(places))
        return side.insert(rows, places.values - side.offsets[rows], tokens)


class WordBoundaryNoise(TemperedNoise):
    """Adds or removes the word boundary mark (`▁`, `@@` or `￭`) of a few pieces of each side, where the vocabulary
    has the result. It goes after a tokenizer.
    """

    name = "wb_noise"
    needs_vocabulary = True

    class Options(Transform.Options):
        wb_noise_temperature: NonNegativeFloat = 2.0
        """Higher means less noise: about 1 / (e^temperature - 1) pieces of a side are tried."""

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        if all(context.schemes.of(name) == WORDS for name in sides_of(context.has_target)):
            raise ConfigError("it changes the marks on pieces, but gets whole words. Put it after the tokenizer.")
        self.toggle = {name: SymbolMap(self.symbols, partial(self._toggled, name)) for name in SIDES}

    def change(self, name: SideName, side: Ragged, places: Ragged, random: Random) -> Ragged:
        before = side.values[places.values]
        after = self.toggle[name](before)
        self.count("changed", places.sum(after != before))
        return _replaced(side, places.values, after)

    def _toggled(self, name: SideName, pieces: Array) -> Array:
        scheme, known = self.context.schemes.of(name), NoiseTokens.of(self.context, name).tokens
        head, tail = scheme.starts or scheme.continued, scheme.continues

        def toggled(piece: str) -> str:
            forms = [form for form in (piece.removeprefix(head), piece.removesuffix(tail)) if form != piece]
            forms = forms or [head + piece, piece + tail]
            return next((form for form in forms if form != piece and form in known), piece)

        return self.symbols.intern(map(toggled, self.symbols.strings(pieces)))


class Reorder(Transform):
    """Shuffles the source locally: tokens are sorted by their position plus a random amount below a limit."""

    counts_tokens = True
    name = "reorder"
    when = "train"

    class Options(Transform.Options):
        reorder_max_dist: Annotated[float, Field(ge=0, le=1_000_000)] = 3
        """The limit: each token moves by fewer places than this."""

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        distance = self.options.reorder_max_dist
        places = ordinary_places(chunk.src, self.symbols)
        # Gaps between the rows let one sort do them all. It counts in whole fractions of a place,
        # because the rounding of floats would depend on where in the chunk an example lies.
        fractions = 1 << 20
        spaced = np.arange(len(places.values)) + places.rows() * math.ceil(distance)
        ranks = spaced * fractions + random.per_token(places).integers(int(distance * fractions))
        order = np.arange(len(chunk.src.values))
        order[places.values] = places.values[np.argsort(ranks, kind="stable")]
        return chunk.with_sides(src=chunk.src.permute(order))


def _replaced(side: Ragged, places: Array, symbols: Array | int) -> Ragged:
    values = side.values.copy()
    values[places] = symbols
    return side.with_values(values)
