"""Noise that teaches a model to copy what it cannot translate."""

import string
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from onthefly.chain.chunk import Chunk
from onthefly.chain.sampling import ProbOptions, count_ordinary, gap_positions
from onthefly.chain.transform import Context, Transform
from onthefly.chain.words import code_points, from_letters, require_words
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SideName, sides_of


class CopyNoise(Transform):
    """Inserts the same random string into both sides of some examples, at the same relative position, so that the
    model learns to copy names and codes. With alignments, the two copies are linked.
    """

    name = "copy_noise"
    when = "train"

    class Options(ProbOptions):
        copy_noise_characters: str = string.ascii_letters + string.digits
        """The characters that the strings are made of."""
        copy_noise_max_length: Annotated[int, Field(ge=1, le=1000)] = 10
        """A string has from 1 to this many characters."""

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        require_words(context, sides_of(context.has_target))
        self.characters = "".join(options.copy_noise_characters.split())
        if not self.characters:
            raise ConfigError("copy_noise_characters is blank. List the characters to use, or remove the key.")

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        ordinary = {name: count_ordinary(chunk.side(name), self.symbols) for name in sides_of(self.context.has_target)}
        rows = np.flatnonzero(self.options.touches(random) & np.all(list(ordinary.values()), axis=0))
        self.count("touched", np.bincount(rows, minlength=len(chunk)))
        random = random.select(rows)
        words, how_far = self._strings(random), random.fork("position").uniform()
        origin = chunk.unused_origin()
        changed = {}
        for name, counts in ordinary.items():
            gaps = (how_far * (counts[rows] + 1)).astype(np.int64)
            positions = gap_positions(chunk.side(name), self.symbols, rows, gaps)
            changed[name] = side = chunk.side(name).insert(rows, positions, words)
            if side.origin is not None:
                side.origin[side.offsets[rows] + positions] = origin  # `insert` made this array, so it is not shared
        links = chunk.links
        if links is not None:
            twice = np.repeat(rows, 2)
            links = links.insert(twice, links.lengths[twice], origin)
        return replace(chunk.with_sides(changed["src"], changed.get("tgt")), links=links)

    def inventory(self, side: SideName, characters: set[str]) -> Iterable[str]:
        return self.characters

    def _strings(self, random: Random) -> Array:
        """The symbol of one random string for each key."""
        lengths = 1 + random.fork("length").integers(self.options.copy_noise_max_length)
        shape = Ragged.from_lengths(np.empty(lengths.sum(), np.int32), lengths)
        letters = code_points(self.characters)[random.per_token(shape).integers(len(self.characters))]
        return from_letters(shape.with_values(letters), self.symbols).values
