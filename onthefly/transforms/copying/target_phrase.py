"""Hints at a phrase that the translation must have."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from pydantic import PositiveInt, model_validator

from onthefly.chain.chunk import Chunk
from onthefly.chain.sampling import ProbOptions, count_ordinary, gap_positions, ordinary_places
from onthefly.chain.transform import Context, Transform
from onthefly.chain.words import require_words
from onthefly.errors import ConfigError
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SIDES, SideName
from onthefly.transforms.copying.templates import HintTemplate, PhraseTemplate


class TargetPhrase(Transform):
    """Puts a run of words from the target before the source of some examples, so that a user can ask for a phrase in a
    translation. A target that is shorter than the drawn run is left alone. The new words have no links.
    """

    name = "target_phrase"
    when = "train"

    class Options(ProbOptions):
        phrase_min_words: PositiveInt = 2
        """The fewest words of a run."""
        phrase_max_words: PositiveInt = 5
        """The most words of a run."""
        phrase_template: PhraseTemplate = "__start__ {trg} __end__"
        """What goes before the source, with `{trg}` for the run. Add its tags to `default_specials` to keep them
        whole."""

        @model_validator(mode="after")
        def _check_words(self) -> Self:
            if self.phrase_min_words > self.phrase_max_words:
                raise ValueError("phrase_min_words is above phrase_max_words. Lower it, or raise that")
            return self

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        if not context.has_target:
            raise ConfigError("it quotes the target, but a language model has none. Remove it from the transforms.")
        require_words(context, SIDES)
        self._template = HintTemplate(options.phrase_template)

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        least, most = self.options.phrase_min_words, self.options.phrase_max_words
        sizes = least + random.fork("words").integers(most - least + 1)
        touched = self.options.touches(random) & (count_ordinary(chunk.tgt, self.symbols) >= sizes)
        touched &= count_ordinary(chunk.src, self.symbols) > 0
        self.count("touched", touched)
        rows = np.flatnonzero(touched)
        targets, sizes = chunk.tgt.select(rows), sizes[rows]
        places = ordinary_places(targets, self.symbols)
        starts = places.offsets[:-1] + random.select(rows).fork("start").integers(places.lengths - sizes + 1)
        phrases = places.with_values(targets.values[places.values]).slices(starts, sizes)
        hints = self._template.filled({"trg": phrases}, self.symbols)
        positions = gap_positions(chunk.src, self.symbols, rows, np.zeros_like(rows))
        return chunk.with_sides(src=chunk.src.insert(rows[hints.rows()], positions[hints.rows()], hints.values))

    def inventory(self, side: SideName, characters: set[str]) -> Iterable[str]:
        return self._template.own_words() if side == "src" and self.options.prob else ()
