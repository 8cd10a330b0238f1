"""A source as a format reads it."""

from collections.abc import Iterator
from itertools import chain

from onthefly.corpus.formats.format import FileLine
from onthefly.corpus.index.scan import BAD, LONG, scan
from onthefly.corpus.sources.compression import Chunks, as_utf8
from onthefly.corpus.sources.paths import Finder
from onthefly.corpus.sources.source import ByteSource


class OpenSource:
    """The `OpenFile` of formats. It lives here so that they need not import NumPy or a decompressor."""

    def __init__(self, finder: Finder, source: ByteSource, longest: int, most_records: int | None) -> None:
        self.label, self.most_records = source.label, most_records
        self._finder, self._source, self.longest = finder, source, longest

    def chunks(self) -> Chunks:
        return as_utf8(self._finder.open(self._source)[1], self.label)

    def lines(self, most: int | None = None) -> Iterator[FileLine]:
        blocks = scan(self.chunks(), self.label, self.longest, most)
        pairs = (zip(block.text.split(b"\n"), block.flags.tolist(), strict=False) for block in blocks)
        for number, (text, flag) in enumerate(chain.from_iterable(pairs), 1):
            yield FileLine(number, text, flag == BAD, flag == LONG)
