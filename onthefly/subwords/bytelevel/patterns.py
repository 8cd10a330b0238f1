"""The regular expressions that cut text into words, written out as code that reads a character at a time.

Each helper takes the text, a place in it, the end of its row and the table of `kinds_of_characters`.
"""

import numpy as np

from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.subwords.bytelevel.unicode import LETTER, LOWER, NEWLINE, NUMBER, OTHER, SPACE, UPPER

GPT2, SMOLLM2, LLAMA3, QWEN2, O200K = range(5)  # SmolLM2's is GPT-2's, between digits that are each a word
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_PREFIX, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SIGNS, _SPACES = r" ?[^\s\p{L}\p{N}]+", r"\s+(?!\S)|\s+"
PATTERNS = {
    rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|{_SPACES}": GPT2,
    rf"{_CONTRACTION}|{_PREFIX}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|\s*[\r\n]+|{_SPACES}": LLAMA3,
    rf"{_CONTRACTION}|{_PREFIX}\p{{L}}+|\p{{N}}|{_SIGNS}[\r\n]*|\s*[\r\n]+|{_SPACES}": QWEN2,
    rf"{_PREFIX}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_PREFIX}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}|{_SIGNS}[\r\n/]*|\s*[\r\n]+|{_SPACES}": O200K,
}
BLANK, APOSTROPHE, SLASH, LINE_FEED, RETURN = b" '/\n\r"
_D, _E, _L, _M, _R, _S, _T, _V = b"delmrstv"
_LONG_S = 0xC5BF  # in UTF-8; the only character beyond ASCII that folds to a letter of a contraction


@helper
def character_at(text: Array, at: int, end: int, kinds: Array) -> tuple[int, int]:
    """The kind of the character at a place, or 0 at the end, and the place after it."""
    if at >= end:
        return 0, at
    code, size = int(np.int64(text[np.uint64(at)])), 1
    if code >= 0x80:
        code, size = (code & 0x3F) << 6 | text[np.uint64(at + 1)] & 0x3F, 2
        if code >= 0x800:
            code, size = (code & 0x7FF) << 6 | text[np.uint64(at + 2)] & 0x3F, 3
            if code >= 0x10000:
                code, size = min((code & 0x7FFF) << 6 | text[np.uint64(at + 3)] & 0x3F, 0x10FFFF), 4
    return np.int64(kinds[np.uint64(code)]), at + size  # type: ignore[return-value]


@helper
def run_end(text: Array, at: int, end: int, kinds: Array, wanted: int) -> int:
    """The end of the characters that have a bit of `wanted`."""
    while True:
        kind, after = character_at(text, at, end, kinds)
        if not kind & wanted:
            return at
        at = after


@helper
def _contraction_end(text: Array, at: int, end: int, any_case: bool) -> int:
    """The end of a contraction such as 'll, or `at` if none starts there."""
    if at + 1 >= end or text[at] != APOSTROPHE:
        return at
    first, second = text[at + 1] | 32 * any_case, text[at + 2] | 32 * any_case
    if first in (_S, _T, _M, _D):
        return at + 2
    double = (second == _E and first in (_R, _V)) or (first == _L and second == _L)
    long_s = any_case and text[at + 1] << 8 | text[at + 2] == _LONG_S
    return at + 3 if at + 2 < end and (double or long_s) else at


@helper
def _spaces_end(text: Array, start: int, end: int, kinds: Array, pattern: int) -> int:
    """White space ends with its last line break, in the newer patterns, or leaves a character to the next word."""
    at = last = line = start
    while True:
        kind, after = character_at(text, at, end, kinds)
        if not kind & SPACE:
            break
        last, at = at, after
        if kind & NEWLINE:
            line = at
    if pattern >= LLAMA3 and line > start:
        return line
    return at if last == start or kind == 0 or (pattern == SMOLLM2 and kind == NUMBER) else last


@helper
def _cased_end(text: Array, start: int, end: int, kinds: Array) -> int:
    """The end of o200k's letters: capitals and then small ones, where caseless ones and marks count as both."""
    at = caseless = start
    while True:
        kind, after = character_at(text, at, end, kinds)
        if not kind & UPPER:
            break
        at = after
        if kind & LOWER:
            caseless = at
    if kind & LOWER:
        return run_end(text, after, end, kinds, LOWER)
    return caseless if caseless > start else at


@kernel
def word_end(text: Array, start: int, end: int, kinds: Array, pattern: int) -> int:
    """The end of the word that begins at `start`."""
    at = _contraction_end(text, start, end, pattern >= LLAMA3)
    if at > start and pattern != O200K:
        return at
    kind, second = character_at(text, start, end, kinds)
    following, at = character_at(text, second, end, kinds)
    letters = UPPER | LOWER if pattern == O200K else LETTER
    joining = letters | OTHER | (NUMBER if pattern == GPT2 else 0)
    any_prefix = pattern >= LLAMA3 and following & letters and not kind & (letters | NUMBER | NEWLINE)
    if any_prefix or (text[start] == BLANK and following & joining):
        kind, start, second = following, second, at
    if kind & SPACE:
        return _spaces_end(text, start, end, kinds, pattern)
    if pattern == O200K and kind & letters:
        return _contraction_end(text, _cased_end(text, start, end, kinds), end, True)
    if kind == NUMBER and pattern != GPT2:
        for _ in range(2 if pattern in (LLAMA3, O200K) else 0):
            following, at = character_at(text, second, end, kinds)
            second = at if following == NUMBER else second
        return second
    at = run_end(text, second, end, kinds, kind & (LETTER | NUMBER | OTHER))
    if pattern >= LLAMA3 and kind & OTHER:
        while at < end and (text[at] in (LINE_FEED, RETURN) or (pattern == O200K and text[at] == SLASH)):
            at += 1
    return at
