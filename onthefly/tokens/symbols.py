"""The symbol table, which gives every word and piece a number."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import numpy as np

from onthefly.tokens.kernel import Array, grown, helper, kernel
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.reserved import SPECIALS, is_marker

T = TypeVar("T")
SPACE = 32
MAX_SYMBOLS = 600_000
MAX_BYTES = 16 << 20


class Symbols:
    """Numbers for strings, private to one process: no result may depend on which number a string has.

    The first `reserved_count` symbols are the reserved tokens. Symbols made before `keep` last for good; later ones
    last until `trim` finds the table too large, which happens between chunks only.
    """

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.reserved = {token: symbol for symbol, token in enumerate(dict.fromkeys((*SPECIALS, *reserved)))}
        self.reserved_count = self._count = self._kept = len(self.reserved)
        spellings = Ragged.from_strings(self.reserved)
        self._text, self._offsets = spellings.values, spellings.offsets
        self._findable = np.array([is_marker(token) for token in self.reserved])
        self.generation = 0
        self._rehash(1 << 12)

    def __len__(self) -> int:
        return self._count

    @property
    def spellings(self) -> Ragged:
        """The UTF-8 bytes of every symbol so far."""
        return Ragged(self._text[: self._offsets[self._count]], self._offsets[: self._count + 1])

    def strings(self, symbols: Array) -> list[str]:
        return self.spellings.select(symbols).strings()

    def tokens(self, side: Ragged) -> list[list[str]]:
        """Each row as a list of strings, for code off the fast path."""
        distinct, inverse = np.unique(side.values, return_inverse=True)
        return side.with_values(np.array(self.strings(distinct), object)[inverse]).lists()

    def intern(self, strings: Iterable[str]) -> Array:
        """The symbol of each string, taken as text: `</s>` is not the end of a sentence."""
        spellings = Ragged.from_strings(strings)
        return self.intern_spans(spellings.values, spellings.offsets[:-1], spellings.offsets[1:])

    def intern_spans(self, text: Array, starts: Array, ends: Array) -> Array:
        """The symbol of each `text[start:end]`."""
        symbols = np.empty(len(starts), np.int32)
        done = 0
        while True:
            done, self._count = _intern(
                text, starts, ends, done, symbols, self._slots, self._text, self._offsets, self._count
            )
            if done == len(starts):
                return symbols
            self._text = grown(self._text, self._offsets[self._count] + ends[done] - starts[done] + (1 << 16))
            if self._count >= len(self._slots) // 2:
                self._rehash(len(self._slots) * 2)

    def words(self, lines: Ragged) -> Ragged:
        """Split rows of UTF-8 bytes at spaces."""
        edges = np.empty(len(lines.values) + len(lines) + 2, np.int64)
        offsets = np.zeros(len(lines) + 1, np.int64)
        _find_words(lines.values, lines.offsets, edges, offsets)
        starts, ends = edges[: 2 * offsets[-1]].reshape(-1, 2).T.copy()
        return Ragged(self.intern_spans(lines.values, starts, ends), offsets)

    def keep(self) -> None:
        """Make every symbol so far permanent."""
        self._kept = self._count

    @property
    def is_full(self) -> bool:
        new_bytes = self._offsets[self._count] - self._offsets[self._kept]
        return bool(self._count - self._kept > MAX_SYMBOLS or new_bytes > MAX_BYTES)

    def trim(self) -> None:
        """If the table is full, forget the symbols since `keep`, and with them every `Cache`."""
        if self.is_full:
            self._count = self._kept
            self.generation += 1
            self._rehash(len(self._slots))

    def _rehash(self, size: int) -> None:
        size = max(size, 1 << (2 * self._count).bit_length())
        self._slots = np.zeros(size, np.uint64)
        self._offsets = grown(self._offsets, size // 2 + 1)
        _fill_slots(self._slots, self._text, self._offsets, self._count, self._findable)


class Cache(Generic[T]):
    """Something that is indexed by symbol, and so is made anew whenever the table forgets symbols."""

    def __init__(self, symbols: Symbols, make: Callable[[], T]) -> None:
        self._symbols, self._make = symbols, make
        self._generation, self._value = symbols.generation, make()

    def get(self) -> T:
        if self._generation != self._symbols.generation:
            self._generation, self._value = self._symbols.generation, self._make()
        return self._value


class SymbolMap:
    """A function from a symbol to an integer, worked out once per symbol and then applied with one gather.

    `compute` takes an array of distinct symbols and returns an integer for each.
    """

    _MISSING = np.iinfo(np.int32).min

    def __init__(self, symbols: Symbols, compute: Callable[[Array], Array | Sequence[int]]) -> None:
        self._symbols, self._compute = symbols, compute
        self._generation, self._table = symbols.generation, np.empty(0, np.int32)

    def __call__(self, values: Array) -> Array:
        if self._generation != self._symbols.generation:
            self._generation, self._table = self._symbols.generation, np.empty(0, np.int32)
        self._table = grown(self._table, len(self._symbols), self._MISSING)
        result = self._table.take(values)
        if len(result) and result.min() == self._MISSING:
            is_new = np.zeros(len(self._table), bool)
            is_new[values[result == self._MISSING]] = True
            new = np.flatnonzero(is_new).astype(np.int32)
            self._table[new] = self._compute(new)
            result = self._table.take(values)
        return result


@kernel
def _find_words(text: Array, line_offsets: Array, edges: Array, word_offsets: Array) -> None:
    """Write the start and the end of each word to `edges`, in turn, and the words before each line to the offsets."""
    found = np.uint64(0)
    for line in range(len(line_offsets) - 1):
        in_word = False
        for at in range(np.uint64(line_offsets[line]), np.uint64(line_offsets[line + 1])):
            letter = text[at] != SPACE
            edges[found] = at  # overwritten unless this is an edge: cheaper than a branch
            found += np.uint64(letter != in_word)
            in_word = letter
        edges[found] = line_offsets[line + 1]
        found += np.uint64(in_word)
        word_offsets[line + 1] = found >> np.uint64(1)


@helper
def _hash(word: Array) -> np.uint64:
    value = np.uint64(len(word))
    for byte in word:
        value = (value ^ np.uint64(byte)) * np.uint64(0x9E3779B97F4A7C15)
    return value >> np.uint64(32)


@helper
def _equal(word: Array, other: Array) -> bool:
    if len(word) != len(other):
        return False
    difference = 0
    for i in range(len(word)):
        difference |= word[i] ^ other[i]
    return difference == 0


@helper
def _find_slot(word: Array, code: np.uint64, slots: Array, text: Array, offsets: Array) -> np.uint64:
    """The slot that holds `word`, or the empty one where it belongs. A slot is the hash above the symbol plus one."""
    mask = np.uint64(len(slots) - 1)
    slot = code & mask
    while slots[slot]:
        if slots[slot] >> np.uint64(32) == code:
            after = slots[slot] & np.uint64(0xFFFFFFFF)
            if _equal(word, text[offsets[after - np.uint64(1)] : offsets[after]]):
                break
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _intern(
    source: Array, starts: Array, ends: Array, first: int, out: Array,
    slots: Array, text: Array, offsets: Array, count: int,
) -> tuple[int, int]:  # fmt: skip
    """Write the symbols of the spans from `first` on. Returns how far it had room to get, and the table's size."""
    for i in range(first, len(starts)):
        word = source[starts[i] : ends[i]]
        code = _hash(word)
        slot = _find_slot(word, code, slots, text, offsets)
        if not slots[slot]:
            end = offsets[count]
            if count >= len(slots) // 2 or end + len(word) > len(text):
                return i, count
            for j in range(len(word)):
                text[end + j] = word[j]
            count += 1
            offsets[count] = end + len(word)
            slots[slot] = code << np.uint64(32) | np.uint64(count)
        out[i] = np.int64(slots[slot] & np.uint64(0xFFFFFFFF)) - 1
    return len(starts), count


@kernel
def _fill_slots(slots: Array, text: Array, offsets: Array, count: int, findable: Array) -> None:
    """Enter the first `count` symbols in empty `slots`, except the reserved ones that text cannot spell."""
    for symbol in range(count):
        if symbol >= len(findable) or findable[symbol]:
            word = text[offsets[symbol] : offsets[symbol + 1]]
            code = _hash(word)
            slots[_find_slot(word, code, slots, text, offsets)] = code << np.uint64(32) | np.uint64(symbol + 1)
