"""Noticing, at the start, a vocabulary that was made for other text or another tokenizer."""

from collections import Counter

import numpy as np

from onthefly.buckets.examples import Examples
from onthefly.buckets.plan import Plan
from onthefly.chain.chunk import Chunk
from onthefly.errors import DataError
from onthefly.files import expand
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import SIDES, WORDS, Pair, Scheme, sides_of
from onthefly.tokens.symbols import Symbols
from onthefly.tokens.vocabulary_file import read_vocabulary
from onthefly.vocab.loading import vocabulary_files

# A tokenizer falls back on characters, so even a wrong vocabulary knows most of its pieces.
MOST_WORDS, MOST_PIECES = 0.5, 0.1


class UnknownCheck:
    def __init__(self, plan: Plan, symbols: Symbols) -> None:
        self._plan, self._symbols = plan, symbols
        self._unknown: Pair[Counter[str]] = Pair(Counter(), Counter())
        self._tokens: Counter[str] = Counter()
        self._allowed = dict.fromkeys(SIDES, 0.0)

    def add(self, chunk: Chunk, encoded: Examples, schemes: Pair[Scheme]) -> None:
        config = self._plan.config
        for side in sides_of(config.has_target):
            symbols = chunk.side(side).values
            ids = encoded.sides["src"] if side == "src" and config.has_target else _unframed(encoded)
            lacking = symbols[
                (ids.values == self._plan.vocabs.of(side).unk) & (symbols >= self._symbols.reserved_count)
            ]
            distinct, counts = np.unique(lacking, return_counts=True)
            self._unknown.of(side).update(dict(zip(self._symbols.strings(distinct), counts.tolist(), strict=True)))
            default = MOST_WORDS if schemes.of(side) == WORDS else MOST_PIECES
            rate = default if config.max_unknown_rate is None else config.max_unknown_rate
            self._tokens[side] += len(symbols)
            self._allowed[side] += rate * len(symbols)

    def judge(self) -> None:
        for side, unknown, path in zip(SIDES, self._unknown, vocabulary_files(self._plan.config), strict=True):
            if unknown.total() <= self._allowed[side] or path is None:
                continue
            # What a size or frequency limit removed is unknown on purpose.
            listed = read_vocabulary(path).counts if expand(path).is_file() else {}
            missing = sorted((-count, token) for token, count in unknown.items() if token not in listed)
            total = -sum(count for count, _ in missing)
            if total > self._allowed[side]:
                examples = ", ".join(repr(token[:30]) for _, token in missing[:5])
                raise DataError(
                    f"{total / self._tokens[side]:.0%} of the {side} tokens are unknown to the vocabulary {path}, such "
                    f"as {examples}. Was it made with another tokenizer? Run `onthefly build_vocab -overwrite`, or "
                    "raise max_unknown_rate."
                )


def _unframed(encoded: Examples) -> Ragged:
    tgt = encoded.sides["tgt"]
    return tgt.slices(tgt.offsets[:-1] + 1, tgt.lengths - 2)
