"""Cutting documents into blocks between words."""

import codecs
import re
from collections.abc import Iterator

from onthefly.corpus.formats.records import Record
from onthefly.corpus.formats.scan import BAD, NOT_UTF8
from onthefly.corpus.sources.compression import Chunks

_GAP = re.compile(r"[ \n]*")


def text_records(chunks: Chunks, label: str, document: int, size: int) -> Iterator[Record]:
    """The blocks of one document. Their numbers are `document` and the line that they start in."""
    for line, block in _blocks(_decoded(chunks), size):
        try:
            yield Record([block.replace("\n", " ").encode()], (document, line))
        except UnicodeEncodeError as error:
            where = line + block.count("\n", 0, error.start)
            yield Record((), (document, line), BAD, f"{label}, line {where:,}: {NOT_UTF8}")


def _decoded(chunks: Chunks) -> Iterator[str]:
    """Text with CRLF as LF, and a surrogate for each invalid byte."""
    decoder, held = codecs.getincrementaldecoder("utf-8")("surrogateescape"), ""
    for chunk in chunks:
        text = held + decoder.decode(chunk)
        held = "\r" if text.endswith("\r") else ""
        yield text.removesuffix(held).replace("\r\n", "\n")
    yield (held + decoder.decode(b"", final=True)).removesuffix("\r")


def _blocks(texts: Iterator[str], size: int) -> Iterator[tuple[int, str]]:
    """As many whole words as fit in `size` characters, again and again. Only a longer word is cut."""
    text, at, line, more = "", 0, 1, True
    while more or at < len(text):
        start = at + len(_GAP.match(text, at)[0])  # type: ignore[index]  # it always matches
        line += text.count("\n", at, start)
        at, end = start, start + size
        if more and end >= len(text):
            following = next(texts, None)
            text, at, more = text[at:] + (following or ""), 0, following is not None
        elif at < len(text):
            gap = max(text.rfind(" ", at, end + 1), text.rfind("\n", at, end + 1))
            block = text[at : gap if end < len(text) and gap > 0 else end].rstrip(" \n")
            yield line, block
            line += block.count("\n")
            at += len(block)
