"""Running text, which is cut into blocks between words."""

import codecs
import re
from collections.abc import Iterable, Iterator

from pydantic import NonNegativeInt

from onthefly.corpus.formats.format import NOT_UTF8, FileFormat, OpenFile, Paths, Record

_GAP = re.compile(r"[ \n]*")


class RunningText(FileFormat):
    key = "path_txt"
    order = 4
    files_are_documents = running = True

    path_txt: Paths | None = None
    """Running text, which is cut into blocks between words. Each file of a folder or an archive is one document."""
    txt_block_size: NonNegativeInt = 8192
    """The most characters in a block of `path_txt`. With 0 each file is one example, of at most `max_line_bytes`."""

    @property
    def parallel(self) -> bool:
        return False

    def records(self, file: OpenFile) -> Iterator[Record]:
        texts = _decoded(file.chunks())
        if self.txt_block_size:
            blocks: Iterable[tuple[int, str, str]] = _blocks(texts, self.txt_block_size)
        elif (whole := _whole(texts, file.longest)) is not None:
            blocks = [(1, "", whole)] if whole else []
        else:
            yield Record(1, too_long=True)
            return
        for line, gap, block in blocks:
            try:
                yield Record(line, [gap.encode() + block.encode()])
            except UnicodeEncodeError as error:
                yield Record(line + block.count("\n", 0, error.start), fault=NOT_UTF8)


def _decoded(chunks: Iterator[bytes]) -> Iterator[str]:
    """Text with CRLF as LF, and a surrogate for each invalid byte."""
    decoder, held = codecs.getincrementaldecoder("utf-8")("surrogateescape"), ""
    for chunk in chunks:
        text = held + decoder.decode(chunk)
        held = "\r" if text.endswith("\r") else ""
        yield text.removesuffix(held).replace("\r\n", "\n")
    yield (held + decoder.decode(b"", final=True)).removesuffix("\r")


def _whole(texts: Iterator[str], longest: int) -> str | None:
    """All the text, unless it has more than `longest` bytes."""
    parts, size = [], 0
    for text in texts:
        parts.append(text)
        if (size := size + len(text.encode(errors="surrogateescape"))) > longest:
            return None
    return "".join(parts)


def _blocks(texts: Iterator[str], size: int) -> Iterator[tuple[int, str, str]]:
    """As many whole words as fit in `size` characters, again and again. Only a longer word is cut.

    Each block comes with its line and the white space before it. The last has that after it too.
    """
    text, at, line, more, gap = "", 0, 1, True, ""
    last = None
    while more or at < len(text):
        start = at + len(_GAP.match(text, at)[0])  # type: ignore[index]  # it always matches
        line += text.count("\n", at, start)
        gap += text[at:start]
        at, end = start, start + size
        if more and end >= len(text):
            following = next(texts, None)
            text, at, more = text[at:] + (following or ""), 0, following is not None
        elif at < len(text):
            cut = max(text.rfind(" ", at, end + 1), text.rfind("\n", at, end + 1))
            block = text[at : cut if end < len(text) and cut > 0 else end].rstrip(" \n")
            if last:
                yield last
            last, gap = (line, gap, block), ""
            line += block.count("\n")
            at += len(block)
    if last:
        yield last[0], last[1], last[2] + gap
