"""The lines to translate, a block at a time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from typing import NamedTuple, cast

from onthefly.corpus.options import BadLines
from onthefly.corpus.sources.compression import open_text
from onthefly.errors import ConfigError, DataError
from onthefly.files import is_special

log = logging.getLogger(__name__)
BLOCK_BYTES = 1 << 16
LONGEST_LINE = 1 << 20  # bytes; far more than a model reads, so the rest of such a line need not be kept


class InputBlock(NamedTuple):
    first: int  # the number of its first line, from 1
    lines: list[bytes]

    def between(self, first: int, last: int | None) -> "InputBlock":
        """The part from line `first` to line `last`."""
        start = max(first - self.first, 0)
        return InputBlock(
            self.first + start, self.lines[start : None if last is None else max(last + 1 - self.first, 0)]
        )


@contextmanager
def open_blocks(path: str) -> Iterator[Iterator[InputBlock]]:
    """Each block holds the whole lines that could be read without waiting, so whoever types one gets an answer."""
    with open_text(path) as file:
        yield _blocks(cast(BufferedIOBase, file), label_of(path))


def _blocks(file: BufferedIOBase, label: str) -> Iterator[InputBlock]:
    first, begun = 1, b""
    while piece := file.read1(BLOCK_BYTES):
        *lines, rest = piece.split(b"\n")
        if lines:
            yield InputBlock(first, [_shortened(begun + lines[0]), *lines[1:]])
            first, begun = first + len(lines), b""
        begun = (begun + rest)[: LONGEST_LINE + 1]
    if first == 1 and begun.count(b"\r") > 1:
        raise DataError(
            f"{label} has carriage returns (CR) and no line feed (LF), but only LF ends a line. "
            r"Convert it with: tr '\r' '\n'"
        )
    if begun:
        yield InputBlock(first, [_shortened(begun)])


def _shortened(line: bytes) -> bytes:
    """The cut may fall inside a character."""
    return line if len(line) <= LONGEST_LINE else line[:LONGEST_LINE].decode(errors="ignore").encode()


def shard_lines(path: str, number: int, count: int) -> tuple[int, int | None]:
    """The first and the last line of a shard. The last is None if it is simply the input's."""
    if count == 1:
        return 1, None
    if path == "-" or is_special(path):
        raise ConfigError("-shard counts the lines first, so it cannot read a pipe. Give -src a file.")
    total = count_lines(path)
    return total * (number - 1) // count + 1, total * number // count


def count_lines(path: str) -> int:
    with open_blocks(path) as blocks:
        return sum(len(block.lines) for block in blocks)


def decoded(block: InputBlock, path: str, bad_lines: BadLines) -> list[str]:
    texts = []
    for number, line in enumerate(block.lines, block.first):
        try:
            texts.append(line.decode())
        except UnicodeDecodeError as error:
            fault = f"{label_of(path)}, line {number:,}: not valid UTF-8"
            if bad_lines == "error":
                raise DataError(f"{fault}. Save the file as UTF-8, or use -bad_lines skip for blank lines.") from error
            log.warning("%s. Its output is blank.", fault)
            texts.append("")
    return texts


def label_of(path: str) -> str:
    return "standard input" if path == "-" else path
