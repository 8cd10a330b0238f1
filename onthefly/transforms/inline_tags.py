"""Tags that stand inside a line and touch its words, as in `Press <b>Start</b>.`"""

import re
from collections.abc import Iterable

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.chain.transform import Context, Transform
from onthefly.chain.words import require_words
from onthefly.errors import ConfigError
from onthefly.subwords.marks import Marks
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.reserved import GLUE, inline_tags
from onthefly.tokens.scheme import SideName, sides_of


class SplitTags(Transform):
    """Keeps each tag of `default_specials` one token where it touches text, as in `<b>Start</b>`. The token `｟glue｠`
    stands where there was no space, so translations get their spacing back. It goes before a tokenizer.
    """

    name = "split_tags"

    def __init__(self, options: Transform.Options, context: Context) -> None:
        super().__init__(options, context)
        require_words(context, sides_of(context.has_target))
        if not (tags := inline_tags(self.symbols.reserved)):
            raise ConfigError("it has no tags to look for. Add them to default_specials, such as <b> and </b>.")
        self.pattern = pattern = re.compile(f"({'|'.join(map(re.escape, tags))})")
        self.tagged = context.shared(SplitTags, lambda: Marks(self.symbols, lambda word: bool(pattern.search(word))))

    @classmethod
    def reserves(cls, options: Transform.Options) -> Iterable[str]:
        return [GLUE]

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        return chunk.with_sides(*(self._split(chunk.side(name)) for name in sides_of(self.context.has_target)))

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        words: list[str] = []
        for before, token in zip(["", *tokens], tokens, strict=False):
            if token != GLUE:
                words.append(words.pop() + token if before == GLUE and words else token)
        return words

    def _split(self, side: Ragged) -> Ragged:
        places = self.tagged.places(side.values)
        if not len(places):
            return side
        words = self.symbols.strings(side.values[places])
        parts = Ragged.from_strings(f" {GLUE} ".join(filter(None, self.pattern.split(word))) for word in words)
        alone = Ragged(side.values, np.arange(len(side.values) + 1))
        return side.split(alone.with_rows(places, self.symbols.words(parts)))
