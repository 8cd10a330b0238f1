"""Taboo sampling: an autoencoder whose two sides are segmented differently, so that it cannot just copy."""

from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.chain.transform import Context
from onthefly.chain.words import equal_rows
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array
from onthefly.subwords.morfessor import Lexicon, LexiconTokenizer, MorfessorOptions, MorfessorSegmenter
from onthefly.subwords.sentencepiece.file import Algorithm, looks_like_spm
from onthefly.subwords.sentencepiece.model import SpmModel
from onthefly.subwords.sentencepiece.transform import SpmSegmenter
from onthefly.subwords.taboo.pairs import taboo_pairs
from onthefly.subwords.tokenizer import Segmenter, require_words
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import Pair, SideName


class MorfessorEmTaboo(LexiconTokenizer):
    """Segments the two sides of a monolingual example so that no word has the same morph of two or more characters on
    both, and puts the tag `<TABOO_AE_xx>` before the source. Outside training both get the best segmentation.
    """

    name = "morfessor_em_taboo"
    by_type: ClassVar[bool] = False

    class Options(MorfessorOptions):
        src_lang: str = ""
        """The code of the source language, such as `en`."""

    def __init__(self, options: Any, context: Context) -> None:
        super().__init__(options, context)
        (self.tag,) = self.reserves(options)

    @classmethod
    def reserves(cls, options: Any) -> Iterable[str]:
        return [f"<TABOO_AE_{options.src_lang}>" if options.src_lang else "<TABOO_AE>"]

    def segmenter(self, side: SideName) -> Segmenter:
        model = Lexicon.load(self.context, self.model_path(side), self.options.seg_theta)
        self.unigram, self.power = model.sampling, 1.0  # the lexicon's scores have theta in them
        return MorfessorSegmenter(model, 1)

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        contrast = self.context.mode == "train" and self.context.has_target
        chunk = self._contrasted(chunk, random) if contrast else super().__call__(chunk, random)
        return chunk.with_sides(src=chunk.src.framed([self.symbols.reserved[self.tag]], ()))

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        return super().undo(side, tokens[1:] if tokens[:1] == [self.tag] else tokens)

    def _contrasted(self, chunk: Chunk, random: Random) -> Chunk:
        words, slots = _shared_words(chunk, ~equal_rows(chunk.src, chunk.tgt) | self.by_type)
        pairs = taboo_pairs(self.unigram, words, random.fork("pairs"), self.options.seg_n_samples, self.power)
        leads = _half_of(words, words.values >= self.symbols.reserved_count, random.fork("halves"))
        src = chunk.src.split(pairs.select(2 * slots.src + ~leads[slots.src]))
        tgt = chunk.tgt.split(pairs.select(2 * slots.tgt + leads[slots.tgt]))
        return chunk.with_sides(self.restricted("src", src), self.restricted("tgt", tgt))


class MorfessorEmTabooReordered(MorfessorEmTaboo):
    """`morfessor_em_taboo` with one draw for each distinct word of an example, for use after `reorder`."""

    name = "morfessor_em_taboo_reordered"
    by_type = True


class Taboo(MorfessorEmTaboo):
    """`morfessor_em_taboo` with any unigram model: a SentencePiece model or a Morfessor lexicon, named by
    `segmentation_model` or else by `src_subword_model`.
    """

    name = "taboo"

    class Options(MorfessorEmTaboo.Options):
        src_subword_model: str = ""
        """The source's subword model."""

    def model_path(self, side: SideName) -> str:
        return str(self.options.segmentation_model or self.options.src_subword_model)

    def segmenter(self, side: SideName) -> Segmenter:
        path = self.model_path(side)
        if not looks_like_spm(self.context.assets.read(path)):
            return super().segmenter(side)
        require_words(self.name, self.context.schemes)
        model = SpmModel.load(self.context, path)
        if model.file.algorithm != Algorithm.UNIGRAM or not model.file.starts_every_word:
            raise ConfigError(f"{path} is not a unigram model that puts a spacer before every word. Learn one that is.")
        self.unigram, self.power = model.sampling, self.options.seg_theta
        return SpmSegmenter(model, 1, 0.0)


def _shared_words(chunk: Chunk, by_type: Array) -> tuple[Ragged, Pair[Array]]:
    """The words that each example draws for, and for each token of each side the place of its word among them.

    An example draws for each distinct word if its entry of `by_type` is set, and else for each position.
    """
    if not by_type.any():
        return chunk.src, Pair(*[np.arange(len(chunk.src.values))] * 2)
    sides = (chunk.src, chunk.tgt)
    rows, values = np.concatenate([side.rows() for side in sides]), np.concatenate([side.values for side in sides])
    identity = np.where(by_type[rows], values, np.concatenate([side.positions() for side in sides]))
    _, firsts, numbers = np.unique(rows << 32 | identity, return_index=True, return_inverse=True)
    order = np.argsort(rows[firsts] << 32 | firsts)  # by first occurrence: the symbols' numbers must not matter
    slots = np.empty_like(order)
    slots[order] = np.arange(len(order))
    words = Ragged.from_lengths(values[firsts[order]], np.bincount(rows[firsts], minlength=len(chunk)))
    return words, Pair(*np.split(slots[numbers], [len(chunk.src.values)]))


def _half_of(words: Ragged, eligible: Array, random: Random) -> Array:
    """For each word, whether it is in a random half, rounded down, of the eligible words of its row."""
    rows = words.rows()
    luck = np.where(eligible, random.per_token(words).integers(1 << 31), 1 << 31)
    chosen = np.empty(len(rows), bool)
    chosen[np.argsort(rows << 32 | luck, kind="stable")] = words.positions() < (words.sum(eligible) // 2)[rows]
    return chosen
