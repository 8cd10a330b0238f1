"""Sampling with a Hugging Face tokenizer whose model is Unigram."""

from functools import cached_property, partial

import numpy as np

from onthefly.chain.transform import Context
from onthefly.kernels.kernel import Array
from onthefly.subwords.huggingface.file import TokenizerFile
from onthefly.subwords.joining import BYTE_PIECE, glued
from onthefly.subwords.store import sparing
from onthefly.subwords.unigram.lattice import Lattices
from onthefly.subwords.unigram.model import Unigram
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SPACER
from onthefly.tokens.symbols import SymbolMap

CONTINUES, BEGINS, WHOLE = range(3)  # what a piece is to the word that is sampled anew


class Resampler:
    """The library's pieces spell the text as it normalises it, so they are joined and then split anew."""

    def __init__(self, context: Context, file: TokenizerFile) -> None:
        self.context, self.symbols, self.file = context, context.symbols, file
        self._roles = SymbolMap(self.symbols, lambda new: list(map(self._role, self.symbols.strings(new))))

    def __call__(self, pieces: Ragged, random: Random, nbest: int, alpha: float, masked: bool) -> Ragged:
        roles = np.where(pieces.values < self.symbols.reserved_count, WHOLE, self._roles(pieces.values))
        continues = (roles == CONTINUES) & (np.roll(roles, 1) != WHOLE) & (pieces.positions() > 0)
        if masked and pieces.origin is not None:
            continues &= pieces.origin == np.roll(pieces.origin, 1)
        words = glued(self.symbols, pieces, np.flatnonzero(continues))
        return words.split(self._unigram(words, random, nbest, alpha))

    @cached_property
    def _scores(self) -> dict[str, float]:
        """Of the pieces that stand for their own spelling."""
        model, reserved = self.file.spec["model"], {*self.file.added, *self.file.vocabulary.reserved}
        return {
            piece: score for piece, score in model["vocab"] if piece not in reserved and not BYTE_PIECE.fullmatch(piece)
        }

    def _role(self, piece: str) -> int:
        return WHOLE if piece not in self._scores else BEGINS if piece.startswith((SPACER.starts, "Ġ")) else CONTINUES

    @cached_property
    def _unigram(self) -> Unigram:
        pieces, scores = self.symbols.intern(self._scores), np.array(list(self._scores.values()))
        spell = partial(sparing, self.context, self._spell)
        # The best way has known pieces only, so no sample should have a letter that the model lacks.
        return Unigram(self.context, Lattices(self.symbols, pieces, scores, spell, lambda letters: -1e6))

    def _spell(self, words: Array) -> Ragged:
        ids = self.file.vocabulary.ids
        whole = np.flatnonzero([word in ids and word not in self._scores for word in self.symbols.strings(words)])
        letters = self.symbols.letters(self.symbols.spellings.select(words))
        return letters.with_rows(whole, Ragged(words[whole], np.arange(len(whole) + 1)))
