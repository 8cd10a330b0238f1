"""SentencePiece as a transform."""

from collections.abc import Iterable
from dataclasses import dataclass

from onthefly.subwords.learn import ModelKind
from onthefly.subwords.restriction import Split
from onthefly.subwords.sentencepiece.model import SpmModel
from onthefly.subwords.tokenizer import (
    AlphaOptions,
    NbestOptions,
    Segmenter,
    SubwordModelOptions,
    ThresholdOptions,
    Tokenizer,
    WhitespaceOptions,
)
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SPACER, SideName


class SentencePiece(Tokenizer):
    """Splits text with a SentencePiece model; `▁` starts each word. In training, a `subword_nbest` other than 0 or 1
    samples: segmentations of a unigram model, or dropped merges of a BPE model.
    """

    name = "sentencepiece"
    scheme = SPACER

    class Options(WhitespaceOptions, ThresholdOptions, NbestOptions, AlphaOptions, SubwordModelOptions):
        pass

    @classmethod
    def learnable(cls, options: Options) -> ModelKind:
        return "sentencepiece"

    def segmenter(self, side: SideName) -> Segmenter:
        model = SpmModel.load(self.context, self.model_path(side), whole_texts=self.context.on_text)
        return SpmSegmenter(model, self.nbest(side), self.alpha(side))


@dataclass(frozen=True)
class SpmSegmenter(Segmenter):
    model: SpmModel
    nbest: int
    alpha: float

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        return self.model.segment(side, random, self.nbest, self.alpha)

    def split_texts(self, texts: Ragged, random: Random) -> Ragged:
        return self.model.segment_texts(texts, random, self.nbest, self.alpha)

    def spell(self, pieces: list[str]) -> str:
        return self.model.spell(pieces)

    def splitter(self) -> Split:
        return self.model.split

    def inventory(self, characters: set[str]) -> Iterable[str]:
        return self.model.inventory(characters)

    def join(self, pieces: list[str]) -> list[str]:
        return self.model.join(pieces)
