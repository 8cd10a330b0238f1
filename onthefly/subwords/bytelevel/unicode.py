"""Classes of characters, as the `tokenizers` library knows them.

Its regular expressions, its digits and its normalizers each follow another version of Unicode, and so do Python and
`regex`. So `tests/library_unicode.py` stores the classes, as the code points where their ranges begin and end.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np

from onthefly.kernels.kernel import Array

TABLE = Path(__file__).with_name("unicode.json")
# A character's kind has one of the first four bits. UPPER and LOWER are o200k's two classes, which overlap.
LETTER, NUMBER, SPACE, OTHER, UPPER, LOWER, NEWLINE = (1 << bit for bit in range(7))
_KINDS = {
    "upper": LETTER | UPPER,
    "lower": LETTER | LOWER,
    "caseless": LETTER | UPPER | LOWER,
    "mark": OTHER | UPPER | LOWER,
    "number": NUMBER,
    "space": SPACE,
}


@cache
def _edges() -> dict[str, list[int]]:
    edges: dict[str, list[int]] = json.loads(TABLE.read_bytes())
    return edges


def ranges_of(name: str) -> list[tuple[int, int]]:
    """The first code point of each range of a class, and the one after its last."""
    return list(zip(_edges()[name][::2], _edges()[name][1::2], strict=True))


@cache
def kinds_of_characters(digits: bool) -> Array:
    """The kind of each code point. With `digits`, numbers are what the pre-tokenizer `Digits` takes for them."""
    kinds = np.full(0x110000, OTHER, np.uint8)
    for name, kind in (_KINDS | ({"digit": NUMBER} if digits else {})).items():
        for start, end in ranges_of(name):
            kinds[start:end] = kind
    kinds[list(b"\r\n")] |= NEWLINE
    return kinds
