"""Noise that adds whole pairs to copy."""

from collections.abc import Iterable
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from onthefly.chain.chunk import Chunk
from onthefly.chain.sampling import ProbOptions
from onthefly.chain.transform import Context, Transform
from onthefly.chain.words import require_words
from onthefly.tokens.ragged import Ragged, offsets_of
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SideName, sides_of
from onthefly.transforms.copying.noise_words import NoiseWordOptions

Size = Annotated[int, Field(ge=1, le=1000)]


class NoisePair(Transform):
    """Adds, after some examples, a pair that has the same random words on both sides, all of one Unicode block and one
    length. It has the line number and the fields of that example, and each word is linked to its copy. Put tags after
    it.
    """

    name = "noise_pair"
    when = "train"

    class Options(NoiseWordOptions, ProbOptions):
        noise_min_word_length: Size = 2
        """The fewest characters of a word."""
        noise_max_word_length: Size = 5
        """The most characters of a word."""
        noise_max_words: Size = 6
        """A side has from 1 to this many words."""

        @model_validator(mode="after")
        def _check_lengths(self) -> Self:
            if self.noise_min_word_length > self.noise_max_word_length:
                raise ValueError("noise_min_word_length is above noise_max_word_length. Lower it, or raise that")
            return self

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        require_words(context, sides_of(context.has_target))
        self._lengths = range(options.noise_min_word_length, options.noise_max_word_length + 1)

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        touched = self.options.touches(random)
        self.count("added", touched)
        if not len(rows := np.flatnonzero(touched)):
            return chunk
        words = self.options.noise_words(self._lengths, self.options.noise_max_words, self.symbols, random.select(rows))
        parents = np.repeat(np.arange(len(chunk)), 1 + touched)
        added = offsets_of(1 + touched)[rows] + 1
        doubled = chunk.children(1 + touched, chunk.src.select(parents), chunk.tgt.select(parents))
        pairs = doubled.select(added).with_sides(words, words if self.context.has_target else None)
        if chunk.links is not None:
            pairs = pairs.with_links(Ragged(np.repeat(words.positions().astype(np.int32), 2), 2 * words.offsets))
        return doubled.with_rows(added, pairs)

    def inventory(self, side: SideName, characters: set[str]) -> Iterable[str]:
        return list(self.options.noise_characters()) if self.options.prob else ()
