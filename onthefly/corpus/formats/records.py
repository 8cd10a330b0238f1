"""Examples out of the lines of TSV and JSON files, and out of strings."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from onthefly.corpus.formats.scan import BAD, LONG, NOT_UTF8, UNUSABLE, Block
from onthefly.corpus.options import CorpusFiles
from onthefly.errors import DataError

MOST_NESTING = 100
LINES_TO_COUNT_COLUMNS = 100


class Record(NamedTuple):
    """One example. Without texts it is blank or, if it has a flag, unusable."""

    texts: Sequence[bytes] = ()
    numbers: Sequence[float] = ()
    flag: int = 0
    fault: str = ""  # for a bad line: where it is, what is wrong and the remedy


class _BadLine(Exception):
    """Says what is wrong with a line, and the remedy."""


class _Line(NamedTuple):
    number: int
    text: bytes
    flag: int


def has_header(files: CorpusFiles) -> bool:
    chosen = [*files.columns, *files.fields.values()]
    return bool(files.path_tsv) and (files.header or any(isinstance(column, str) for column in chosen))


def tsv_records(blocks: Iterator[Block], label: str, files: CorpusFiles) -> Iterator[Record]:
    lines, chosen = _lines(blocks), [*files.columns, *files.fields.values()]
    start = list(islice(lines, 1 if has_header(files) else LINES_TO_COUNT_COLUMNS))
    if not start:
        return
    names = _column_names(start.pop(), label) if has_header(files) else []
    places = [_column_place(column, names, label) for column in chosen]
    width = len(names) or _usual_width(start, max(places) + 1)
    text_places, number_places = places[: len(files.columns)], places[len(files.columns) :]

    def parse(line: bytes) -> Record:
        cells = line.split(b"\t")
        if len(cells) != width:
            raise _BadLine(f"{len(cells):,} tab-separated fields instead of {width:,}. Check its tabs and `columns`")
        numbers = [_number(cells[place].decode(), f"column {place + 1}") for place in number_places]
        return Record([cells[place] for place in text_places], numbers)

    yield from _parsed(chain(start, lines), label, parse)


def json_records(blocks: Iterator[Block], label: str, files: CorpusFiles) -> Iterator[Record]:
    sides = [field for field in (files.src_field, files.tgt_field) if field is not None]
    numeric = [str(field) for field in files.fields.values()]

    def parse(line: bytes) -> Record:
        value = _load_json(line)
        texts = [_text(_field(value, field), field, files.separator) for field in sides]
        return Record(texts, [_number(_field(value, field), f"the field {field}") for field in numeric])

    return _parsed(_lines(blocks), label, parse)


def string_records(sides: Sequence[Sequence[str]], longest: int) -> Iterator[Record]:
    for number, strings in enumerate(zip(*sides, strict=True), 1):
        try:
            texts = [_one_line(string) for string in strings]
        except _BadLine as fault:
            yield Record(flag=BAD, fault=f"the list, line {number:,}: {fault}")
        else:
            yield Record(flag=LONG) if max(map(len, texts)) > longest else Record(texts)


def _lines(blocks: Iterator[Block]) -> Iterator[_Line]:
    pairs = (zip(block.text.split(b"\n"), (block.flags & UNUSABLE).tolist(), strict=False) for block in blocks)
    return (_Line(number, text, flag) for number, (text, flag) in enumerate(chain.from_iterable(pairs), 1))


def _parsed(lines: Iterable[_Line], label: str, parse: Callable[[bytes], Record]) -> Iterator[Record]:
    for number, text, flag in lines:
        try:
            if flag == BAD:
                raise _BadLine(NOT_UTF8)
            yield parse(text) if text.strip() else Record(flag=flag)
        except _BadLine as fault:
            yield Record(flag=BAD, fault=f"{label}, line {number:,}: {fault}")


def _column_names(header: _Line, label: str) -> list[str]:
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
    raise DataError(f"{label}, line 1: {problem} {column!r} among {_brief(names)}. Check `columns` and `fields`.")


def _usual_width(lines: list[_Line], least: int) -> int:
    """The number of fields that most lines have. The first line alone may well be the faulty one."""
    widths = Counter(line.text.count(b"\t") + 1 for line in lines if line.text.strip())
    return next((width for width, _ in widths.most_common() if width >= least), least)


def _load_json(line: bytes) -> Any:
    too_deep = f"the JSON is nested more than {MOST_NESTING} deep. Flatten it"
    try:
        value = json.loads(line.decode().removeprefix("\ufeff"))  # `cat` leaves each file's mark in place
    except RecursionError:
        raise _BadLine(too_deep) from None
    except ValueError as error:
        reason = f"{error.msg}: character {error.colno:,}" if isinstance(error, json.JSONDecodeError) else error
        raise _BadLine(f"not valid JSON ({reason}). Write one whole object on each line") from None
    if line.count(b"[") + line.count(b"{") > MOST_NESTING and _nesting(value) > MOST_NESTING:
        raise _BadLine(too_deep)
    return value


def _nesting(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]
    return depth


def _field(value: Any, field: str, rest: str | None = None) -> Any:
    """Follow a dotted name. In a list, a number picks one item and a name picks that field of every item."""
    rest = field if rest is None else rest
    if isinstance(value, dict) and rest in value:
        return value[rest]
    first, dot, further = rest.partition(".")
    if isinstance(value, dict) and first in value:
        return _field(value[first], field, further)
    if isinstance(value, list) and not (first.isdecimal() and len(first) < 10):
        return [_field(item, field, rest) for item in value]
    if isinstance(value, list) and int(first) < len(value):
        return _field(value[int(first)], field, further) if dot else value[int(first)]
    found = f"only {_brief(list(value))}" if isinstance(value, dict) else f"found {_brief(value)}"
    raise _BadLine(f"no field {field} ({found}). Check src_field, tgt_field and fields")


def _text(value: Any, field: str, separator: str) -> bytes:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = separator.join(value)
    if not isinstance(value, str):
        raise _BadLine(f"the field {field} is {_brief(value)}. It must be a string or a list of strings")
    return _one_line(value)


def _one_line(text: str) -> bytes:
    """Line breaks at the end are dropped and others become spaces, since no token may hold one."""
    try:
        return text.replace("\r\n", "\n").rstrip("\n").replace("\n", " ").encode()
    except UnicodeEncodeError as error:
        raise _BadLine(f"{text[error.start]!a} is half of a surrogate pair, not a character. Remove it") from None


def _number(value: Any, name: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise _BadLine(f"{name} is {_brief(value)}. It must be a number such as 0.5")


def _brief(value: Any, most: int = 120) -> str:
    shown = repr(value)
    return shown if len(shown) <= most else f"{shown[:most]}…"
