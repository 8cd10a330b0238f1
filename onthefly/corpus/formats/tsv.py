"""Tab-separated columns."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated

from pydantic import Field, PositiveInt

from onthefly.corpus.formats.fields import FormatWithNumbers, as_number, brief
from onthefly.corpus.formats.format import BadRecord, FileLine, OpenFile, Paths, Record, parse_lines
from onthefly.errors import DataError
from onthefly.options import Many

LINES_TO_COUNT_COLUMNS = 100


class Tsv(FormatWithNumbers):
    key = "path_tsv"
    order = 2

    path_tsv: Paths | None = None
    """Tab-separated text without quoting, one example a line."""
    columns: Annotated[Many[PositiveInt | str], Field(min_length=1, max_length=2)] = Field(default=[1, 2])
    """The source and target columns of `path_tsv`, by number from 1 or by name. One column is monolingual."""
    header: bool = False
    """The first line of each file of `path_tsv` names the columns. Choosing a column by name implies this."""

    @property
    def parallel(self) -> bool:
        return len(self.columns) == 2

    def records(self, file: OpenFile) -> Iterator[Record]:
        chosen = [*self.columns, *self.fields.values()]
        header = self.header or any(isinstance(column, str) for column in chosen)
        lines = file.lines(file.most_records and file.most_records + header)  # later ones have no say in the width
        start = list(islice(lines, 1 if header else LINES_TO_COUNT_COLUMNS))
        if not start:
            return
        names = _column_names(start.pop(), file.label) if header else []
        places = [_column_place(column, names, file.label) for column in chosen]
        width = len(names) or _usual_width(start, max(places) + 1)
        text_places, number_places = places[: len(self.columns)], places[len(self.columns) :]

        def parse(number: int, line: bytes) -> Record:
            cells = line.split(b"\t")
            if len(cells) != width:
                raise BadRecord(
                    f"{len(cells):,} tab-separated fields instead of {width:,}. Check its tabs and `columns`"
                )
            numbers = [as_number(cells[place].decode(), f"column {place + 1}") for place in number_places]
            return Record(number, [cells[place] for place in text_places], numbers)

        yield from parse_lines(chain(start, lines), parse)


def _column_names(header: FileLine, label: str) -> list[str]:
    if not header.text:
        raise DataError(f"{label}, line 1: the header is empty, too long or not valid UTF-8. Correct it.")
    return [name.strip() for name in header.text.decode().split("\t")]


def _column_place(column: int | str, names: list[str], label: str) -> int:
    if isinstance(column, int) and (not names or column <= len(names)):
        return column - 1
    alike = [place for place, name in enumerate(names) if isinstance(column, str) and name.lower() == column.lower()]
    places = [place for place in alike if names[place] == column] or alike
    if len(places) == 1:
        return places[0]
    problem = "several columns" if places else "no column"
    raise DataError(f"{label}, line 1: {problem} {column!r} among {brief(names)}. Check `columns` and `fields`.")


def _usual_width(lines: list[FileLine], least: int) -> int:
    """The number of fields that most lines have. The first line alone may well be the faulty one."""
    widths = Counter(line.text.count(b"\t") + 1 for line in lines if line.text.strip())
    return next((width for width, _ in widths.most_common() if width >= least), least)
