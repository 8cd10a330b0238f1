"""From rows of text to rows of ids, a slice of words at a time: split, look up, and merge what is new."""

import numpy as np

from onthefly.kernels.instructions import copy_sixteen, prefetch
from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.subwords.bytelevel.cache import (
    COUNT,
    IDS,
    INLINE,
    SHORT,
    WordCache,
    enter,
    find_slot,
    has_key,
    home,
    is_taken,
    long_key,
    read_ids,
    short_key,
)
from onthefly.subwords.bytelevel.file import ByteLevelFile
from onthefly.subwords.bytelevel.merging import merge_word, scratch_for
from onthefly.subwords.bytelevel.patterns import SMOLLM2
from onthefly.subwords.bytelevel.ranks import NO_ID, rank_table
from onthefly.subwords.bytelevel.splitting import WINDOW, find_edges, padded
from onthefly.subwords.bytelevel.unicode import kinds_of_characters
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random, bits, uniform

SLICE = 1 << 14  # words
_LONGEST_CACHED = 256  # bytes; longer words seldom come again
_AHEAD = 16  # words whose slots are on their way from memory
_KEY = np.dtype([("low", np.uint64), ("high", np.uint64), ("slot", np.int64)])


class WordEncoder:
    """The pattern and the merges of a tokenizer, with the cache of its words."""

    def __init__(self, file: ByteLevelFile) -> None:
        self._file, self._kinds = file, kinds_of_characters(file.pattern == SMOLLM2)
        self._model = file.byte_ids, rank_table(file.left, file.right), file.wholes
        self._cache = WordCache(len(file.spellings), len(file.spellings.values))
        self._edges, self._keys = np.empty(SLICE + 2 * WINDOW, np.int64), np.zeros(SLICE + 3 * WINDOW, _KEY)
        self._empty_cache()

    def encode(self, text: Ragged, dropout: float, random: Random | None) -> Ragged:
        cache, values, size = self._cache, padded(text.values), len(text.values)
        offsets = np.ascontiguousarray(text.offsets, np.int64)
        ids, id_offsets = np.empty(size + 8, np.int32), np.zeros(len(offsets), np.int64)  # mostly never touched
        row_keys = np.empty(0, np.uint64) if random is None else random.keys
        chances = np.cumprod([1.0, *[1.0 - dropout] * _LONGEST_CACHED]) if dropout else np.empty(0)
        at = row = count = 0
        while at < size:
            if cache.full:
                self._empty_cache()
            edges = self._edges[: 1 + find_edges(values, offsets, at, self._kinds, self._file.pattern, self._edges)]
            scratch = scratch_for(_make_keys(values, edges, cache.slots, self._keys))
            row, count = _encode_words(
                values, offsets, edges, self._keys, cache.slots, cache.spill, cache.used, *self._model,
                chances, row_keys, *scratch, ids, id_offsets, row, count,
            )  # fmt: skip
            at = int(edges[-1])
        id_offsets[row + 1 :] = count
        ids.resize(count, refcheck=False)
        return Ragged(ids, id_offsets)

    def ends(self, text: Ragged, ids: Ragged) -> Array:
        """Where each id that `encode` gave ends in its row."""
        ends, file = np.empty(len(ids.values), np.int64), self._file
        _find_ends(text.values, text.offsets, ids.values, ids.offsets, file.spellings.offsets, file.byte_ids, ends)
        return ends

    def _empty_cache(self) -> None:
        """With `ignore_merges`, a word that is a token is never merged, because it is always in the cache."""
        cache, spellings = self._cache, self._file.spellings
        cache.clear()
        if self._file.ignore_merges:
            ids = np.arange(len(spellings) + 4, dtype=np.int32)
            _enter_tokens(padded(spellings.values), spellings.offsets, ids, cache.slots, cache.spill, cache.used)


@kernel
def _enter_tokens(text: Array, offsets: Array, ids: Array, slots: Array, spill: Array, used: Array) -> None:
    for i in range(len(offsets) - 1):
        start, length = offsets[i], offsets[i + 1] - offsets[i]
        if length:
            low, high = short_key(text, start, length) if length <= SHORT else long_key(text, start, length)
            slot = find_slot(text, start, length, low, high, slots, spill)
            enter(text, start, length, low, high, ids[i : i + 1], slots, slot, spill, used)


@kernel
def _make_keys(text: Array, edges: Array, slots: Array, keys: Array) -> int:
    """Write each word's key and its first slot. Returns the length of the longest word."""
    longest = SHORT
    for word in range(len(edges) - 1):
        start, length = edges[word], edges[word + 1] - edges[word]
        low, high = short_key(text, start, length)
        if length > SHORT:
            low, high = long_key(text, start, length)
            longest = max(longest, length)
        key = keys[word]
        key.low, key.high, key.slot = low, high, home(slots, low, high)
    return longest


@helper
def _copy_known(edges: Array, keys: Array, slots: Array, word: int, end: int, out: Array, at: int) -> tuple[int, int]:
    """Write the ids of words while they are short and in their first slots, as nearly all are, up to the row's end."""
    while word < end:
        prefetch(slots, keys[np.uint64(word + _AHEAD)].slot)
        key = keys[np.uint64(word)]
        count = slots[np.uint64(key.slot + COUNT)]
        if not has_key(slots, key.slot, key.low, key.high) or count > INLINE or np.int64(key.high) < 0:
            break
        copy_sixteen(slots, key.slot + IDS, out, at)
        word, at = word + 1, at + count
    return word, at


@kernel
def _encode_words(
    text: Array, offsets: Array, edges: Array, keys: Array, slots: Array, spill: Array, used: Array,
    byte_ids: Array, ranks: Array, wholes: Array, chances: Array, row_keys: Array,
    pieces: Array, bids: Array, tree: Array, out: Array, out_offsets: Array, row: int, at: int,
) -> tuple[int, int]:  # fmt: skip
    """Write the ids of the words between `edges` from `out[at]` on. Returns the row and the place that it reached.

    With dropout, `chances[n]` is the chance that n merges survive. If all of a word's do, its cached ids are right.
    """
    word = row_end = 0
    while word < len(edges) - 1:
        if word == row_end:
            while offsets[row + 1] <= edges[word]:
                row += 1
                out_offsets[row] = at
            while row_end < len(edges) - 1 and edges[np.uint64(row_end)] < offsets[row + 1]:
                row_end += 1
        if not len(chances):
            word, at = _copy_known(edges, keys, slots, word, row_end, out, at)
            if word == row_end:
                continue
        prefetch(slots, keys[np.uint64(word + _AHEAD)].slot)
        start, end, key = edges[np.uint64(word)], edges[np.uint64(word + 1)], keys[np.uint64(word)]
        length, luck = end - start, np.uint64(0)
        slot = find_slot(text, start, length, key.low, key.high, slots, spill)
        if is_taken(slots, slot):
            count = read_ids(slots, slot, spill, length, out, at)
        else:
            count = merge_word(text[start:end], byte_ids, ranks, wholes, 1.0, luck, pieces, bids, tree, out[at:])
            if length <= _LONGEST_CACHED:
                enter(text, start, length, key.low, key.high, out[at : at + count], slots, slot, spill, used)
        if len(chances):
            luck, merges = bits(row_keys[row], start - offsets[row]), length - count
            if merges >= len(chances) or uniform(luck, 0) >= chances[np.uint64(merges)]:
                count = merge_word(
                    text[start:end], byte_ids, ranks, wholes, chances[1], luck, pieces, bids, tree, out[at:]
                )
        word, at = word + 1, at + count
    return row, at


@kernel
def _find_ends(
    text: Array, offsets: Array, ids: Array, id_offsets: Array, token_offsets: Array, byte_ids: Array, ends: Array
) -> None:
    """Walk along each row by its tokens' lengths. A byte without an id is left out of the tokens, as in the library."""
    for row in range(len(offsets) - 1):
        at = offsets[row]
        for i in range(id_offsets[row], id_offsets[row + 1]):
            left = token_offsets[ids[i] + 1] - token_offsets[ids[i]]
            while left:
                left, at = left - (byte_ids[text[np.uint64(at)]] != NO_ID), at + 1
            ends[i] = at - offsets[row]
