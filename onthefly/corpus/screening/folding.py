"""Hashing text without regard to case, punctuation and spacing, in any script."""

import string
import unicodedata
from collections.abc import Callable
from functools import cache

import numpy as np

from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import key_of

BLANK = 0  # the hash of nothing but spacing
_CODE_POINTS, _MODULUS = 0x110000, 1 << 64
_NEW_AT_ONCE = 1 << 16
_TATWEEL = "\u0640"  # stretches an Arabic word
_LIKE_I = {0x131: "i", 0x307: None}  # Turkish has I for the dotless i, and puts a dot above for the capital of i


def folded_hashes(texts: Ragged) -> Array:
    """A uint64 for each row of UTF-8. One that is nothing but punctuation keeps that, or all those would be equal."""
    hashes = _hasher(_is_punctuation_or_spacing)(texts)
    if len(bare := np.flatnonzero((hashes == BLANK) & (texts.lengths > 0))):
        hashes[bare] = _hasher(_is_spacing)(texts.select(bare))
    return hashes


def _is_spacing(character: str) -> bool:
    """Control and format characters count, such as the tab, the zero-width space and marks of direction."""
    return unicodedata.category(character) in ("Zs", "Zl", "Zp", "Cc", "Cf") or character == _TATWEEL


def _is_punctuation_or_spacing(character: str) -> bool:
    """Unicode takes some of what people type as punctuation for symbols, as in ``so'' and it´s."""
    return _is_spacing(character) or unicodedata.category(character)[0] == "P" or character in f"{string.punctuation}´−"


class _Hasher:
    """Each character turns the hash `h` into `h * factor + term`, which is worked out when it is first met.

    Such steps compose, so a character costs one whether it folds to several or to none.
    """

    def __init__(self, ignores: Callable[[str], bool]) -> None:
        self._ignores, self._steps = ignores, np.zeros((_CODE_POINTS, 2), np.uint64)  # few pages are ever touched

    def __call__(self, texts: Ragged) -> Array:
        hashes, new = np.empty(len(texts), np.uint64), np.empty(_NEW_AT_ONCE, np.int32)
        while count := _hash_rows(texts.values, texts.offsets, self._steps, hashes, new):
            for point in set(new[:count].tolist()):
                self._steps[point] = np.array(self._step_of(chr(point)), np.uint64)
        return hashes

    def _step_of(self, character: str) -> tuple[int, int]:
        folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
        factor, term = 1, 0
        for part in "" if self._ignores(character) else folded.translate(_LIKE_I):
            if not self._ignores(part):
                # Terms alone commute, as do the marks on one letter.
                own = 1 if unicodedata.combining(part) else key_of("factor", ord(part)) | 1
                factor, term = factor * own % _MODULUS, (term * own + key_of("term", ord(part))) % _MODULUS
        return factor, term


_hasher = cache(_Hasher)


@kernel
def _hash_rows(values: Array, offsets: Array, steps: Array, hashes: Array, new: Array) -> int:
    """Hash each row. The result is right only if this returns 0: else that many characters in `new` need their step."""
    count = 0
    for row in range(len(hashes)):
        at, end, value = offsets[row], offsets[row + 1], np.uint64(BLANK)
        while at < end:
            point, size = np.int64(values[np.uint64(at)]), 1
            if point >= 0x80:
                size = 2 if point < 0xE0 else 3 if point < 0xF0 else 4
                point &= 0x7F >> size
                for place in range(at + 1, min(at + size, end)):
                    point = point << 6 | values[place] & 0x3F
                point = min(point, np.int64(_CODE_POINTS - 1))  # a file may be rewritten while it is read
            factor = steps[np.uint64(point), 0]
            if factor == 0 and count < len(new):  # a real one is odd
                new[count] = point
                count += 1
            value = value * factor + steps[np.uint64(point), 1]
            at += size
        hashes[row] = value
    return count
