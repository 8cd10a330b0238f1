"""Unicode's normal forms as the library makes them, and the way back to places in the original text.

The library's tables are older than Python's. Unicode never changes the forms of characters that it has, so it is
enough to keep Python from touching those that the library does not know.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Literal, get_args

import numpy as np

from onthefly.kernels.kernel import Array
from onthefly.subwords.bytelevel.unicode import ranges_of
from onthefly.tokens.ragged import Ragged

Form = Literal["NFC", "NFD", "NFKC", "NFKD"]
FORMS = get_args(Form)


@cache
def _stretch() -> re.Pattern[str]:
    """Matches what can be normalized apart from the rest. Nothing combines with an ASCII character after it."""
    ranges = "".join(f"{chr(start)}-{chr(end - 1)}" for start, end in ranges_of("normalizable") if start > 127)
    return re.compile(f"[ -~]?[{ranges}]+")


def normalized(text: str, form: Form) -> str:
    if unicodedata.is_normalized(form, text):
        return text
    return _stretch().sub(lambda found: unicodedata.normalize(form, found[0]), text)


def normalized_rows(text: Ragged, form: Form) -> tuple[Ragged, list[int]]:
    """The normalized text, and the rows that changed."""
    changed = {}
    for row, (start, end) in enumerate(pairwise(text.offsets.tolist())):
        before = str(text.values[start:end].tobytes(), "utf-8")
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
                before, after = cluster.encode(), unicodedata.normalize(form, cluster).encode()
                if before != after:
                    yield at, len(before), len(after)
                at += len(before)


def _clusters(stretch: str, form: Form) -> Iterator[str]:
    """The shortest parts that are normalized apart: a character with its marks, and whatever else composes with it."""
    start = 0
    for at, character in enumerate(stretch):
        if at and not unicodedata.combining(unicodedata.normalize(form, character)[0]):
            apart = unicodedata.normalize(form, stretch[start:at]) + unicodedata.normalize(form, character)
            if unicodedata.is_normalized(form, apart):
                yield stretch[start:at]
                start = at
    yield stretch[start:]
