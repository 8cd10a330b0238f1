"""Splitting words in Python, where no kernel does it."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from onthefly.tokens.ragged import Ragged
from onthefly.tokens.symbols import Symbols


def atoms_pattern(atoms: Iterable[str]) -> re.Pattern[str]:
    """Matches the longest of these strings, or else one character."""
    return re.compile("|".join([*map(re.escape, sorted(atoms, key=len, reverse=True)), "."]), re.DOTALL)


def interned(symbols: Symbols, rows: Sequence[Sequence[str]]) -> Ragged:
    """Rows of strings as rows of symbols."""
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return Ragged.from_lengths(symbols.intern([token for row in rows for token in row]), lengths)
