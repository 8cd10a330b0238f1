"""JSON lines."""

import json
import re
from contextlib import suppress
from itertools import islice
from typing import Any

from onthefly.corpus.formats.fields import ObjectFormat, strings_in
from onthefly.corpus.formats.format import (
    BadRecord,
    FileFormat,
    OpenFile,
    Paths,
    Record,
    Records,
    parse_lines,
)
from onthefly.errors import DataError

MOST_NESTING = 100
TOO_DEEP = f"the JSON is nested more than {MOST_NESTING} deep. Flatten it"


class JsonLines(ObjectFormat, FileFormat):
    key = "path_jsonl"
    order = 3

    path_jsonl: Paths | None = None
    """One JSON object a line."""

    def records(self, file: OpenFile) -> Records:
        from onthefly.corpus.formats.parsers.json_scan import scan_json

        first: list[bytes] = []  # the lines that are not blank, until there are several
        fields = self.plain_fields
        for lines in file.line_blocks(file.most_records):
            if len(first) < 2:
                first += islice((line.text for line in lines.lines() if line.text.strip() or line.too_long), 2)
            if fields:
                yield scan_json(lines, *fields, lambda line: next(parse_lines([line], self.parse)))
            else:
                yield from parse_lines(lines.lines(), self.parse)
        if len(first) == 1:
            self._check_only_line(first[0], file)

    def parse(self, number: int, line: bytes) -> Record:
        """The record of one line. Reading in bulk leaves every doubtful line to this."""
        return self.record_of(number, _load_json(line))

    def _check_only_line(self, line: bytes, file: OpenFile) -> None:
        """It may well be a whole corpus that was saved as one value."""
        by_number = any(field.partition(".")[0].isdecimal() for field in self.named_fields())
        if re.match(rb"\s*\[\s*\{", file.head) and not by_number:
            raise DataError(f"{file.label} has a single line, which holds a list of objects.")
        with suppress(BadRecord):  # which is reported as a bad line
            if self.src_field and (count := strings_in(_load_json(line), self.src_field)) > 1:
                file.warn(
                    "joined",
                    f"has a single line, so the {count:,} strings of {self.src_field} make one example. "
                    "If each is an example, save one object a line, or one array of records for path_json.",
                )


def _load_json(line: bytes) -> Any:
    try:
        value = json.loads(line.decode().removeprefix("\ufeff"))  # `cat` leaves each file's mark in place
    except RecursionError:
        raise BadRecord(TOO_DEEP) from None
    except ValueError as error:
        reason = f"{error.msg}: character {error.colno:,}" if isinstance(error, json.JSONDecodeError) else error
        raise BadRecord(f"not valid JSON ({reason}). Write one whole object on each line") from None
    if line.count(b"[") + line.count(b"{") > MOST_NESTING and nesting(value) > MOST_NESTING:
        raise BadRecord(TOO_DEEP)
    return value


def nesting(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]
    return depth
