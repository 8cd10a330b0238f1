"""Checking that bytes are UTF-8, several times as fast as decoding them."""

from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.tokens.ragged import Ragged


def all_utf8(texts: Ragged) -> bool:
    """Whether each row is valid by itself: all are valid together, and none begins within a character."""
    return is_utf8(texts.values) and not _splits_a_character(texts.values, texts.offsets)


@kernel
def _splits_a_character(text: Array, cuts: Array) -> bool:
    wrong = False
    for at in cuts:
        wrong |= _byte(text, at) & 0xC0 == 0x80
    return wrong


@kernel
def is_utf8(text: Array) -> bool:
    """Whether bytes are valid UTF-8. Without branches or state, the main loop runs on vector registers."""
    wrong = False
    for at in (0, 1, 2, len(text)):  # these have neighbours beyond the text
        wrong |= _misfit(_byte(text, at - 3), _byte(text, at - 2), _byte(text, at - 1), _byte(text, at))
    third, second, last, rest = text, text[1:], text[2:], text[3:]
    for at in range(len(rest)):
        wrong |= _misfit(third[at], second[at], last[at], rest[at])
    return not wrong


@helper
def _byte(text: Array, at: int) -> int:
    return text[at] if 0 <= at < len(text) else 0


@helper
def _misfit(third: int, second: int, last: int, byte: int) -> bool:
    """Whether `byte` cannot follow these three bytes in UTF-8."""
    continues = (byte >= 0x80) & (byte < 0xC0)
    must_continue = (last >= 0xC0) | (second >= 0xE0) | (third >= 0xF0)
    never = (byte == 0xC0) | (byte == 0xC1) | (byte > 0xF4)
    too_low = ((last == 0xE0) & (byte < 0xA0)) | ((last == 0xF0) & (byte < 0x90))
    too_high = ((last == 0xED) & (byte >= 0xA0)) | ((last == 0xF4) & (byte >= 0x90))
    return (continues != must_continue) | never | too_low | too_high
