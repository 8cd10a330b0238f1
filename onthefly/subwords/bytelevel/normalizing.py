"""Unicode's normal forms as the library makes them, and the way back to places in the original text.

The library's tables are older than Python's. Unicode never changes the forms of characters that it has, so it is
enough to keep Python from touching those that the library does not know.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import Literal, get_args

import numpy as np

from onthefly.kernels.instructions import trailing_zeros, within
from onthefly.kernels.kernel import Array, kernel
from onthefly.subwords.bytelevel.patterns import character_at
from onthefly.subwords.bytelevel.splitting import padded
from onthefly.subwords.bytelevel.unicode import ranges_of
from onthefly.tokens.ragged import Ragged

Form = Literal["NFC", "NFD", "NFKC", "NFKD"]
FORMS = get_args(Form)
_SHORT = 1000
_SUSPECT = 255  # in place of a combining class


@cache
def _stretch() -> re.Pattern[str]:
    """Matches what can be normalized apart from the rest. Nothing combines with an ASCII character after it."""
    ranges = "".join(f"{chr(start)}-{chr(end - 1)}" for start, end in ranges_of("normalizable") if start > 127)
    return re.compile(rf"[ -~]?(?![\0-\x7f])[{ranges}]+")  # the look ahead spares ASCII the long list


def _normal(stretch: str, form: Form) -> str:
    if len(stretch) > _SHORT:  # Python would sort a long run of marks in quadratic time
        apart: Form = "NFKD" if "K" in form else "NFD"
        parts = "".join(unicodedata.normalize(apart, character) for character in stretch)
        runs = groupby(parts, lambda character: unicodedata.combining(character) > 0)
        stretch = "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)
    return unicodedata.normalize(form, stretch)


def normalized(text: str, form: Form) -> str:
    if unicodedata.is_normalized(form, text):
        return text
    return _stretch().sub(lambda found: _normal(found[0], form), text)


@cache
def _combining_classes(form: Form) -> Array:
    """Each code point's class, or `_SUSPECT` if it changes or may compose with what is before it."""
    known = [chr(code) for start, end in ranges_of("normalizable") for code in range(start, end)]
    classes = np.zeros(0x110000, np.uint8)
    classes[list(map(ord, known))] = [
        unicodedata.combining(one) if unicodedata.is_normalized(form, one) else _SUSPECT for one in known
    ]
    stable = (one for one in known if unicodedata.is_normalized(form, one))
    classes[list(map(ord, {part for one in stable for part in unicodedata.normalize("NFD", one)[1:]}))] = _SUSPECT
    return classes


@kernel
def _find_suspects(text: Array, offsets: Array, classes: Array, suspects: Array) -> None:
    """Unicode's quick check: mark the rows that have a suspect character, or marks out of order."""
    for row in range(len(suspects)):
        at, end, last = offsets[row], offsets[row + 1], 0
        while at < end and not suspects[row]:
            if text[np.uint64(at)] < 128:
                at, last = at + np.int64(trailing_zeros(within(text, at, 128, 255))), 0
            else:
                found, at = character_at(text, at, end, classes)
                suspects[row], last = found == _SUSPECT or 0 < found < last, found


def normalized_rows(text: Ragged, form: Form) -> tuple[Ragged, list[int]]:
    """The normalized text, and the rows that changed."""
    changed, suspects = {}, np.zeros(len(text), np.bool_)
    _find_suspects(padded(text.values), text.offsets, _combining_classes(form), suspects)
    for row in np.flatnonzero(suspects).tolist():
        before = text[row].tobytes().decode()
        if (after := normalized(before, form)) != before:
            changed[row] = after
    rows = list(changed)
    return (text.with_rows(np.array(rows), Ragged.from_strings(changed.values())) if rows else text), rows


def original_places(original: str, form: Form, places: Array) -> Array:
    """Byte offsets in the normalized text as offsets in the original. Within a changed character, that is its end."""
    changes, shift = [(0, 0, 0)], 0  # start and end in the normalized text, and how much longer the original is by then
    for start, before, after in _changes(original, form):
        changes.append((start - shift, start - shift + after, shift + before - after))
        shift += before - after
    starts, ends, shifts = np.array(changes).T
    latest = np.searchsorted(starts[1:], places)
    found: Array = np.maximum(places, ends[latest]) + shifts[latest]
    return found


def _changes(text: str, form: Form) -> Iterator[tuple[int, int, int]]:
    """Where each cluster that changes starts, and its lengths before and after, all in bytes."""
    characters = at = 0
    for found in _stretch().finditer(text):
        if not unicodedata.is_normalized(form, found[0]):
            at, characters = at + len(text[characters : found.start()].encode()), found.end()
            for cluster in _clusters(found[0], form):
                before, after = cluster.encode(), _normal(cluster, form).encode()
                if before != after:
                    yield at, len(before), len(after)
                at += len(before)


def _clusters(stretch: str, form: Form) -> Iterator[str]:
    """The shortest parts that are normalized apart: a character with its marks, and whatever else composes with it."""
    start = 0
    for at, character in enumerate(stretch):
        if at and not unicodedata.combining(unicodedata.normalize(form, character)[0]):
            apart = _normal(stretch[start:at], form) + unicodedata.normalize(form, character)
            if unicodedata.is_normalized(form, apart):
                yield stretch[start:at]
                start = at
    yield stretch[start:]
