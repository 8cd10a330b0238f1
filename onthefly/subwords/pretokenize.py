"""Splitting punctuation off words, with spacers that tell where the spaces were, and undoing that."""

import re
from typing import Any

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.chain.transform import Context, Transform
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array
from onthefly.subwords.joining import glued, join_spaced, without_spacers
from onthefly.subwords.letters import interned
from onthefly.subwords.onmt.library import load_library
from onthefly.subwords.store import Splits
from onthefly.subwords.tokenizer import require_words
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SPACER, UNSEGMENTED, Pair, Scheme, SideName

PRETOKENS = Scheme("pretokenized", starts=SPACER.starts)
SETTINGS = {"mode": "aggressive", "spacer_annotate": True, "segment_alphabet_change": True}
PART = re.compile(f".[^{SPACER.starts}]*", re.DOTALL)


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


class Detokenize(Transform):
    """Makes plain words of text that was split with spacers: it removes the spaces and turns each `▁` into one."""

    name = "detokenize"
    reads_mark = SPACER.starts

    def __init__(self, options: Any, context: Context) -> None:
        super().__init__(options, context)
        self._parts = context.shared(Detokenize, lambda: Splits(context, self._split_before_spacers))
        self._bare = context.shared((Detokenize, "bare"), lambda: without_spacers(self.symbols))
        (self._nothing,) = self.symbols.intern([""])

    @classmethod
    def schemes(cls, options: Any, before: Pair[Scheme]) -> Pair[Scheme]:
        for scheme in before:
            if scheme not in (*UNSEGMENTED, PRETOKENS, SPACER):
                raise ConfigError(f"detokenize joins text with spacers, but gets {scheme.name} pieces. Put it first.")
        return UNSEGMENTED

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        parts = chunk.with_sides(self._parts(chunk.src), self._parts(chunk.tgt))
        (src, src_words), (tgt, tgt_words) = self._joined(parts.src), self._joined(parts.tgt)
        if chunk.links is None:
            return chunk.with_sides(src, tgt)
        # A word has one origin, so the links of all its parts are made anew.
        links = parts.alignment()
        rows, (i, j) = links.rows()[::2], links.values.reshape(-1, 2).T
        found = np.stack([rows, src_words[parts.src.offsets[rows] + i], tgt_words[parts.tgt.offsets[rows] + j]], axis=1)
        found = np.unique(found[found.min(axis=1) >= 0], axis=0)
        lengths = 2 * np.bincount(found[:, 0], minlength=len(chunk))
        return chunk.with_sides(src, tgt).with_links(
            Ragged.from_lengths(found[:, 1:].ravel().astype(np.int32), lengths)
        )

    def _joined(self, parts: Ragged) -> tuple[Ragged, Array]:
        """The words, and for each part the position of its word, or -1 if it is in none."""
        bare, reserved = self._bare(parts.values), parts.values < self.symbols.reserved_count
        begins = (bare != parts.values) | reserved | np.roll(reserved, 1) | (parts.positions() == 0)
        words = glued(self.symbols, parts.with_values(bare), np.flatnonzero(~begins))
        empty = words.values == self._nothing
        words = words.delete(np.flatnonzero(empty))
        positions = np.full(len(empty), -1)
        positions[~empty] = words.positions()
        return words, positions[np.cumsum(begins) - 1]

    def _split_before_spacers(self, tokens: Array) -> Ragged:
        return interned(self.symbols, list(map(PART.findall, self.symbols.strings(tokens))))
