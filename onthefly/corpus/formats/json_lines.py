"""JSON lines."""

import json
from collections.abc import Iterator
from typing import Any

from onthefly.corpus.formats.fields import ObjectFormat
from onthefly.corpus.formats.format import BadRecord, OpenFile, Paths, Record, parse_lines

MOST_NESTING = 100


class JsonLines(ObjectFormat):
    key = "path_jsonl"
    order = 3

    path_jsonl: Paths | None = None
    """One JSON object a line."""

    def records(self, file: OpenFile) -> Iterator[Record]:
        return parse_lines(file.lines(), lambda number, line: self.record_of(number, _load_json(line)))


def _load_json(line: bytes) -> Any:
    too_deep = f"the JSON is nested more than {MOST_NESTING} deep. Flatten it"
    try:
        value = json.loads(line.decode().removeprefix("\ufeff"))  # `cat` leaves each file's mark in place
    except RecursionError:
        raise BadRecord(too_deep) from None
    except ValueError as error:
        reason = f"{error.msg}: character {error.colno:,}" if isinstance(error, json.JSONDecodeError) else error
        raise BadRecord(f"not valid JSON ({reason}). Write one whole object on each line") from None
    if line.count(b"[") + line.count(b"{") > MOST_NESTING and _nesting(value) > MOST_NESTING:
        raise BadRecord(too_deep)
    return value


def _nesting(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]
    return depth
