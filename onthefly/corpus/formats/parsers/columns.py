"""The keys of TSV and CSV, and the columns that they choose in one file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from onthefly.corpus.formats.fields import FormatWithNumbers, as_number, brief
from onthefly.corpus.formats.format import BadRecord, FileFormat, OpenFile, Record
from onthefly.errors import DataError
from onthefly.options import Many

LINES_TO_COUNT_COLUMNS = 100
_LINES_OF_A_TITLE = 6
_USUAL_NAME = re.compile(
    r"(?i)|id|text|input|output|prompt|completion|response|question|answer|translation"
    r"|(src|tgt|trg|source|target)\w*|(?-i:[a-z]{2}|[A-Z]{2})([-_]\w{2,4})?"
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
Row = tuple[int, list[str]]  # a line's number and its cells


@dataclass(frozen=True)
class ChosenColumns:
    """Places from 0."""

    texts: list[int]
    numbers: list[int]
    width: int
    complaint: str  # about a row of another width, with {} for the two widths

    def record_of(self, number: int, cells: Sequence[bytes]) -> Record:
        if len(cells) != self.width:
            raise BadRecord(self.complaint.format(len(cells), self.width))
        numbers = [as_number(cells[place].decode(), f"column {place + 1}") for place in self.numbers]
        return Record(number, [cells[place] for place in self.texts], numbers)


class ColumnFormat(FormatWithNumbers, FileFormat):
    usual_delimiter: ClassVar[str]

    columns: Annotated[Many[PositiveInt | str], Field(min_length=1)] = Field(default=[1, 2])
    """The source and target columns of TSV or CSV, by number from 1 or by name. One column is monolingual."""
    header: bool = False
    """The first line of each TSV or CSV file names the columns. Choosing a column by name implies this."""
    delimiter: Annotated[str, Field(min_length=1)] | None = None
    """What separates columns: by default a comma in CSV, and a tab in TSV, where it may be several characters."""
    align_column: PositiveInt | str | None = None
    """The column of TSV or CSV that holds word alignments, in place of `path_align`."""

    @property
    def parallel(self) -> bool:
        return len(self.columns) == 2

    @property
    def sides(self) -> int:
        return len(self.columns) + (self.align_column is not None)

    @property
    def between_cells(self) -> str:
        return self.delimiter or self.usual_delimiter

    @property
    def has_header(self) -> bool:
        return self.header or any(isinstance(column, str) for column in self._chosen)

    @property
    def _chosen(self) -> list[int | str]:
        return [*self.columns, *([] if self.align_column is None else [self.align_column]), *self.fields.values()]

    def choose(self, start: list[Row], file: OpenFile) -> ChosenColumns:
        """Find the columns, given a file's first rows that are not blank, with any header."""
        names = [name.strip() for name in start[0][1]] if self.has_header else []
        places = [_place(column, names, start, file.label) for column in self._chosen]
        texts = places[: self.sides]
        _warn_of_header(start[bool(names) : _LINES_OF_A_TITLE], texts, bool(names), file)
        _warn_of_numbers(start[bool(names) :], texts[0], file)
        complaint = "{:,} tab-separated fields instead of {:,}. Check its tabs and `columns`"
        if self.between_cells != "\t":
            complaint = "{:,} fields instead of {:,}. Check its delimiters, `delimiter` and `columns`"
        return ChosenColumns(texts, places[self.sides :], len(names) or _usual_width(start, max(places) + 1), complaint)

    @field_validator("columns")
    @classmethod
    def _check_columns(cls, columns: list[int | str]) -> list[int | str]:
        if len(columns) > 2:
            raise ValueError(
                f"it takes a source and a target, but has {len(columns)} columns. "
                "Numbers go into `fields`, and alignments into align_column"
            )
        return columns

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter and {"\n", "\r"} & set(delimiter):
            raise ValueError("it cannot hold a line break")
        return "\t" if delimiter == r"\t" else delimiter  # as YAML reads it without double quotes

    @model_validator(mode="after")
    def _check_alignments(self) -> Self:
        if self.align_column is not None and not self.parallel:
            raise ValueError("align_column needs a source and a target column")
        return self


def _warn_of_header(rows: list[Row], places: list[int], has_header: bool, file: OpenFile) -> None:
    """Look at the rows up to the first full one, since a title leaves cells empty."""
    for number, cells in rows:
        shown = [cells[place].strip() if place < len(cells) else "" for place in places]
        if _are_names(shown):
            remedy = "Set `header: true`, or give the names as `columns`"
            remedy = "Remove what stands above it" if has_header or number > rows[0][0] else remedy
            file.warn("header", f"has {brief(shown)} in line {number}, which looks like a header. {remedy}.")
        if all(shown):
            return


def _warn_of_numbers(rows: list[Row], place: int, file: OpenFile) -> None:
    """Ids, scores and the index of pandas often come first. The top row may be a header that nobody declared."""
    sources = [cells[place].strip() for _, cells in rows if place < len(cells)]
    if sources and all(map(_NUMBER.fullmatch, sources[1:] or sources)):
        file.warn("numbers", f"begins with only numbers in column {place + 1}, the source. Check `columns`.")


def _are_names(cells: list[str]) -> bool:
    usual = all(map(_USUAL_NAME.fullmatch, cells)) or ("English" in cells and all(map(str.isalpha, cells)))
    return usual and any(cells) and len(set(cells)) == len(cells)


def _place(column: int | str, names: list[str], start: list[Row], label: str) -> int:
    if isinstance(column, int) and (not names or column <= len(names)):
        return column - 1
    alike = [place for place, name in enumerate(names) if isinstance(column, str) and name.lower() == column.lower()]
    places = [place for place in alike if names[place] == column] or alike
    if len(places) == 1:
        return places[0]
    problem, remedy = "several columns" if places else "no column", "Check `columns` and `fields`"
    for number, cells in reversed(start[1:_LINES_OF_A_TITLE]):
        if not places and isinstance(column, str) and column.lower() in (cell.strip().lower() for cell in cells):
            remedy = f"The header seems to be line {number}: remove the title above it"
    if f'"{column}"' in names:
        remedy = "Only path_csv removes quotes"
    raise DataError(f"{label}, line {start[0][0]}: {problem} {column!r} among {brief(names)}. {remedy}.")


def _usual_width(start: list[Row], least: int) -> int:
    """The number of fields that most lines have. The first line alone may well be the faulty one."""
    widths = Counter(len(cells) for _, cells in start)
    return next((width for width, _ in widths.most_common() if width >= least), least)
