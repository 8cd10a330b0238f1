"""One JSON array of objects."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from onthefly.corpus.formats.fields import ObjectFormat
from onthefly.corpus.formats.format import (
    NOT_UTF8,
    BadRecord,
    FileFormat,
    OpenFile,
    Paths,
    Record,
    Records,
    judged,
    most_held,
)
from onthefly.corpus.formats.json_lines import MOST_NESTING, TOO_DEEP, nesting
from onthefly.errors import DataError
from onthefly.importing import without_collection

_SPACE = " \t\r\n"
_NEXT = re.compile(r"[ \t\r\n]*([,\]])[ \t\r\n]*")


class JsonArray(ObjectFormat, FileFormat):
    key = "path_json"
    unit = "record"
    order = 7

    path_json: Paths | None = None
    """One JSON array of objects, on one line or indented."""

    def records(self, file: OpenFile) -> Records:
        import numpy as np

        from onthefly.corpus.formats.parsers.blocks import block_of, pick

        first, fields = 1, self.plain_fields
        for values in _ArrayReader(file).batches():
            judge = partial(self._judge, values, first, file.longest)
            if fields:
                sides, numbers = ([pick(values, field) for field in group] for group in fields)
                yield block_of(first + np.arange(len(values)), sides, numbers, judge, file.longest)
            else:
                yield from map(judge, range(len(values)))
            first += len(values)

    def _judge(self, values: list[Any], first: int, longest: int, row: int) -> Record:
        def record_of(place: int, value: Any) -> Record:
            if nesting(value) > MOST_NESTING:
                raise BadRecord(TOO_DEEP)
            return self.record_of(place, value)

        record = judged(record_of, first + row, values[row], longest)
        return record._replace(fault=NOT_UTF8) if re.match(r"'\\udc[89a-f]", record.fault) else record  # see `decoded`


class _ArrayReader:
    """Python's parser on a window of the text, which always begins with an item."""

    def __init__(self, file: OpenFile) -> None:
        from onthefly.corpus.formats.parsers.blocks import decoded

        self._label, self._most, self._texts = file.label, most_held(file.longest), decoded(file.chunks())
        self._text, self._count, self._closed, self._fault = "", 0, False, ""

    def batches(self) -> Iterator[list[Any]]:
        if not self._skip_space():
            return
        if not self._text.startswith("["):
            raise DataError(f"{self._label} does not begin with [, but path_json reads one array of objects.")
        self._text = self._text[1:]
        if self._skip_space() and self._text.startswith("]"):
            self._text, self._closed = self._text[1:], True
        while not self._closed:
            self._skip_space()
            if values := self._all_at_once() or self._one_by_one():
                self._count += len(values)
                yield values
            if len(self._text) > self._most and not values:
                raise self._error(
                    f"{self._fault} within {self._most:,} characters. Correct it, or raise max_line_bytes"
                )
            if not self._closed and not self._extend() and not values:
                raise self._error(f"{self._fault}. Correct it, or fetch the file again if it was cut short")
        if self._skip_space():
            raise DataError(f"{self._label} goes on after its array, with {self._text[:30]!r}. Give each array a file.")

    def _all_at_once(self) -> list[Any]:
        """Guess that the last item begins as the first does. What precedes it parses only if the guess is right."""
        before = self._text[: max(self._text.rfind(self._text[:40].partition(":")[0]), 0)].rstrip(_SPACE)
        if not before.endswith(","):
            return []
        try:
            with without_collection():  # which would only look at these values again and again
                values: list[Any] = json.loads(f"[{before[:-1]}]")
        except (ValueError, RecursionError):
            return []
        self._text = self._text[len(before) if values else 0 :]
        return values

    def _one_by_one(self) -> list[Any]:
        """The items that are whole. `_fault` says what stopped the parser."""
        values, at, decode = [], 0, json.JSONDecoder().raw_decode
        try:
            while not self._closed:
                value, end = decode(self._text, at)
                if not (following := _NEXT.match(self._text, end)):
                    raise json.JSONDecodeError("Expecting ',' or ']'", self._text, end)
                values.append(value)
                at, self._closed = following.end(), following[1] == "]"
        except json.JSONDecodeError as error:
            self._fault = f"not valid JSON ({error.msg}: {self._text[error.pos : error.pos + 30]!r})"
        except ValueError as error:
            self._fault = f"not valid JSON ({error})"
        except RecursionError:
            if not values:
                raise self._error(TOO_DEEP) from None
        self._text = self._text[at:]
        return values

    def _extend(self) -> bool:
        """At least double the window, so that a long item is parsed only a few times."""
        parts, wanted = [self._text], min(len(self._text), self._most - len(self._text))
        for text in self._texts:
            parts.append(text)
            if (wanted := wanted - len(text)) < 0:
                break
        self._text = "".join(parts)
        return len(parts) > 1

    def _skip_space(self) -> bool:
        """Whether anything else follows."""
        self._text = self._text.lstrip(_SPACE)
        while not self._text and self._extend():
            self._text = self._text.lstrip(_SPACE)
        return bool(self._text)

    def _error(self, fault: str) -> DataError:
        return DataError(f"{self._label}, record {self._count + 1:,}: {fault}.")
