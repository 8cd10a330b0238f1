"""Parts of messages: numbers of things, and the word that a typo may stand for."""

import difflib
from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    """As in `1 line` and `2,000 lines`."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def closest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` misspells or shortens. Words that merely share a part are not close."""
    word, by_lower = (
        word[:100].lower().replace("-", "_"),
        {each.lower().replace("-", "_"): each for each in sorted(known)},
    )
    for other in difflib.get_close_matches(word, by_lower, n=10, cutoff=0.5):
        changes = difflib.SequenceMatcher(None, word, other).get_opcodes()
        slips = sum(max(end - start, stop - begin) for kind, start, end, begin, stop in changes if kind != "equal")
        if slips <= len(word) // 6 + (len(word) > 2) or sorted(word) == sorted(other):
            return by_lower[other]
    longer = [other for other in by_lower if f"_{word}_" in f"_{other}_"]
    return by_lower[min(longer, key=len)] if 0 < len(longer) <= 2 else None
