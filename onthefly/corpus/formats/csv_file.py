"""Columns with quoting, as spreadsheets write them."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, starmap
from operator import itemgetter
from typing import Any, Self

from pydantic import model_validator

from onthefly.corpus.formats.format import (
    NOT_UTF8,
    BadRecord,
    OpenFile,
    Paths,
    Record,
    RecordBlock,
    Records,
    judged,
    most_held,
)
from onthefly.corpus.formats.parsers.columns import LINES_TO_COUNT_COLUMNS, ChosenColumns, ColumnFormat
from onthefly.errors import DataError
from onthefly.importing import without_collection

Rows = list[list[str] | None]  # None stands for a row whose quotes are wrong
_STRAY_QUOTE = 'text follows a closing quote. Within quotes, write a quote twice: ""'


class Csv(ColumnFormat):
    key = "path_csv"
    order = 6
    usual_delimiter = ","

    path_csv: Paths | None = None
    """Comma-separated values, as Excel and pandas write them. A quoted field may hold line breaks."""

    def records(self, file: OpenFile) -> Records:
        batches = _CsvReader(file, self.between_cells).batches()
        numbers: list[int] = []
        rows: Rows = []
        wanted = min(LINES_TO_COUNT_COLUMNS, (file.most_records or LINES_TO_COUNT_COLUMNS) + self.has_header)
        while len(rows) < wanted and (batch := next(batches, None)):
            numbers, rows = numbers + batch[0], rows + batch[1]
        start = [(number, row) for number, row in zip(numbers, rows[:wanted], strict=False) if row and not _blank(row)]
        if re.match(rb'"?sep=.[",;]*\s', file.head):
            raise DataError(f"{file.label}, line 1: sep= is a hint for Excel. Remove the line, and set `delimiter`.")
        if any(re.fullmatch(' +".*"', cell) for _, row in start for cell in row):
            file.warn("spaces", "has a space before a quoted field, which makes its quotes text. Remove the space.")
        if self.has_header:
            after = numbers.index(start[0][0]) + 1 if start else len(rows)
            if None in rows[:after]:
                raise DataError(f"{file.label}, line {numbers[rows.index(None)]}: in the header, {_STRAY_QUOTE}.")
            if not start:
                return
            numbers, rows = numbers[after:], rows[after:]
        chosen = self.choose(start, file)
        yield _block(numbers, rows, chosen, file.longest)
        blocks = starmap(partial(_block, chosen=chosen, longest=file.longest), batches)
        while True:
            with without_collection():  # rows are gone again before the collector could look at them
                block = next(blocks, None)
            if block is None:
                return
            yield block

    @model_validator(mode="after")
    def _check_one_character(self) -> Self:
        if len(self.between_cells) > 1 or self.between_cells == '"':
            raise ValueError("delimiter must be one character in path_csv, and no quote. path_tsv takes several")
        return self


class _CsvReader:
    """Python's reader, held to a limit on the size of a row."""

    def __init__(self, file: OpenFile, delimiter: str) -> None:
        self._file, self._most = file, most_held(file.longest)
        self._reader = csv.reader(chain.from_iterable(self._texts()), delimiter=delimiter, strict=True)
        self._line, self._texts_read, self._ended = 1, 0, False  # the line where the current row begins
        csv.field_size_limit(max(csv.field_size_limit(), min(4 * self._most, 2**31 - 1)))

    def batches(self) -> Iterator[tuple[list[int], Rows]]:
        """The rows of about one chunk at a time, with their lines."""
        while not self._ended:
            numbers: list[int] = []
            rows: Rows = []
            try:
                self._read(numbers, rows)
            except DataError:
                yield numbers, rows  # which may be all that is wanted
                raise
            yield numbers, rows

    def _read(self, numbers: list[int], rows: Rows) -> None:
        reader, texts_read = self._reader, self._texts_read
        try:
            for row in reader:
                numbers.append(self._line)
                rows.append(row)
                self._line = reader.line_num + 1
                if self._texts_read != texts_read:
                    break
        except csv.Error:
            if self._ended:
                raise self._error("a quote is never closed. Close it, or fetch the whole file") from None
            if reader.line_num > self._line:  # skipping it might swallow good rows
                raise self._error(f"a quote runs on to line {reader.line_num:,}, where {_STRAY_QUOTE}") from None
            numbers.append(self._line)
            rows.append(None)
            self._line += 1

    def _texts(self) -> Iterator[Iterator[str]]:
        """Whole lines, which end in LF, CRLF or CR."""
        held, line, size = b"", 0, 0
        for chunk in self._file.chunks():
            line, size = self._line, size + len(chunk) if line == self._line else 0
            if size > self._most:
                raise self._error(f"the row has over {self._most:,} bytes. Close its quote, or raise max_line_bytes")
            held += chunk
            cut = max(held.rfind(b"\n"), held.rfind(b"\r", 0, -1)) + 1
            self._texts_read += 1
            yield _lines(held[:cut])
            held = held[cut:]
        yield _lines(held)
        self._ended = True

    def _error(self, fault: str) -> DataError:
        return DataError(f"{self._file.label}, line {self._line:,}: {fault}.")


def _lines(content: bytes) -> Iterator[str]:
    """With a surrogate for each invalid byte, so that only its own row is bad."""
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", "surrogateescape", newline="")


def _blank(row: list[str]) -> bool:
    return not "".join(row).strip(" \t\r\n")


def _block(numbers: list[int], rows: Rows, chosen: ChosenColumns, longest: int) -> RecordBlock:
    import numpy as np

    from onthefly.corpus.formats.parsers.blocks import block_of

    def record_of(number: int, row: list[str] | None) -> Record:
        if row is None:
            raise BadRecord(_STRAY_QUOTE)
        try:
            return Record(number) if _blank(row) else chosen.record_of(number, [cell.encode() for cell in row])
        except UnicodeEncodeError:
            raise BadRecord(NOT_UTF8) from None

    width, unfit = chosen.width, [None] * chosen.width
    fitting: list[Any] = rows
    if not all(rows) or set(map(len, fitting)) != {width}:
        fitting = [row if row and len(row) == width else unfit for row in rows]
    texts = [map(itemgetter(place), fitting) for place in chosen.texts]
    values = [list(map(itemgetter(place), fitting)) for place in chosen.numbers]
    places = np.array(numbers, np.int64)
    block = block_of(places, texts, values, lambda row: judged(record_of, numbers[row], rows[row], longest), longest)
    rows.clear()  # the reader still holds the list
    return block
