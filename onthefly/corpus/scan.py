"""Finding the lines in a stream of bytes, and the ones among them that cannot be used."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onthefly.corpus.compression import Chunks
from onthefly.errors import DataError
from onthefly.tokens.instructions import trailing_zeros
from onthefly.tokens.kernel import Array, helper, kernel
from onthefly.tokens.ragged import Ragged

LF, CR = ord("\n"), ord("\r")
BAD, LONG, CRLF = 1, 2, 4  # the flags of a line
UNUSABLE = BAD | LONG
NOT_UTF8 = "not valid UTF-8. Save the file as UTF-8"


@dataclass(frozen=True)
class Block:
    """Consecutive lines of a file."""

    text: bytes  # each line and an LF, without the CR before it; an unusable line is left empty
    ends: Array  # int64: for each line, where the next one starts in the stream
    flags: Array  # uint8


def scan(chunks: Chunks, label: str, longest: int, most_lines: int | None) -> Iterator[Block]:
    """The first `most_lines` lines. Nothing after them is looked at."""
    position = 0
    for text, left_out in _whole_lines(chunks, label, longest):
        ends = line_ends(text)[:most_lines]
        block = _examine(text[: ends[-1]], ends, longest, first_is_long=left_out > 0)
        ends += position + left_out
        position = ends[-1]
        yield block
        if most_lines is not None and (most_lines := most_lines - len(ends)) == 0:
            return


def line_ends(text: bytes) -> Array:
    """The position after each LF."""
    ends = np.empty(len(text), np.int64)
    return ends[: _find_ends(np.frombuffer(text, np.uint8), ends)]


def _whole_lines(chunks: Chunks, label: str, longest: int) -> Iterator[tuple[bytes, int]]:
    """Texts that end in LF, each with the number of bytes that were left out of its over-long first line."""
    held: list[bytes | memoryview] = []
    size = left_out = returns = 0
    any_line = False
    for chunk in chunks:
        if cut := chunk.rfind(b"\n") + 1:
            yield b"".join([*held, memoryview(chunk)[:cut]]), left_out
            held, size, left_out, any_line = [], 0, 0, True
        elif not any_line:
            returns += chunk.count(b"\r")
        held.append(chunk[cut:])
        size += len(chunk) - cut
        if size > longest + 1:  # one more for a CR
            held, size, left_out = [], 0, left_out + size
    if returns > 1 and not any_line:
        raise DataError(
            f"{label} has {returns:,} carriage returns (CR) and no line feed (LF), but only LF ends a line. "
            r"Convert it with: tr '\r' '\n'"
        )
    if size or left_out:
        yield b"".join([*held, b"\n"]), left_out


def _examine(text: bytes, ends: Array, longest: int, first_is_long: bool) -> Block:
    content, flags = np.frombuffer(text, np.uint8), np.zeros(len(ends), np.uint8)
    valid = _is_utf8(content)
    if valid and len(text) <= longest and not first_is_long and b"\r" not in text:
        return Block(text, ends, flags)
    lines = Ragged(content, np.concatenate([[0], ends]))
    flags[content[ends - 2] == CR] = CRLF  # before an empty first line lies the last byte, an LF
    lengths = lines.lengths - 1 - (flags == CRLF)
    if not valid:
        flags[[not _decodes(line) for line in text.split(b"\n")[:-1]]] = BAD
    flags[lengths > longest] = LONG
    if first_is_long:
        flags[0] = LONG
    kept = lines.slices(lines.offsets[:-1], np.where(flags & UNUSABLE, 0, lengths) + 1)
    kept.values[kept.offsets[1:] - 1] = LF
    return Block(kept.values.tobytes(), ends, flags)


def _decodes(line: bytes) -> bool:
    try:
        line.decode()
    except UnicodeDecodeError:
        return False
    return True


@kernel
def _find_ends(text: Array, out: Array) -> int:
    """Write the position after each LF, and return their number. The inner loop runs on vector registers."""
    found, whole = 0, len(text) // 64 * 64
    for start in range(0, whole, 64):
        part, mask = text[start:], np.uint64(0)
        for i in range(64):
            mask |= np.uint64(part[i] == LF) << np.uint64(i)
        while mask:
            out[found] = start + np.int64(trailing_zeros(mask)) + 1
            found += 1
            mask &= mask - np.uint64(1)
    for at in range(whole, len(text)):
        out[found] = at + 1  # overwritten unless this is an LF
        found += text[at] == LF
    return found


@helper
def _misfit(third: int, second: int, last: int, byte: int) -> bool:
    """Whether `byte` cannot follow these three bytes in UTF-8."""
    continues = (byte >= 0x80) & (byte < 0xC0)
    must_continue = (last >= 0xC0) | (second >= 0xE0) | (third >= 0xF0)
    never = (byte == 0xC0) | (byte == 0xC1) | (byte > 0xF4)
    too_low = ((last == 0xE0) & (byte < 0xA0)) | ((last == 0xF0) & (byte < 0x90))
    too_high = ((last == 0xED) & (byte >= 0xA0)) | ((last == 0xF4) & (byte >= 0x90))
    return (continues != must_continue) | never | too_low | too_high


@kernel
def _is_utf8(text: Array) -> bool:
    """Whether bytes that end in LF are valid UTF-8. Without branches or state, the loop runs on vector registers."""
    wrong = False
    for at in range(min(3, len(text))):
        wrong |= _misfit(0, text[0] if at > 1 else 0, text[at - 1] if at > 0 else 0, text[at])
    third, second, last, rest = text, text[1:], text[2:], text[3:]
    for at in range(len(rest)):
        wrong |= _misfit(third[at], second[at], last[at], rest[at])
    return not wrong
