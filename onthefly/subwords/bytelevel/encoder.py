"""Byte-level BPE from text to ids, in the library's order of steps.

Those are: added tokens, the normalizer, the added tokens that are found in normalized text, a space before the text,
and words. Each step changes the text for the next, and translates the ends that come back into its own text's.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from onthefly.kernels.kernel import Array
from onthefly.subwords.bytelevel.added import AddedTokens
from onthefly.subwords.bytelevel.file import ByteLevelFile
from onthefly.subwords.bytelevel.normalizing import Form, normalized_rows, original_places
from onthefly.subwords.bytelevel.patterns import BLANK
from onthefly.subwords.bytelevel.words import WordEncoder
from onthefly.tokens.ragged import Ragged, offsets_of
from onthefly.tokens.random import Random


@dataclass(frozen=True)
class _Wishes:
    dropout: float
    random: Random | None
    ends: bool


_Result = tuple[Ragged, Array]  # the ids, and their ends if those are wished for
_Encode = Callable[[Ragged, _Wishes], _Result]


def open_byte_level(file: ByteLevelFile, specials: Collection[str]) -> "ByteLevelBpe | str":
    """The encoder that takes these added tokens for text, or the reason why the others need the library."""
    plain = [token for token in file.added if token.name not in specials]
    if single := [token.name for token in plain if token.single_word]:
        return f"its added token {single[0]!r} sets single_word"
    if any(token.rstrip for token in plain) and any(token.content[0].isspace() for token in plain):
        return "one of its added tokens may strip the white space that another begins with"
    return ByteLevelBpe(file, specials)


class ByteLevelBpe:
    """Gives the ids of the library's `encode(text, add_special_tokens=False)` with `encode_special_tokens`.

    The file's `truncation`, `padding` and `dropout` are not applied. One thread at a time may use an encoder.
    """

    def __init__(self, file: ByteLevelFile, specials: Collection[str]) -> None:
        self._file, self._specials = file, specials

    @cached_property
    def _encode(self) -> _Encode:
        """Made on first use, since a process that only checks a config needs neither the tables nor Numba."""
        file = self._file
        encode: _Encode = partial(_words, WordEncoder(file))
        if file.prefix_space:
            encode = partial(_with_prefix_space, encode)
        for normalized in (True, False):
            added = [token for token in file.added if token.normalized == normalized]
            if any(token.name not in self._specials for token in added):
                encode = partial(_around_added, AddedTokens(added, self._specials), encode)
            if normalized and file.form:
                encode = partial(_in_normal_form, file.form, encode)
        return encode

    def encode(self, text: Ragged, dropout: float = 0, random: Random | None = None) -> Ragged:
        """The ids of rows of valid UTF-8. Dropout depends on a row's text and on its key in `random` alone."""
        return self._encode(text, _wishes(text, dropout, random, ends=False))[0]

    def encode_with_ends(self, text: Ragged, dropout: float = 0, random: Random | None = None) -> tuple[Ragged, Array]:
        """The ids, and for each the byte offset in its row at which it ends.

        That may be inside a character, unless the normalizer changed the character: then it is the character's end.
        """
        return self._encode(text, _wishes(text, dropout, random, ends=True))


def _wishes(text: Ragged, dropout: float, random: Random | None, ends: bool) -> _Wishes:
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout must be from 0 to 1, not {dropout}")
    if dropout and (random is None or len(random.keys) != len(text)):
        raise ValueError("dropout needs a random key for each row")
    return _Wishes(dropout, random if dropout else None, ends)


def _words(words: WordEncoder, text: Ragged, wishes: _Wishes) -> _Result:
    ids = words.encode(text, wishes.dropout, wishes.random)
    return ids, words.ends(text, ids) if wishes.ends else np.empty(0, np.int64)


def _with_prefix_space(encode: _Encode, text: Ragged, wishes: _Wishes) -> _Result:
    rows = np.flatnonzero(text.lengths)
    rows = rows[text.values[text.offsets[rows]] != BLANK]
    spaced = text.insert(rows, np.zeros_like(rows), BLANK)
    ids, ends = encode(spaced, wishes)
    return ids, ends - (spaced.lengths - text.lengths).repeat(ids.lengths) if wishes.ends else ends


def _in_normal_form(form: Form, encode: _Encode, text: Ragged, wishes: _Wishes) -> _Result:
    normal, changed = normalized_rows(text, form)
    ids, ends = encode(normal, wishes)
    for row in changed if wishes.ends else ():
        of_row = ends[ids.offsets[row] : ids.offsets[row + 1]]
        of_row[:] = original_places(text[row].tobytes().decode(), form, of_row)
    return ids, ends


def _around_added(added: AddedTokens, encode: _Encode, text: Ragged, wishes: _Wishes) -> _Result:
    """Encode the parts before, between and after the added tokens as rows of their own, and join them again."""
    rows, starts, stops, tokens = added.find(text).T
    if not len(rows):
        return encode(text, wishes)
    parts_in_row = np.bincount(rows, minlength=len(text)) + 1
    part_rows = np.arange(len(text)).repeat(parts_in_row)
    part_starts, part_stops = np.insert(text.offsets[:-1], rows + 1, stops), np.insert(text.offsets[1:], rows, starts)
    places = part_starts - text.offsets[part_rows]
    random = None if wishes.random is None else wishes.random.select(part_rows)
    if random is not None:  # a first part keeps its key, as a row does in a chunk without added tokens
        random = Random(np.where(places == 0, random.keys, random.child(places).keys))
    ids, ends = encode(text.slices(part_starts, part_stops - part_starts), replace(wishes, random=random))
    before = rows + np.arange(len(rows))  # the part before each token
    if wishes.ends:
        ends = np.insert(ends + places.repeat(ids.lengths), ids.offsets[before + 1], stops - text.offsets[rows])
    joined = ids.insert(before, ids.lengths[before], tokens)
    return Ragged(joined.values, joined.offsets[offsets_of(parts_in_row)]), ends
