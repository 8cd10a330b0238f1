"""JSON lines."""

import json
import re
from typing import Any

from onthefly.corpus.formats.fields import ObjectFormat
from onthefly.corpus.formats.format import (
    BadRecord,
    FileFormat,
    LineBlock,
    OpenFile,
    Paths,
    Record,
    RecordBlock,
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
        filled, fields = 0, self.plain_fields
        for lines in file.line_blocks(file.most_records):
            filled += filled < 2 and len(re.findall(rb"(?m)^[ \t]*+\S", lines.text)) + int(lines.too_long.sum())
            if fields:
                yield self._in_bulk(lines, fields)
            else:
                yield from parse_lines(lines.lines(), self.parse)
        if (
            filled == 1
            and re.match(rb"\s*\[\s*\{", file.head)
            and not any(f[:1].isdecimal() for f in self.named_fields())
        ):
            raise DataError(f"{file.label} has a single line, which holds a list of objects.")

    def parse(self, number: int, line: bytes) -> Record:
        """The record of one line. Reading in bulk leaves every doubtful line to this."""
        return self.record_of(number, _load_json(line))

    def _in_bulk(self, lines: LineBlock, fields: tuple[list[str], list[str]]) -> RecordBlock:
        import numpy as np

        from onthefly.corpus.formats.parsers.blocks import block_of, pick

        def judge(row: int) -> Record:
            return next(parse_lines([lines.line(row, texts[row])], self.parse))

        texts = lines.text.split(b"\n")[:-1]
        values = _load_strictly(texts)
        content = np.frombuffer(lines.text, np.uint8)
        ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
        brackets = np.diff(np.searchsorted(np.flatnonzero(content | 0x20 == ord("{")), ends), prepend=0)  # and "["
        for row in np.flatnonzero(brackets > MOST_NESTING):
            if nesting(values[row]) > MOST_NESTING:
                values[row] = None
        sides, numbers = ([pick(values, field) for field in group] for group in fields)
        return block_of(lines.first + np.arange(len(texts)), sides, numbers, judge)


def _load_strictly(lines: list[bytes]) -> list[Any]:
    """None for each line that orjson refuses. Python's parser takes some of them, such as those with a NaN."""
    import orjson

    values: list[Any] = []
    rest = iter(lines)
    while True:
        try:
            values.extend(map(orjson.loads, rest))
            return values
        except orjson.JSONDecodeError:
            values.append(None)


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
