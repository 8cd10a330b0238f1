"""Parquet files, and tables in Python's memory. pyarrow reads both."""

from typing import Any, Self

from pydantic import model_validator

from onthefly.corpus.formats.fields import ObjectFormat
from onthefly.corpus.formats.format import FileFormat, InlineFormat, OpenFile, Paths, Records
from onthefly.corpus.formats.parsers.held_table import held_table
from onthefly.errors import DataError, import_extra


class Parquet(ObjectFormat, FileFormat):
    key = "path_parquet"
    unit = "row"
    order = 8

    path_parquet: Paths | None = None
    """Parquet, with the `parquet` extra. Only the columns that the corpus's keys name are read."""

    def records(self, file: OpenFile) -> Records:
        import_extra("pyarrow.parquet", "parquet", f"Reading {file.label}")
        from onthefly.corpus.formats.parsers.arrow import records_of
        from onthefly.corpus.formats.parsers.parquet import parquet_tables

        return records_of(parquet_tables(file, self.named_fields()), self, file.longest)


class MemoryTable(ObjectFormat, InlineFormat):
    key = "table"
    unit = "row"
    order = 11
    label = "the table"

    table: Any = None
    """From Python: a `datasets.Dataset`, an Arrow table or a pandas frame. A saved config holds only its hash."""

    def records(self, longest: int) -> Records:
        if not hasattr(self.table, "parts"):
            raise DataError(
                f"`table` is the text {self.table!r}, as in a saved config, and the cache has no such table. "
                "Pass the table itself from Python, or use path_parquet."
            )
        from onthefly.corpus.formats.parsers.arrow import records_of

        return records_of(self.table.parts(), self, longest)

    def about(self, most_records: int | None) -> str:
        return str(self.table)

    @model_validator(mode="after")
    def _hold(self) -> Self:
        self.__dict__["table"] = held_table(self.table, self.named_fields())
        return self
