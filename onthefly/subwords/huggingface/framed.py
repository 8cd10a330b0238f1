"""eole's way to use a Hugging Face tokenizer."""

from typing import Any

from onthefly.chain.chunk import Chunk
from onthefly.chain.text import from_bytes, is_text, to_bytes
from onthefly.chain.transform import Context
from onthefly.subwords.huggingface.file import frame
from onthefly.subwords.huggingface.transform import HuggingFace, tokenizer_file
from onthefly.subwords.joining import NEWLINE
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SIDES, SideName


class FramedHuggingFace(HuggingFace):
    """`huggingface` as eole has it: each side also gets the tokens that the tokenizer puts around a text, such as T5's
    `</s>`, and `｟newline｠` is read as a line feed. A target's start and end tokens are not doubled.
    """

    name = "huggingface_tokenize"

    def __init__(self, options: Any, context: Context) -> None:
        super().__init__(options, context)
        self._frames = {side: self._frame(side) for side in SIDES}

    def _frame(self, side: SideName) -> tuple[list[str], list[str]]:
        """The tokens before and after a side, without those that a batch or a template adds."""
        file = tokenizer_file(self.options, self.context.assets, side)
        before, after = frame(None if self.context.templated else file.spec.get("post_processor"))
        if side == "src" and not self.context.language_model:
            return before, after
        vocabulary = file.vocabulary
        start = [vocabulary.tokens[number] for number in vocabulary.start(self.context.start_token)]
        return before[before[:1] == start :], after[: len(after) - (after[-1:] == [vocabulary.tokens[vocabulary.eos]])]

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        return super().__call__(chunk.with_sides(*map(_with_line_feeds, (chunk.src, chunk.tgt))), random)

    def _pieces(self, side: SideName, given: Ragged, random: Random) -> Ragged:
        before, after = ([self._symbol(token) for token in tokens] for tokens in self._frames[side])
        return super()._pieces(side, given, random).framed(before, after)

    def _symbol(self, token: str) -> int:
        reserved = self.symbols.reserved
        return reserved[token] if token in reserved else int(self.symbols.intern([token])[0])

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        before, after = self._frames[side]
        return super().undo(side, [token for token in tokens if token not in (*before, *after)])


def _with_line_feeds(side: Ragged) -> Ragged:
    if not is_text(side) or NEWLINE.encode() not in side.values.tobytes():
        return side
    return from_bytes([row.replace(NEWLINE.encode(), b"\n") for row in to_bytes(side)])
