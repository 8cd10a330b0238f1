"""subword-nmt's byte-pair encoding."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onthefly.chain.transform import Context
from onthefly.errors import DataError
from onthefly.files import decode, split_lines
from onthefly.kernels.kernel import Array
from onthefly.subwords.bpe.merges import DropoutRule, Merges
from onthefly.subwords.joining import join_between_tags
from onthefly.subwords.learn import ModelKind
from onthefly.subwords.restriction import Allowed, Split
from onthefly.subwords.store import sparing
from onthefly.subwords.tokenizer import (
    AlphaOptions,
    Segmenter,
    SubwordModelOptions,
    ThresholdOptions,
    Tokenizer,
    read_model,
)
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import BPE, SideName
from onthefly.tokens.symbols import SymbolMap

log = logging.getLogger(__name__)
END, MORE = "</w>", BPE.continues
REMEDY = "Use a merge file of subword-nmt, or the transform sentencepiece for a SentencePiece model."
COUNTED = re.compile(r"([^ ]+ [^ ]+) [0-9]+[\r ]*")


class Bpe(Tokenizer):
    """Splits words with the merges of subword-nmt or fastBPE, and ends every piece but a word's last with `@@`.
    In training, `src_subword_alpha` and `tgt_subword_alpha` turn on BPE-dropout.
    """

    name = "bpe"
    scheme = BPE

    class Options(ThresholdOptions, AlphaOptions, SubwordModelOptions):
        pass

    @classmethod
    def learnable(cls, options: Options) -> ModelKind:
        return "bpe"

    def segmenter(self, side: SideName) -> Segmenter:
        model = BpeModel.load(self.context, self.model_path(side))
        return BpeSegmenter(model, self.alpha(side))


@dataclass(frozen=True)
class BpeSegmenter(Segmenter):
    model: "BpeModel"
    dropout: float

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        return self.model.segment(side, random, self.dropout)

    def splitter(self) -> Split:
        return self.model.split

    def inventory(self, characters: set[str]) -> Iterable[str]:
        for piece in dict.fromkeys([*self.model.parts, *sorted(characters)]):
            if characters.issuperset(bare := BPE.bare(piece)):
                yield from (bare, bare + MORE) if len(bare) == 1 or self.model.separate_end else (piece,)

    def join(self, pieces: list[str]) -> list[str]:
        def text_of(stretch: list[str]) -> str:
            return "".join(piece + " " if BPE.bare(piece) == piece else BPE.bare(piece) for piece in stretch)

        return join_between_tags(self.model.symbols, pieces, text_of)


class BpeModel:
    """The merges of one file. In version 0.1 the end of a word is a unit of its own, which is spelled as nothing."""

    def __init__(self, context: Context, path: str) -> None:
        self.context, self.symbols = context, context.symbols
        self.separate_end, lefts, rights = read_merges(context, path)
        ends_word = [right.endswith(END) and (self.separate_end or right != END) for right in rights]
        rights = [right[: -len(END)] if ends else right + MORE for right, ends in zip(rights, ends_word, strict=True)]
        columns = [left + MORE for left in lefts], rights, map(str.__add__, lefts, rights)
        pieces = np.stack([self.symbols.intern(column) for column in columns], axis=1)
        units = 2 * pieces + np.outer(np.array(ends_word, bool), [0, 1, 1])
        ordinary = (pieces >= self.symbols.reserved_count).all(axis=1)  # the end of "x<2de>" is no tag
        self._pieces, (self._nothing,) = pieces[ordinary], self.symbols.intern([""])
        self._merges = Merges(context, units[ordinary], np.flatnonzero(ordinary), self._spell, DropoutRule.STEPWISE)
        self._continued = SymbolMap(self.symbols, lambda new: self._respelled(new, MORE))
        self._ended = SymbolMap(self.symbols, lambda new: self._respelled(new, "", cut=len(MORE)))

    @staticmethod
    def load(context: Context, path: str) -> "BpeModel":
        return context.shared((BpeModel, path), lambda: BpeModel(context, path))

    def segment(self, side: Ragged, random: Random, dropout: float) -> Ragged:
        pieces = side.split(self._merges(side, random, dropout))
        if self.separate_end:
            ends = np.flatnonzero(pieces.values == self._nothing)
            values = pieces.values.copy()
            values[ends - 1] = self._ended(values[ends - 1])
            return pieces.with_values(values).delete(ends)
        return pieces

    @cached_property
    def parts(self) -> dict[str, tuple[str, str]]:
        """For each piece, the two that its first merge makes it from."""
        lefts, rights, results = (self.symbols.strings(column) for column in self._pieces[::-1].T)
        return dict(zip(results, zip(lefts, rights, strict=True), strict=True))

    def split(self, piece: str, allowed: Allowed) -> list[str]:
        """Undo merges until the pieces are allowed or are characters."""
        if allowed(piece):
            return [piece]
        done, todo = [], [piece]
        while todo:
            piece = todo.pop()
            if allowed(piece) or len(BPE.bare(piece)) == 1:
                done.append(piece)
                continue
            left, right = self.parts.get(piece, ("", ""))
            if not right:  # a word's last piece in version 0.1, which was made as if more followed
                left, right = self.parts.get(piece + MORE, (piece[0] + MORE, piece[1:] + MORE))
                right = right[: -len(MORE)]
            todo += [right, left]
        return done

    def _spell(self, words: Array) -> Ragged:
        pieces = sparing(self.context, self._letters, words)
        units = 2 * pieces.values
        units[pieces.offsets[1:][pieces.lengths > 0] - 1] += 1
        return pieces.with_values(units)

    def _letters(self, words: Array) -> Ragged:
        letters = self.symbols.letters(self.symbols.spellings.select(words))
        continued = self._continued(letters.values)
        if self.separate_end:
            rows = np.flatnonzero(letters.lengths)
            return letters.with_values(continued).insert(rows, letters.lengths[rows], self._nothing)
        last = letters.offsets[1:][letters.lengths > 0] - 1
        continued[last] = letters.values[last]
        return letters.with_values(continued)

    def _respelled(self, pieces: Array, ending: str, cut: int = 0) -> Array:
        return self.symbols.intern(piece[: len(piece) - cut] + ending for piece in self.symbols.strings(pieces))


def read_merges(context: Context, path: str) -> tuple[bool, list[str], list[str]]:
    """Whether the file has version 0.1, and the left and the right part of each merge."""
    content = read_model(context, path)
    try:
        lines = split_lines(decode(content, path))
    except DataError as error:
        raise DataError(f"{error} {REMEDY}") from error
    version, first = "0.1", 0
    if lines and lines[0].startswith("#version:"):
        version, first = re.sub(r"(\.0+)+$", "", lines[0].removeprefix("#version:").strip()), 1
    if (opening := next(filter(str.strip, lines[first:]), "")) and COUNTED.fullmatch(opening):
        # fastBPE adds each merge's count, and has no header although it ends words as version 0.2 does.
        version, lines = "0.2", [match[1] if (match := COUNTED.fullmatch(line)) else line for line in lines]
    if version not in ("0.1", "0.2"):
        raise DataError(f"{path}, line 1: merge files of version {version[:20]!r} are not known. {REMEDY}")
    lefts, rights = [], []
    for number, line in enumerate(lines[first:], first + 1):
        left, _, right = line.strip("\r ").partition(" ")
        if right and " " not in right:
            lefts.append(left)
            rights.append(right)
        elif left:
            raise DataError(f"{path}, line {number:,}: expected two units, but found {line[:60]!r}. {REMEDY}")
    if not first and not lefts:
        raise DataError(f"{path} is empty. {REMEDY}")
    if version == "0.1" and END not in rights and any(right.endswith(END) for right in rights):
        log.warning("%s lacks its first line, `#version: 0.2`, so the ends of words are never merged. Add it.", path)
    return version == "0.1", lefts, rights
