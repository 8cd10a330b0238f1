"""Making a block of records out of columns. Each row that is not plainly right goes to the format's own judge."""

import codecs
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from onthefly.corpus.formats.format import Record, RecordBlock
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged

Judge = Callable[[int], Record]  # given a row of the block


def block_of(
    places: Array, texts: Sequence[Iterable[Any]], numbers: Sequence[Sequence[Any]], judge: Judge, longest: int = 0
) -> RecordBlock:
    """From columns of Python values."""
    doubtful = np.zeros(len(places), bool)
    sides = [_encoded(column, doubtful) for column in texts]
    return block_of_arrays(places, sides, [floats(column) for column in numbers], doubtful, judge, longest)


def block_of_arrays(
    places: Array, sides: list[Ragged], numbers: list[Array], doubtful: Array, judge: Judge, longest: int = 0
) -> RecordBlock:
    for column in numbers:
        doubtful = doubtful | ~np.isfinite(column) | ((column == 0) & np.signbit(column))  # parsers differ on -0
    for side in sides if longest else ():
        doubtful = doubtful | (side.lengths > longest)
    return RecordBlock(places, sides, numbers, {row: judge(row) for row in np.flatnonzero(doubtful).tolist()})


def pick(values: list[Any], field: str) -> list[Any]:
    """A dotted field of each object, or None where more than dicts lead to it."""
    if set(map(type, values)) != {dict}:
        values = [value if type(value) is dict else {} for value in values]
    first, dot, further = field.partition(".")
    if not dot or any(map(dict.__contains__, values, repeat(field))):
        return list(map(dict.get, values, repeat(field)))
    return pick(list(map(dict.get, values, repeat(first))), further)


def floats(values: Sequence[Any]) -> Array:
    """With NaN for whatever is no number."""
    try:
        return np.fromiter(map(float, values), np.float64, len(values))
    except (TypeError, ValueError, OverflowError):
        return np.fromiter(map(_float, values), np.float64, len(values))


def joined(rows: Sequence[bytes]) -> Ragged:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return Ragged.from_lengths(np.frombuffer(bytearray().join(rows), np.uint8), lengths)


def decoded(chunks: Iterator[bytes]) -> Iterator[str]:
    """With a surrogate for each invalid byte, so that only its own record is bad."""
    return codecs.iterdecode(chunks, "utf-8", "surrogateescape")


def _float(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _encoded(values: Iterable[Any], doubtful: Array) -> Ragged:
    """Marks each value that is no valid string, and leaves its row empty."""
    rows: list[bytes] = []
    rest = iter(values)
    while True:
        try:
            rows.extend(map(str.encode, rest))
            return joined(rows)
        except (TypeError, UnicodeEncodeError):
            doubtful[len(rows)] = True
            rows.append(b"")
