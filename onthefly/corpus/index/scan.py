"""Finding the lines in a stream of bytes, and the ones among them that cannot be used."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onthefly.corpus.formats.parsers.utf8 import is_utf8
from onthefly.corpus.sources.compression import Chunks
from onthefly.errors import DataError
from onthefly.kernels.instructions import matches, ones, trailing_zeros
from onthefly.kernels.kernel import Array, kernel

LF, CR = ord("\n"), ord("\r")
BAD, LONG, CRLF = 1, 2, 4  # the flags of a line
UNUSABLE = BAD | LONG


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


def has_line_end(text: Array) -> bool:
    return bool(_count_lines(text))


def line_ends(text: bytes) -> Array:
    """The position after each LF."""
    content = np.frombuffer(text, np.uint8)
    ends = np.empty(_count_lines(content) + 1, np.int64)
    _find_ends(content, ends)
    return ends[:-1]


def _whole_lines(chunks: Chunks, label: str, longest: int) -> Iterator[tuple[bytes, int]]:
    """Texts that end in LF, each with the number of bytes that were left out of its over-long first line."""
    held: list[bytes | memoryview] = []
    size = left_out = returns = 0
    any_line = False
    for chunk in chunks:
        if cut := chunk.rfind(b"\n") + 1:
            yield chunk if cut == len(chunk) and not size else b"".join([*held, memoryview(chunk)[:cut]]), left_out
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
    valid = is_utf8(content)
    if valid and len(text) <= longest and not first_is_long and b"\r" not in text:
        return Block(text, ends, flags)
    if not valid:
        flags[[not _decodes(line) for line in text.split(b"\n")[:-1]]] = BAD
    if first_is_long:
        flags[0] = LONG
    kept = np.empty_like(content)
    return Block(kept[: _keep_usable(content, ends, longest, flags, kept)].tobytes(), ends, flags)


def _decodes(line: bytes) -> bool:
    try:
        line.decode()
    except UnicodeDecodeError:
        return False
    return True


@kernel
def _count_lines(text: Array) -> np.int64:
    count, whole = np.int64(0), len(text) // 64 * 64
    for start in range(0, whole, 64):
        count += np.int64(ones(matches(text, start, LF)))
    for at in range(whole, len(text)):
        count += text[at] == LF
    return count


@kernel
def _find_ends(text: Array, out: Array) -> None:
    """Write the position after each LF. `out` needs one place to spare."""
    found, whole = 0, len(text) // 64 * 64
    for start in range(0, whole, 64):
        mask = matches(text, start, LF)
        while mask:
            out[found] = start + np.int64(trailing_zeros(mask)) + 1
            found += 1
            mask &= mask - np.uint64(1)
    for at in range(whole, len(text)):
        out[found] = at + 1  # overwritten unless this is an LF
        found += text[at] == LF


@kernel
def _keep_usable(text: Array, ends: Array, longest: int, flags: Array, out: Array) -> int:
    """Add LONG and CRLF to the flags, write the text of a `Block` to `out`, and return its size."""
    start = size = 0
    for line in range(len(ends)):
        has_return = ends[line] - start > 1 and text[ends[line] - 2] == CR
        source, target = text[start : ends[line] - 1 - has_return], out[size:]
        flags[line] = LONG if len(source) > longest else flags[line] or CRLF * has_return
        length = 0 if flags[line] & UNUSABLE else len(source)
        for i in range(length):
            target[i] = source[i]
        target[length], start, size = LF, ends[line], size + length + 1
    return size
