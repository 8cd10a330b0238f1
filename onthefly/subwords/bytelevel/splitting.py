"""Finding words 64 bytes at a time, as bit masks, wherever the text is plain ASCII. `patterns.py` does the rest.

No pattern looks behind, so a window that begins with a word needs no context. Bit `i` of a mask is the window's byte
`i`: `mask << ONE` says what came before a byte, and `mask >> ONE` what comes after it.
"""

import numpy as np

from onthefly.kernels.instructions import leading_zeros, matches, ones, trailing_zeros, within
from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.subwords.bytelevel.patterns import (
    APOSTROPHE,
    BLANK,
    GPT2,
    LINE_FEED,
    LLAMA3,
    O200K,
    QWEN2,
    RETURN,
    SLASH,
    word_end,
)

WINDOW = 64  # so many bytes must be readable after the text
ZERO, ONE = np.uint64(0), np.uint64(1)
Mask = np.uint64


def padded(text: Array) -> Array:
    return np.concatenate([text, np.zeros(WINDOW, np.uint8)])


@helper
def _firsts(mask: Mask) -> Mask:
    """The first bit of each run."""
    return mask & ~(mask << ONE)


@helper
def _whole_runs(lasts: Mask, mask: Mask) -> Mask:
    """The runs of `mask` that end with a bit of `lasts`."""
    for power in range(6):
        step = np.uint64(1 << power)
        lasts, mask = lasts | lasts >> step & mask, mask & mask >> step
    return lasts


@helper
def _every_third(digits: Mask) -> Mask:
    found = latest = _firsts(digits)
    while latest:
        latest = (((latest << ONE & digits) << ONE & digits) << ONE) & digits
        found |= latest
    return found


@helper
def _older_starts(letters: Mask, digits: Mask, signs: Mask, spaces: Mask, blanks: Mask, pattern: int) -> Mask:
    """Where words start by the patterns of GPT-2 and SmolLM2."""
    joining, alone = (digits, ZERO) if pattern == GPT2 else (ZERO, digits)
    solid = (_firsts(letters) | _firsts(joining) | _firsts(signs)) & ~(blanks << ONE)
    return solid | alone | _firsts(spaces) | spaces & (letters | joining | signs) >> ONE


@helper
def _newer_starts(
    letters: Mask, digits: Mask, signs: Mask, spaces: Mask, blanks: Mask, breaks: Mask, pattern: int
) -> Mask:
    """Where words start by the patterns of Llama 3, Qwen 2 and o200k, apart from changes of case."""
    inline = spaces & ~breaks
    first_signs = _firsts(signs) & ~(blanks << ONE)
    first_letters = _firsts(letters) & ~((inline | first_signs) << ONE)
    after_signs = breaks & ~(breaks + (signs << ONE & breaks))  # the carry runs through them
    last_spaces = inline & (letters | digits | signs) >> ONE
    white = _firsts(spaces & ~after_signs) | _firsts(_whole_runs(last_spaces, inline)) | last_spaces
    return first_signs | first_letters | white | (digits if pattern == QWEN2 else _every_third(digits))


@helper
def _certain_starts(text: Array, at: int, end: int, pattern: int) -> tuple[Mask, bool]:
    """The first few starts of words after `at`, and whether something in the window needs `word_end`."""
    capitals, small = within(text, at, 65, 90), within(text, at, 97, 122)
    blanks, apostrophes = matches(text, at, BLANK), matches(text, at, APOSTROPHE)
    hard, breaks = within(text, at, 128, 255), ZERO
    if end - at < WINDOW:
        hard |= ONE << np.uint64(end - at)
    if pattern >= LLAMA3:
        breaks = matches(text, at, LINE_FEED) | matches(text, at, RETURN)
    if pattern == O200K:
        hard |= apostrophes & (capitals | small) << ONE | matches(text, at, SLASH) & breaks << ONE
    easy = ~hard & hard - ONE
    letters, digits = (capitals | small) & easy, within(text, at, 48, 57) & easy
    spaces = (within(text, at, 9, 13) | blanks) & easy
    signs = easy & ~(letters | digits | spaces)
    if pattern >= LLAMA3:
        starts = _newer_starts(letters, digits, signs, spaces, blanks, breaks & easy, pattern)
    else:
        starts = _older_starts(letters, digits, signs, spaces, blanks, pattern)
    if pattern == O200K:
        return (starts | capitals & small << ONE & easy) & ~ONE, hard != ZERO
    contractions = starts & apostrophes & letters >> ONE
    return starts & (contractions ^ contractions - ONE) & ~ONE, hard | contractions != ZERO


@kernel
def find_edges(text: Array, offsets: Array, at: int, kinds: Array, pattern: int, edges: Array) -> int:
    """Write `at` and the ends of the next words to `edges`, until it is nearly full. Returns the number of words."""
    edges[0], count, row = at, 0, 0
    while at < offsets[-1] and count < len(edges) - 2 * WINDOW:
        while offsets[row] <= at:
            row += 1
        end = offsets[row]
        if (text[np.uint64(at)] | text[np.uint64(at + 1)]) < 128:
            starts, stopped = _certain_starts(text, at, end, pattern)
            if starts:
                total, last = count + np.int64(ones(starts)), at + 63 - np.int64(leading_zeros(starts))
                while starts:
                    for i in range(1, 17):  # past the last, since a loop of varying length is mispredicted
                        edges[np.uint64(count + i)] = at + np.int64(trailing_zeros(starts))
                        starts &= starts - ONE
                    count += 16
                count, at = total, last  # type: ignore[assignment]
                if not stopped:
                    continue
        at = min(word_end(text, at, end, kinds, pattern), end)
        count += 1
        edges[np.uint64(count)] = at
    return count
