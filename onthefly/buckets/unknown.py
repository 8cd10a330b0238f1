"""Noticing, at the start, a vocabulary that was made for other text or another tokenizer."""

from collections import Counter

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.errors import DataError
from onthefly.files import expand
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import SIDES, WORDS, Pair, Scheme, sides_of
from onthefly.tokens.symbols import Symbols
from onthefly.tokens.vocabulary import Vocabulary
from onthefly.tokens.vocabulary_file import fixes_ids, read_vocabulary

# A tokenizer falls back on characters, so even a wrong vocabulary knows most of its pieces.
MOST_WORDS, MOST_PIECES = 0.5, 0.1


class UnknownCheck:
    def __init__(self, vocabs: Pair[Vocabulary], symbols: Symbols, has_target: bool, most: float | None) -> None:
        self._vocabs, self._symbols, self._sides, self._most = vocabs, symbols, sides_of(has_target), most
        self._unknown: Pair[Counter[str]] = Pair(Counter(), Counter())
        self._tokens: Counter[str] = Counter()
        self._allowed = dict.fromkeys(SIDES, 0.0)

    def add(self, chunk: Chunk, ids: Pair[Ragged], schemes: Pair[Scheme]) -> None:
        for side in self._sides:
            symbols = chunk.side(side).values
            lacking = symbols[
                (ids.of(side).values == self._vocabs.of(side).unk) & (symbols >= self._symbols.reserved_count)
            ]
            distinct, counts = np.unique(lacking, return_counts=True)
            self._unknown.of(side).update(dict(zip(self._symbols.strings(distinct), counts.tolist(), strict=True)))
            default = MOST_WORDS if schemes.of(side) == WORDS else MOST_PIECES
            rate = default if self._most is None else self._most
            self._tokens[side] += len(symbols)
            self._allowed[side] += rate * len(symbols)

    def judge(self, paths: Pair[str | None]) -> None:
        for side, unknown, path in zip(SIDES, self._unknown, paths, strict=True):
            if unknown.total() <= self._allowed[side] or path is None:
                continue
            # What a size or frequency limit removed is unknown on purpose.
            listed = read_vocabulary(path).counts if expand(path).is_file() else {}
            missing = sorted((-count, token) for token, count in unknown.items() if token not in listed)
            total = -sum(count for count, _ in missing)
            if total > self._allowed[side]:
                examples = ", ".join(repr(token[:30]) for _, token in missing[:5])
                remedy = "Use that tokenizer" if fixes_ids(path) else "Run `onthefly build_vocab -overwrite`"
                raise DataError(
                    f"{total / self._tokens[side]:.0%} of the {side} tokens are unknown to the vocabulary {path}, such "
                    f"as {examples}. Was it made with another tokenizer? {remedy}, or "
                    "raise max_unknown_rate."
                )
