"""Splitting the pieces that a vocabulary lacks."""

from collections.abc import Callable, Collection, Mapping
from functools import reduce
from typing import Any

from onthefly.chain.transform import Context
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array
from onthefly.subwords.letters import interned
from onthefly.subwords.marks import Marks
from onthefly.subwords.store import Splits
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import SideName

Allowed = Callable[[str], bool]
Split = Callable[[str, Allowed], list[str]]
"""A model's way to write a piece with allowed ones, as far as that can be done. An allowed piece stays whole."""


class Restriction:
    """Replaces pieces by what `split` makes of them, given the pieces that are in all of `lists`."""

    def __init__(self, context: Context, split: Split, lists: list[Collection[str]]) -> None:
        self._symbols, self._split = context.symbols, split
        self._allowed: Allowed = reduce(_in_both, lists).__contains__ if lists else lambda piece: True
        self._changes = Marks(context.symbols, lambda piece: split(piece, self._allowed) != [piece])
        self._splits = Splits(context, self._split_all)

    def __call__(self, side: Ragged) -> Ragged:
        return self._splits(side) if len(self._changes.places(side.values)) else side

    def _split_all(self, pieces: Array) -> Ragged:
        return interned(self._symbols, [self._split(piece, self._allowed) for piece in self._symbols.strings(pieces)])


def restriction(context: Context, side: SideName, split: Split, options: Any) -> Restriction:
    """What keeps a side within its vocabulary, and within its `subword_vocab` if `options` name one."""
    lists: list[Collection[str]] = [context.vocabs.of(side).text_ids] if context.vocabs else []
    path, threshold = getattr(options, f"{side}_subword_vocab", ""), getattr(options, f"{side}_vocab_threshold", 0)
    if path and threshold:
        lists.append(context.shared((_frequent, path, threshold), lambda: _frequent(context, path, threshold)))
    return context.shared((Restriction, split, *map(id, lists)), lambda: Restriction(context, split, lists))


def into_characters(piece: str, allowed: Allowed) -> list[str]:
    return [piece] if allowed(piece) else list(piece)


def best_split(piece: str, scores: Mapping[str, float], allowed: Allowed) -> list[str]:
    """A unigram model's best way to write a piece with smaller ones. Any character will do if nothing else does."""
    if piece not in scores:
        return list(piece)
    best: list[tuple[int, float, list[str]]] = [(0, 0.0, [])]  # by end: minus the gaps so far, the score, the parts
    for end in range(1, len(piece) + 1):
        ways = [(best[-1][0] - 1, best[-1][1], [*best[-1][2], piece[end - 1]])]
        for start, (gaps, score, parts) in enumerate(best):
            if (part := piece[start:end]) != piece and part in scores and allowed(part):
                ways.append((gaps, score + scores[part], [*parts, part]))
        best.append(max(ways))
    return best[-1][2]


def _in_both(pieces: Collection[str], others: Collection[str]) -> Collection[str]:
    return set(pieces).intersection(others)


def _frequent(context: Context, path: str, threshold: int) -> set[str]:
    pieces = set()
    for number, line in enumerate(context.assets.lines(path), 1):
        line = line.strip(" ")
        at = max(line.rfind("\t"), line.rfind(" "))
        if line.strip() and not (at > 0 and line[at + 1 :].isdecimal()):
            raise DataError(
                f"{path}, line {number:,}: expected a piece and its count, but found {line[:60]!r}. "
                "Use a file that build_vocab or subword-nmt's get-vocab wrote."
            )
        if line.strip() and float(line[at + 1 :]) >= threshold:
            pieces.add(line[:at].rstrip(" "))
    return pieces
