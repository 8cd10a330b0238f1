"""A source as a format reads it."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO

from onthefly.corpus.cache.entry import EntryWriter
from onthefly.corpus.formats.format import FileFormat, FileLine, LineBlock
from onthefly.corpus.formats.parsers.recognition import HEAD_BYTES, OtherFormat, other_format
from onthefly.corpus.index.scan import BAD, LONG, scan
from onthefly.corpus.index.writer import ShardWriter
from onthefly.corpus.sources.compression import Chunks, as_utf8, is_packed, peek
from onthefly.corpus.sources.paths import Finder
from onthefly.corpus.sources.source import ByteSource
from onthefly.errors import DataError


class OpenSource:
    """The `OpenFile` of formats. It lives here so that they need not import NumPy or a decompressor."""

    def __init__(
        self, finder: Finder, source: ByteSource, longest: int, most_records: int | None, writer: EntryWriter
    ) -> None:
        self.label, self.most_records, self.longest = source.label, most_records, longest
        self.most_unpacked, self.head = finder.most_unpacked(source), b""
        self._finder, self._source, self._writer, self.direction = finder, source, writer, ""
        self._warnings: dict[str, str] = {}

    def write_to(self, shard: ShardWriter, format: FileFormat, document: int = 0) -> None:
        """Index the file. If it seems to have another format, an error or else a warning says so."""
        try:
            shard.add_records(format.records(self), self.label, format.unit, self.most_records, document)
        except DataError as error:
            if (other := self._other_format(format)) and (other.sure or not format.running):
                raise DataError(f"{error} The file {other.advice}") from error.__cause__
            raise
        if document == 0 and (other := self._other_format(format)) and other.sure:
            self.warn(other.name, other.advice)
        for kind, message in self._warnings.items():
            shard.warn(self.label, kind, message)
        shard.direction = self.direction

    def warn(self, kind: str, message: str) -> None:
        self._warnings[kind] = message

    def chunks(self) -> Chunks:
        for chunk in as_utf8(self._finder.open(self._source)[1], self.label):
            self.head += chunk[: HEAD_BYTES - len(self.head)]
            yield chunk

    def lines(self, most: int | None = None) -> Iterator[FileLine]:
        return chain.from_iterable(block.lines() for block in self.line_blocks(most))

    def line_blocks(self, most: int | None = None) -> Iterator[LineBlock]:
        first = 1
        for block in scan(self.chunks(), self.label, self.longest, most):
            yield LineBlock(first, block.text, block.flags == BAD, block.flags == LONG)
            first += len(block.flags)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """The user's own file if that will do, or else a nameless copy in the cache's folder."""
        stored, chunks = self._finder.open(self._source)
        head, chunks = peek(chunks)
        self.head = head[:HEAD_BYTES]
        if (extent := self._source.extent) and extent.start == 0 and not is_packed(stored):
            del chunks  # which ends its progress bar
            with open(extent.file.path, "rb") as file:
                yield file
        else:
            with self._writer.scratch(chunks, self._source.size) as copy:
                yield copy

    def _other_format(self, format: FileFormat) -> OtherFormat | None:
        return other_format(self.head, format.key, format.between_cells)
