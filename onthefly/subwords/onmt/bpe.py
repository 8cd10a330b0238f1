"""Byte-pair encoding by pyonmttok's rules, which differ a little from subword-nmt's.

A combining mark starts out joined to its letter. Any two neighbours merge if they spell the result of a merge. And
dropout makes one merge in a step, even if the word has the same pair twice.
"""

import re

import numpy as np

from onthefly.chain.transform import Context
from onthefly.kernels.kernel import Array
from onthefly.subwords.bpe.merges import DropoutRule, Merges
from onthefly.subwords.bpe.transform import END, read_merges
from onthefly.subwords.joining import glued, is_tag
from onthefly.subwords.onmt.library import is_mark
from onthefly.subwords.store import sparing
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.symbols import SymbolMap

ESCAPE = "％"  # with four hexadecimal digits, how the library spells a space that carries a mark


class OnmtBpe:
    """Its pieces have no marks. `pieces` lists those of the model, each with whether it ends a word."""

    def __init__(self, context: Context, path: str, byte_level: bool) -> None:
        self._context, self._symbols = context, context.symbols
        self._separate_end, lefts, rights = read_merges(context, path)
        results = dict.fromkeys(map(str.__add__, lefts, rights))
        self.pieces = [(result.removesuffix(END), result.endswith(END)) for result in results]
        # GPT-2's merges know no end of a word: the space before the next is part of that one.
        self._marks_end = not byte_level or any(last for _, last in self.pieces)
        self._nothing, self._escape = self._symbols.intern(["", ESCAPE])
        self._is_mark = SymbolMap(self._symbols, lambda new: list(map(is_mark, self._symbols.strings(new))))
        self._merges = Merges(context, *self._find_merges(results), self._spell, DropoutRule.RETRIED)

    @staticmethod
    def load(context: Context, path: str, byte_level: bool) -> "OnmtBpe":
        return context.shared((OnmtBpe, path, byte_level), lambda: OnmtBpe(context, path, byte_level))

    def segment(self, side: Ragged, random: Random, dropout: float) -> Ragged:
        """A row of pieces for each word."""
        pieces = self._merges(side, random, dropout)
        return pieces.delete(np.flatnonzero(pieces.values == self._nothing)) if self._separate_end else pieces

    def _find_merges(self, results: dict[str, None]) -> tuple[Array, Array]:
        marks = re.escape("".join(filter(is_mark, set("".join(results)))) or "\n")
        is_letter = re.compile(f"({ESCAPE}....|.)[{marks}]*").fullmatch
        spellings: list[str] = []
        ranks, lasts = [], []
        for rank, (piece, last) in enumerate(self.pieces):
            for cut in range(1, len(piece) + (last and self._separate_end)):
                left, right = piece[:cut], piece[cut:]
                can_form = (left in results or is_letter(left)) and (
                    not right or right + END * last in results or is_letter(right)
                )
                if can_form and not is_tag(self._symbols, piece):
                    spellings += left, right, piece
                    ranks.append(rank)
                    lasts.append(last)
        units = 2 * self._symbols.intern(spellings).reshape(-1, 3) + np.outer(np.array(lasts, bool), [0, 1, 1])
        return units, np.array(ranks, np.int64)

    def _spell(self, words: Array) -> Ragged:
        letters = sparing(self._context, self._letters, words)
        if self._separate_end and self._marks_end:
            letters = letters.framed((), [self._nothing])
        units = 2 * letters.values
        units[letters.offsets[1:][letters.lengths > 0] - 1] += self._marks_end
        return letters.with_values(units)

    def _letters(self, words: Array) -> Ragged:
        letters = self._symbols.letters(self._symbols.spellings.select(words))
        follows, positions = self._is_mark(letters.values) > 0, letters.positions()
        for distance in range(1, 5):
            follows |= np.roll(letters.values == self._escape, distance) & (positions >= distance)
        return glued(self._symbols, letters, np.flatnonzero(follows & (positions > 0)))
