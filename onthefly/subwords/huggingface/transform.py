"""A Hugging Face tokenizer as a transform, with that tokenizer's own ids."""

import json
import re
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from onthefly.chain.assets import Assets
from onthefly.chain.transform import Context
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array
from onthefly.subwords.huggingface.file import TokenizerFile
from onthefly.subwords.joining import BYTE_PIECE, glued, join_between_tags
from onthefly.subwords.store import sparing
from onthefly.subwords.tokenizer import AlphaOptions, NbestOptions, Segmenter, SubwordModelOptions, Tokenizer
from onthefly.subwords.unigram.lattice import Lattices
from onthefly.subwords.unigram.model import Unigram
from onthefly.subwords.wrapper import Wrapper
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.reserved import SPECIALS, is_marker
from onthefly.tokens.scheme import SPACER, Scheme, SideName
from onthefly.tokens.symbols import SymbolMap
from onthefly.tokens.vocabulary import Vocabulary

SPANS_SPACE = re.compile("[^\0 ▁Ġ\\sĉ-čłÂ][ ▁Ġ]")  # after a letter, not after white space in any spelling
PROBE = ["One", "(two),", "3.", "día", "ünd", "a"]
CONTINUES, BEGINS, WHOLE = range(3)  # what a piece is to the word that is sampled anew


class HuggingFace(Tokenizer):
    """Splits text with a Hugging Face tokenizer and uses its ids, so no vocabulary is built. `src_subword_model` is a
    `tokenizer.json`, its folder or a name on the hub. Unigram models can sample. Needs the `huggingface` extra.
    """

    name = "huggingface"
    scheme = Scheme("huggingface")

    class Options(NbestOptions, AlphaOptions, SubwordModelOptions):
        pass

    @classmethod
    def own_vocabulary(cls, options: Any, assets: Assets, side: SideName) -> Vocabulary | None:
        if not options.src_subword_model:
            raise ConfigError("the transform huggingface needs a tokenizer. Set src_subword_model.")
        return TokenizerFile(assets, getattr(options, f"{side}_subword_model") or options.src_subword_model).vocabulary

    def model_path(self, side: SideName) -> str:
        return super().model_path(side) or super().model_path("src")

    def segmenter(self, side: SideName) -> Segmenter:
        name = self.model_path(side)
        model = self.context.shared((HuggingFace, name), lambda: HuggingFaceModel(self.context, name))
        if not model.is_unigram and (self.nbest(side) != 1 or self.alpha(side)):
            raise ConfigError(
                f"{name} is no Unigram model, so it cannot sample. Remove {side}_subword_alpha and _nbest."
            )
        return HuggingFaceSegmenter(model, self.nbest(side), self.alpha(side))


class HuggingFaceModel:
    def __init__(self, context: Context, name: str) -> None:
        self.context, self.symbols, self.file = context, context.symbols, TokenizerFile(context.assets, name)
        self.file.keep_delimiters_out()
        self.is_unigram = isinstance(self.file.spec["model"]["vocab"], list)
        self._symbol_of = self.symbols.intern(self.file.vocabulary.tokens)
        self._added = re.compile("|".join(map(re.escape, [*self.file.added, "\ufffd", SPACER.starts])))
        self._tokenize = Wrapper(context, self._encode, self._is_tangled if self._works_by_word() else None)
        self._roles = SymbolMap(self.symbols, lambda new: list(map(self._role, self.symbols.strings(new))))
        # A prefix such as "translate English to German:" is text to the model. It has no ids for these words.
        self._as_text = np.arange(self.symbols.reserved_count, dtype=np.int32)
        for token, symbol in self.symbols.reserved.items():
            if token not in SPECIALS and token not in self.file.added and not is_marker(token):
                (self._as_text[symbol],) = self.symbols.intern([token])

    def best(self, side: Ragged) -> Ragged:
        words, reserved = side.values.copy(), np.flatnonzero(side.values < self.symbols.reserved_count)
        words[reserved] = self._as_text[words[reserved]]
        return self._tokenize(side.with_values(words))

    def sample(self, side: Ragged, random: Random, nbest: int, alpha: float) -> Ragged:
        """The library's pieces spell the text as it normalises it, so they are joined and then split anew."""
        pieces = self.best(side)
        roles = np.where(pieces.values < self.symbols.reserved_count, WHOLE, self._roles(pieces.values))
        continues = (roles == CONTINUES) & (np.roll(roles, 1) != WHOLE) & (pieces.positions() > 0)
        words = glued(self.symbols, pieces, np.flatnonzero(continues))
        return words.split(self._unigram(words, random, nbest, alpha))

    def join(self, pieces: list[str]) -> list[str]:
        vocabulary = self.file.vocabulary

        def text_of(stretch: list[str]) -> str:
            ids = [vocabulary.ids[piece] for piece in stretch if piece in vocabulary.ids]
            return self.file.decode(ids)

        return join_between_tags(self.symbols, pieces, text_of)

    def _encode(self, texts: list[str]) -> Ragged:
        ids = self.file.encode(texts)
        return ids.with_values(self._symbol_of[ids.values])

    def _is_tangled(self, word: str) -> bool:
        return not word.isprintable() or bool(self._added.search(word))

    def _works_by_word(self) -> bool:
        """Whether no token and no rule spans a space, and a line of ordinary words bears that out."""
        if SPANS_SPACE.search("\0".join(self.file.vocabulary.tokens)):
            return False
        if re.search(r"\w \w", json.dumps(self.file.spec.get("normalizer"))):
            return False
        line, first, *pairs = self.file.encode([" ".join(PROBE), "a", *(f"a {word}" for word in PROBE)]).lists()
        expected = self.file.encode(PROBE[:1]).lists()[0] + [
            number for ids in pairs[1:] for number in ids[len(first) :]
        ]
        return line == expected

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


@dataclass(frozen=True)
class HuggingFaceSegmenter(Segmenter):
    model: HuggingFaceModel
    nbest: int
    alpha: float

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        return self.model.best(side) if self.nbest == 1 else self.model.sample(side, random, self.nbest, self.alpha)

    def join(self, pieces: list[str]) -> list[str]:
        return self.model.join(pieces)
