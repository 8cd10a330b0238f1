"""The ways in which `onmt_tokenize` can work on a side."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import regex

from onthefly.chain.transform import Context
from onthefly.subwords.joining import NEWLINE, is_tag, join_between_tags, without_byte_pieces
from onthefly.subwords.letters import interned
from onthefly.subwords.onmt.bpe import OnmtBpe
from onthefly.subwords.onmt.library import load_library
from onthefly.subwords.onmt.marks import Marking
from onthefly.subwords.restriction import Restriction, Split, into_characters
from onthefly.subwords.sentencepiece.model import SpmModel
from onthefly.subwords.tokenizer import Segmenter
from onthefly.subwords.wrapper import Wrapper
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SPACER
from onthefly.tokens.symbols import SymbolMap

CASE_MARKUP = ("｟mrk_case_modifier_C｠", "｟mrk_begin_case_region_U｠", "｟mrk_end_case_region_U｠")
# GPT-2 spells a byte as its Latin-1 character if that is visible, and else as the next free one from U+0100.
_HIDDEN_BYTES = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
TO_VISIBLE = {byte: 256 + number for number, byte in enumerate(_HIDDEN_BYTES)}
FROM_VISIBLE = {letter: byte for byte, letter in TO_VISIBLE.items()}
GPT2_WORD = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


class Tokens(Segmenter):
    """pyonmttok's tokens, without subwords."""

    def __init__(self, context: Context, settings: Mapping[str, Any], first_spacer: bool = False) -> None:
        self.symbols, self.markup = context.symbols, CASE_MARKUP if settings.get("case_markup") else ()
        self.library, self.tokenize = load_library(context, settings, "the transform onmt_tokenize", first_spacer)

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        return self.tokenize(side)

    def join(self, pieces: list[str]) -> list[str]:
        words: list[str] = []
        for tags, group in groupby(pieces, lambda piece: is_tag(self.symbols, piece) and piece not in self.markup):
            stretch = list(group)
            words += stretch if tags else filter(None, self._text_of(stretch).split(" "))
        return words

    def _text_of(self, pieces: list[str]) -> str:
        return without_byte_pieces(self.library.detokenize(pieces)).replace("\n", NEWLINE)


class BpeTokens(Tokens):
    def __init__(self, context: Context, settings: Mapping[str, Any], model: OnmtBpe, dropout: float) -> None:
        super().__init__(context, settings)
        self.model, self.dropout, self.marking = model, dropout, _marking(context, settings, spm=False)

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        segment = partial(self.model.segment, random=random, dropout=self.dropout)
        return self.marking(self.tokenize(side), segment)

    def splitter(self) -> Split:
        return self.marking.split

    def inventory(self, characters: set[str]) -> Iterable[str]:
        pieces = [(piece, last) for piece, last in self.model.pieces if characters.issuperset(piece)]
        return self.marking.inventory(pieces, sorted(characters))


class SpmTokens(Tokens):
    """Each token is a sentence to SentencePiece, whose own spacer is taken off again."""

    def __init__(
        self, context: Context, settings: Mapping[str, Any], model: SpmModel, nbest: int, alpha: float
    ) -> None:
        super().__init__(context, settings, first_spacer=bool(settings.get("spacer_annotate")))
        self.model, self.nbest, self.alpha = model, nbest, alpha
        self.marking = _marking(context, settings, spm=True)
        self._spelled_out = context.shared((SpmTokens, model), lambda: Restriction(context, model.split, []))

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        return self.marking(self.tokenize(side), partial(self._segment, random))

    def splitter(self) -> Split:
        return self.marking.split

    def inventory(self, characters: set[str]) -> Iterable[str]:
        pieces = [
            (piece.lstrip(SPACER.starts), piece[0] == SPACER.starts) for piece in self.model.inventory(characters)
        ]
        atoms = [piece for piece, _ in pieces if SPACER.is_character(piece)]
        return self.marking.inventory([(piece, first) for piece, first in pieces if piece], atoms)

    def _segment(self, random: Random, tokens: Ragged) -> Ragged:
        sentences = Ragged(tokens.values, np.arange(len(tokens.values) + 1))
        return self._spelled_out(self.model.segment(sentences, random.per_token(tokens), self.nbest, self.alpha))


class Bytes(Segmenter):
    """Words in GPT-2's alphabet of bytes, in which `Ġ` is the space before a word."""

    def __init__(self, context: Context, model: OnmtBpe | None, dropout: float) -> None:
        self.symbols, self.model, self.dropout = context.symbols, model, dropout
        self._words = context.shared(Bytes, lambda: Wrapper(context, self._encode, lambda word: False))
        self._visible = SymbolMap(
            self.symbols, lambda new: self.symbols.intern(map(_visible, self.symbols.strings(new)))
        )

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        return self._merged(self._words(side), random)

    def split_texts(self, texts: Ragged, random: Random) -> Ragged:
        words = interned(self.symbols, [regex.findall(GPT2_WORD, text) for text in texts.strings()])
        return self._merged(words.with_values(self._visible(words.values)), random)

    def spell(self, pieces: list[str]) -> str:
        return "".join(pieces).translate(FROM_VISIBLE).encode("latin-1", "replace").decode(errors="replace")

    def _merged(self, words: Ragged, random: Random) -> Ragged:
        return words.split(self.model.segment(words, random, self.dropout)) if self.model else words

    def splitter(self) -> Split | None:
        return into_characters if self.model else None

    def inventory(self, characters: set[str]) -> Iterable[str]:
        if self.model is None:
            return ()
        alphabet = bytes(range(256)).decode("latin-1").translate(TO_VISIBLE)
        return [*alphabet, *(piece for piece, _ in self.model.pieces if characters.issuperset(piece))]

    def join(self, pieces: list[str]) -> list[str]:
        return join_between_tags(self.symbols, pieces, self.spell)

    def _encode(self, texts: list[str]) -> Ragged:
        spaced = (_visible(text.replace(NEWLINE, "\n")) for text in texts)
        return self.symbols.words(Ragged.from_strings(text.replace("Ġ", " Ġ") for text in spaced))


def _visible(text: str) -> str:
    return text.encode().decode("latin-1").translate(TO_VISIBLE)


def _marking(context: Context, settings: Mapping[str, Any], spm: bool) -> Marking:
    return context.shared((Marking, repr(settings), spm), lambda: Marking(context, settings, spm))
