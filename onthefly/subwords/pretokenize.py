"""Splitting punctuation off words, with spacers that tell where the spaces were."""

from typing import Any

from onthefly.chain.chunk import Chunk
from onthefly.chain.transform import Context, Transform
from onthefly.subwords.joining import join_spaced
from onthefly.subwords.onmt.library import load_library
from onthefly.subwords.tokenizer import require_words
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import PRETOKENS, Pair, Scheme, SideName

SETTINGS = {"mode": "aggressive", "spacer_annotate": True, "segment_alphabet_change": True}


class Pretokenize(Transform):
    """Splits punctuation and digits off words, and words where their alphabet changes. `▁` starts each token that had
    a space before it. This is what Morfessor lexicons expect. Needs the `onmt` extra.
    """

    name = "pretokenize"

    def __init__(self, options: Any, context: Context) -> None:
        super().__init__(options, context)
        _, self.tokenize = load_library(context, SETTINGS, "the transform pretokenize")

    @classmethod
    def schemes(cls, options: Any, before: Pair[Scheme]) -> Pair[Scheme]:
        require_words(cls.name, before)
        return Pair(PRETOKENS, PRETOKENS)

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        return chunk.with_sides(self.tokenize(chunk.src), self.tokenize(chunk.tgt) if self.context.has_target else None)

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        return join_spaced(self.symbols, tokens)
