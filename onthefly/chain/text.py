"""A side as text: rows of UTF-8, with marks in bytes that UTF-8 never holds, so that no corpus can spell one."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged, offsets_of
from onthefly.tokens.symbols import Symbols

CUT = b"\xfc"  # what is before and after it is tokenized apart
IGNORE = b"\xfd"  # ends a span that the model should learn
LEARN = b"\xfe"  # begins one, which lasts at most to the end of the row
TAG = b"\xff"  # with four more bytes, a reserved token
TAG_SIZE = 5
MARK = re.compile(rb"([\xfc-\xfe]|\xff....)", re.DOTALL)
SPACE, LF, CR = b" \n\r"


def is_text(side: Ragged) -> bool:
    return side.values.dtype == np.uint8


def tag(symbol: int) -> bytes:
    return TAG + bytes(0x80 | int(symbol) >> shift & 0x3F for shift in (18, 12, 6, 0))


def from_bytes(rows: Sequence[bytes]) -> Ragged:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return Ragged.from_lengths(np.frombuffer(bytearray().join(rows), np.uint8), lengths)


def to_bytes(side: Ragged) -> list[bytes]:
    text, edges = side.values.tobytes(), side.offsets.tolist()
    return list(map(text.__getitem__, map(slice, edges, edges[1:])))


def without_blanks(side: Ragged) -> Ragged:
    """Empty the rows that hold no word."""
    filled = np.flatnonzero(side.lengths)
    suspects = filled[side.values[side.offsets[filled]] <= SPACE].tolist()
    blank = [row for row in suspects if not side[row].tobytes().strip(b" \r\n")]
    return side.with_rows(np.array(blank), from_bytes([b""] * len(blank))) if blank else side


def tags_as_words(side: Ragged, words: Mapping[int, str]) -> Ragged:
    """Spell out the tags of these symbols, with a space towards any text or such word beside them."""
    if not words or side.values.max(initial=0) != TAG[0]:
        return side
    at = np.flatnonzero(side.values == TAG[0])
    numbers = np.full(max(words) + 2, -1)
    numbers[list(words)] = range(len(words))
    word = numbers.take(_symbols_at(side.values, at), mode="clip")
    edge = np.zeros(len(side.values) + 1, bool)  # where no text is beside a tag
    edge[side.offsets] = True
    follows_tag = np.diff(at, prepend=-TAG_SIZE - 1) == TAG_SIZE
    before = ~edge[at] & np.where(follows_tag, np.roll(word, 1) >= 0, side.values[at - 1] > SPACE)
    after = ~edge[at + TAG_SIZE] & (side.values.take(at + TAG_SIZE, mode="clip") < CUT[0])
    chosen = word >= 0
    at, word, before, after = at[chosen], word[chosen], before[chosen], after[chosen]
    spaced = Ragged.from_strings(f" {each} " for each in words.values())
    # What is kept and what replaces a tag, in turn, as stretches of both texts together.
    starts, lengths = np.zeros((2, 2 * len(at) + 1), np.int64)
    starts[2::2] = at + TAG_SIZE
    lengths[::2] = np.append(at, len(side.values)) - starts[::2]
    starts[1::2] = len(side.values) + spaced.offsets[word] + 1 - before
    lengths[1::2] = spaced.lengths[word] - 2 + before + after
    growth = offsets_of(lengths[1::2] - TAG_SIZE)[np.searchsorted(at, side.offsets)]
    return Ragged(Ragged.concatenate([side, spaced]).slices(starts, lengths).values, side.offsets + growth)


def _symbols_at(values: Array, tags: Array) -> Array:
    symbols = np.zeros(len(tags), np.int32)
    for place in range(1, TAG_SIZE):
        symbols = symbols << 6 | values[tags + place] & 0x3F
    return symbols


class TypedTags:
    """Finds the words of a text that are spelled like reserved tokens. Each takes the spaces beside it along."""

    def __init__(self, symbols: Symbols, tokens: Iterable[str]) -> None:
        self._tags = {token.encode(): tag(symbols.reserved[token]) for token in tokens}
        either = b"|".join(map(re.escape, self._tags))
        self._anywhere = re.compile(either)
        self._as_word = re.compile(
            rb" ?(?:(?<![^ \n\xfc-\xfe])|(?<=\xff....))(%b)(?![^ \r\n\xfc-\xff]) ?" % either, re.DOTALL
        )

    def __call__(self, side: Ragged) -> Ragged:
        if not self._tags or not self._anywhere.search(side.values.tobytes()):
            return side
        return from_bytes([self._marked(row) if self._anywhere.search(row) else row for row in to_bytes(side)])

    def _marked(self, row: bytes) -> bytes:
        return self._as_word.sub(lambda found: self._tags[found[1]], row)


class Stretches:
    """A side's text, cut at its tags and at `CUT`, or at `all_marks`."""

    def __init__(self, side: Ragged, all_marks: bool = False) -> None:
        values = side.values
        at = np.flatnonzero(values >= CUT[0]) if values.max(initial=0) >= CUT[0] else np.empty(0, np.int64)
        self._kinds, self._rows = values[at], np.searchsorted(side.offsets, at, "right") - 1
        self._is_tag = self._kinds == TAG[0]
        self._tags = _symbols_at(values, at[self._is_tag])
        sizes = np.where(self._is_tag, TAG_SIZE, 1)
        removed = offsets_of(sizes)
        self._places = at - removed[:-1]  # in the text without marks
        if len(at):
            starts = np.append(0, at + sizes)
            values = side.slices(starts, np.append(at, len(values)) - starts).values
        cuts = self._is_tag | (self._kinds == CUT[0]) | all_marks
        edges = side.offsets - removed[np.searchsorted(at, side.offsets)]
        edges = np.insert(edges, self._rows[cuts] + 1, self._places[cuts])
        # Stretches are numbered with the empty ones, of which `texts` has none.
        self._firsts = np.arange(len(side) + 1) + offsets_of(np.bincount(self._rows[cuts], minlength=len(side)))
        self._behind_tags = (self._rows + np.cumsum(cuts))[self._is_tag]
        self._filled = np.flatnonzero(np.diff(edges))
        self.texts = Ragged(values, np.append(edges[self._filled], len(values)))

    @property
    def rows(self) -> Array:
        """For each of `texts`, its row."""
        return np.searchsorted(self._firsts, self._filled, "right") - 1

    @property
    def numbers(self) -> Array:
        """For each of `texts`, a number that tells it from the others of its row."""
        return self._filled - self._firsts[self.rows]

    @property
    def follow_tags(self) -> Array:
        """For each of `texts`, whether a tag stands right before it."""
        return np.isin(self._filled, self._behind_tags)

    @property
    def has_inner_spans(self) -> bool:
        """Whether a span to learn begins or ends inside one of `texts`."""
        edges = self.texts.offsets
        return bool((edges[np.searchsorted(edges, self._places)] != self._places).any())

    def assembled(self, tokens: Ragged, masked: bool = False, ends: Array | None = None) -> Ragged:
        """The side, given a row of tokens for each of `texts`. If it is `masked`, `origin` is 1 in the spans to learn.

        A token counts by its last byte. `ends` has each token's end in its text, and is needed for inner spans.
        """
        lengths = np.zeros(self._firsts[-1], np.int64)
        lengths[self._filled] = tokens.lengths
        offsets = offsets_of(lengths)
        values, places = tokens.values, offsets[self._behind_tags]
        origin = self._mask(tokens, ends, places) if masked else None
        if len(places):
            values = np.insert(values, places, self._tags)
        return Ragged(values, offsets[self._firsts] + np.searchsorted(self._behind_tags, self._firsts), origin)

    def _mask(self, tokens: Ragged, ends: Array | None, tag_places: Array) -> Array:
        """1 for each token and tag in a span to learn."""
        switches = (self._kinds == LEARN[0]) | (self._kinds == IGNORE[0])
        # After so many marks, the row in which a span is open, or -1.
        opened = np.append(-1, np.where(self._kinds == LEARN[0], self._rows, -1)[switches])[offsets_of(switches)]
        mask, starts = np.empty(len(tokens.values), np.int32), self.texts.offsets[:-1]
        ends = np.zeros(len(mask), np.int64) if ends is None else ends
        _fill_mask(starts, self.rows, tokens.offsets, ends, self._places, opened, mask)
        return np.insert(mask, tag_places, (opened[:-1] == self._rows)[self._is_tag])


@kernel
def _fill_mask(
    starts: Array, rows: Array, offsets: Array, ends: Array, places: Array, opened: Array, mask: Array
) -> None:
    marks = 0  # those up to the token's last byte
    for text in range(len(starts)):
        for token in range(offsets[text], offsets[text + 1]):
            while marks < len(places) and places[marks] < starts[text] + max(ends[token], 1):
                marks += 1
            mask[token] = opened[marks] == rows[text]


def to_words(side: Ragged, symbols: Symbols, masked: bool = False) -> Ragged:
    """Split text at spaces, line breaks and marks."""
    if not is_text(side):
        return side
    values, feeds = side.values.copy(), np.flatnonzero(side.values == LF)
    values[feeds] = SPACE
    values[feeds[(values[feeds - 1] == CR) & ~np.isin(feeds, side.offsets)] - 1] = SPACE
    stretches = Stretches(replace(side, values=values), all_marks=True)
    return stretches.assembled(symbols.words(stretches.texts), masked)


def shown(side: Ragged, symbols: Symbols) -> list[list[str]]:
    """Each row's tokens. Text is put in quotes, with the escapes of JSON."""
    if not is_text(side):
        return symbols.tokens(side)
    stretches = Stretches(side)
    names = [*symbols.reserved, *(json.dumps(text, ensure_ascii=False) for text in stretches.texts.strings())]
    numbers = np.arange(symbols.reserved_count, len(names))
    rows = stretches.assembled(Ragged(numbers, np.arange(len(numbers) + 1))).lists()
    return [[names[number] for number in row] for row in rows]
