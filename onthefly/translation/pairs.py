"""Raw pairs as a model reads them in validation, but without filters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onthefly.buckets.rows.fields import FIELDS, EncodedChunk
from onthefly.chain.chain import RUNS_IN, Chain, finished
from onthefly.chain.chunk import Chunk
from onthefly.chain.step import frame_of
from onthefly.chain.tally import Tally
from onthefly.chain.transform import Context
from onthefly.corpus.formats.messages import conversation
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import UNSEGMENTED, Pair
from onthefly.tokens.symbols import Symbols
from onthefly.translation.codec import Codec


class EncodedPair(NamedTuple):
    row: int  # among the lines that were given
    src: list[int]  # empty for a language model
    tgt: list[int]  # with its start and end
    scored: list[bool]  # for each token of `tgt`: false for the start, a forced prefix and a prompt


class PairCodec:
    """Applies the transforms of a codec to both sides."""

    def __init__(self, codec: Codec) -> None:
        self._config, self._vocabs = config, vocabs = codec._config, codec._vocabs
        steps = [step for step in codec.steps if "translate" in RUNS_IN[step.kind.when]]
        self._symbols = Symbols([*vocabs.src.reserved, *vocabs.tgt.reserved])
        context = Context(
            "valid", self._symbols, codec.assets, UNSEGMENTED, vocabs, config.has_target,
            specials=config.default_specials, start_token=config.decoder_start_token,
            language_model=not config.has_target,
        )  # fmt: skip
        self._chain = Chain(codec.corpus, steps, context)
        self._encoders = Pair(*(vocabulary.encoder(self._symbols) for vocabulary in vocabs))
        self.start, self._frame = codec.start, frame_of(steps, config.decoder_start_token)
        self._chats = any(step.kind.reads == "messages" for step in steps)
        self.takes_targets = self._chain.reads_pairs or self._chats
        self.given = max(len(codec.start) + len(codec.target_prefix), 1)  # the tokens that a decoder starts from

    def encode(self, src: Sequence[str], tgt: Sequence[str]) -> list[EncodedPair]:
        """Without the pairs that have a blank side, or that a transform drops."""
        chunk, has_target = self._transformed(src, tgt), self._config.has_target
        if not len(chunk):
            return []
        target = chunk.tgt if has_target else chunk.src
        ids = target.with_values(self._encoders.tgt(target.values))
        ids = ids.framed(self.start, [self._vocabs.tgt.eos] * self._frame[1])
        sources = chunk.src.with_values(self._encoders.src(chunk.src.values)) if has_target else Ragged.empty(len(ids))
        rows = zip((chunk.line - 1).tolist(), sources.lists(), ids.lists(), self._scored(chunk, ids), strict=True)
        return [EncodedPair(*row) for row in rows]

    def _transformed(self, src: Sequence[str], tgt: Sequence[str]) -> Chunk:
        self._symbols.trim()
        if self._chats:
            src = tgt = list(map(_exchange, src, tgt))
        text, rows = Pair(Ragged.from_strings(src), Ragged.from_strings(tgt)), np.arange(len(src))
        sides, zeros = Pair(*map(self._chain.side_of, text)), np.zeros_like(rows)
        chunk = Chunk(*sides, rows + 1, zeros, Random.from_key(0, zeros), rows, text, {})
        chunk = chunk.keep((chunk.src.lengths > 0) & (chunk.tgt.lengths > 0))
        chunk = chunk.swapped() if self._chain.swaps_from(0) else chunk
        chunk = finished([("read", chunk), *self._chain.run(chunk, Tally())])
        return chunk.keep(chunk.src.lengths > 0)

    def _scored(self, chunk: Chunk, ids: Ragged) -> list[list[bool]]:
        """What training would learn, from the first token that the model chooses."""
        part = EncodedChunk(chunk, {"tgt": ids}, 0, len(self._symbols), self._config, False, (), self._frame, True)
        compute = FIELDS["loss_mask"].compute
        learned = compute(part) if compute and self._chain.masked else ids.with_values(np.ones_like(ids.values))
        assert isinstance(learned, Ragged)
        return [[bool(mark) and place >= self.given for place, mark in enumerate(row)] for row in learned.lists()]


def _exchange(request: str, reply: str) -> str:
    messages = [{"role": "user", "content": request}, {"role": "assistant", "content": reply}]
    return conversation(messages, None, "messages").decode() if request.strip() and reply.strip() else ""
