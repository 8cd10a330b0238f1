"""SentencePiece for text that is in other tokens already."""

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.chain.transform import Context
from onthefly.kernels.kernel import Array
from onthefly.subwords.detokenizers import DetokenizerOptions, detokenizer_of, overlaps, sizes_of
from onthefly.subwords.joining import BYTE_PIECE, SPACER_BYTES, begins_spacer
from onthefly.subwords.sentencepiece.model import SpmModel
from onthefly.subwords.sentencepiece.transform import SpmSegmenter
from onthefly.subwords.tokenizer import (
    AlphaOptions,
    NbestOptions,
    Segmenter,
    SubwordModelOptions,
    ThresholdOptions,
    Tokenizer,
)
from onthefly.tokens.interning import SPACE
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SIDES, SPACER, SideName
from onthefly.tokens.symbols import SymbolMap


class Retokenize(Tokenizer):
    """Does what `detokenize` and then `sentencepiece` do, but moves each link to just the pieces that share characters
    with its token, and not to all pieces of the joined word. That matters most in scripts without spaces.
    """

    name = "retokenize"
    scheme = SPACER
    reads_mark = SPACER.starts

    class Options(DetokenizerOptions, ThresholdOptions, NbestOptions, AlphaOptions, SubwordModelOptions):
        pass

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self._detokenizers = {side: detokenizer_of(self.option(side, "detokenizer"), context) for side in SIDES}
        self._piece_sizes = context.shared(Retokenize, lambda: sizes_of(self.symbols, _spelled))

    def segmenter(self, side: SideName) -> Segmenter:
        return SpmSegmenter(SpmModel.load(self.context, self.model_path(side)), self.nbest(side), self.alpha(side))

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        parts = chunk.with_sides(*(self._detokenizers[side].parts(chunk.side(side)) for side in SIDES))
        words = parts.with_sides(*(self._detokenizers[side].words(parts.side(side))[0] for side in SIDES))
        pieces = super().__call__(words, random)
        if chunk.links is None:
            return pieces
        found = (self._overlaps(side, parts.side(side), pieces.side(side)) for side in SIDES)
        return parts.regrouped(pieces.src, pieces.tgt, *found)

    def _overlaps(self, side: SideName, parts: Ragged, pieces: Ragged) -> Ragged:
        """Parts are measured as the model normalises them, since that is what its pieces spell."""
        detokenizer, file = self._detokenizers[side], SpmModel.load(self.context, self.model_path(side)).file

        def measure(new: Array) -> Array:
            text = file.normalize_rows(detokenizer.texts(new))
            found = text.sum((text.values != SPACE) - len(SPACER_BYTES) * begins_spacer(text.values))
            return np.where(new < self.symbols.reserved_count, 1, found)

        sizes = self.context.shared((Retokenize, detokenizer, file), lambda: SymbolMap(self.symbols, measure))
        return overlaps(parts.with_values(sizes(parts.values)), pieces.with_values(self._piece_sizes(pieces.values)))


def _spelled(piece: str) -> str:
    return "b" if BYTE_PIECE.fullmatch(piece) else piece.replace(SPACER.starts, "")
