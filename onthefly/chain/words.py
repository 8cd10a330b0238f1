"""For transforms that read the text of a side: from symbols to strings and letters, and back; and comparing rows."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable
from difflib import SequenceMatcher

import numpy as np

from onthefly.chain.transform import Context
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array
from onthefly.tokens.interning import SPACE
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import WORDS, SideName
from onthefly.tokens.symbols import Symbols


def require_words(context: Context, sides: Iterable[SideName]) -> None:
    """Refuse a place in the chain where one of these sides is already in pieces."""
    for side in sides:
        if (scheme := context.schemes.of(side)) != WORDS:
            raise ConfigError(f"it needs whole words, but gets {scheme.name} pieces. Put it before the tokenizer.")


def sentences(side: Ragged, symbols: Symbols) -> list[str]:
    """Each row as a string, with one space between its words."""
    spaced = symbols.spellings.select(side.values).framed((), [SPACE])
    lines = Ragged(spaced.values, spaced.offsets[side.offsets])
    return lines.slices(lines.offsets[:-1], np.maximum(lines.lengths - 1, 0)).strings()


def rewritten(side: Ragged, rewrite: Callable[[str], str], symbols: Symbols) -> Ragged:
    """Apply `rewrite` to each stretch of text between reserved tokens. The words lose their origins."""
    reserved = np.flatnonzero(side.values < symbols.reserved_count)
    stretches = Ragged(side.values, np.unique(np.concatenate([side.offsets, reserved, reserved + 1])))
    texts = np.flatnonzero(side.values[stretches.offsets[:-1]] >= symbols.reserved_count)
    lines = map(rewrite, sentences(stretches.select(texts), symbols))
    new = stretches.with_rows(texts, symbols.words(Ragged.from_strings(lines)))
    return Ragged(new.values, new.offsets[np.searchsorted(stretches.offsets, side.offsets)])


def code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le"), "<i4")


def to_letters(words: Array, symbols: Symbols) -> Ragged:
    """A row of code points for each symbol."""
    text = symbols.spellings.select(words)
    begins_letter = text.values & 0xC0 != 0x80
    return Ragged.from_lengths(code_points(text.values.tobytes().decode()), text.sum(begins_letter))


def from_letters(letters: Ragged, symbols: Symbols) -> Ragged:
    """A row of words for each row of code points."""
    text = letters.values.astype("<i4").tobytes().decode("utf-32-le")
    sizes = 1 + np.searchsorted([0x80, 0x800, 0x10000], letters.values, "right")
    return symbols.words(Ragged.from_lengths(np.frombuffer(bytearray(text.encode()), np.uint8), letters.sum(sizes)))


def equal_rows(one: Ragged, other: Ragged) -> Array:
    """For each row, whether both have the same tokens in it."""
    equal = one.lengths == other.lengths
    rows = np.flatnonzero(equal)
    one, other = one.select(rows), other.select(rows)
    equal[rows] = one.sum(one.values != other.values) == 0
    return equal


def origins(before: list[int], after: list[int]) -> list[int]:
    """For each token of `after`, the position in `before` of the one that it is or replaces, or else -1."""
    if before == after:
        return list(range(len(after)))
    found, first, start = list[int](), 0, 0
    for last, stop in [*_anchors(before, after), (len(before), len(after))]:
        old, new = before[first:last], after[start:stop]
        if old == new:
            found += range(first, last)
        else:
            for _, i, j, k, end in SequenceMatcher(None, old, new, autojunk=len(new) > 2000).get_opcodes():
                found += (first + place if place < j else -1 for place in range(i, i + end - k))
        first, start = last, stop
    return found


def _anchors(before: list[int], after: list[int]) -> list[tuple[int, int]]:
    """Where both have three tokens that each has only once: the most such pairs of positions that ascend together.

    `difflib` takes quadratic time, so it gets only what lies between them, as in a patience diff.
    """
    old, new = _unique_triples(before), _unique_triples(after)
    pairs = [(old[triple], place) for triple, place in new.items() if triple in old]
    tails, lengths = list[int](), []  # the least end of an ascending run of each length, and each pair's longest run
    for place, _ in pairs:
        lengths.append(length := bisect_left(tails, place))
        tails[length : length + 1] = [place]
    chosen: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tails) - len(chosen) - 1:
            chosen.append(pair)
    return chosen[::-1]


def _unique_triples(tokens: list[int]) -> dict[tuple[int, int, int], int]:
    triples = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    counts = Counter(triples)
    return {triple: place for place, triple in enumerate(triples) if counts[triple] == 1}
