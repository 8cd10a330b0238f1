"""From rows of text to rows of ids, a slice of words at a time: split, look up, and merge what is new."""

import numpy as np

from onthefly.kernels.instructions import copy_sixteen, prefetch
from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.subwords.bytelevel.cache import (
    COUNT,
    IDS,
    INLINE,
    SHORT,
    WORD,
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
from onthefly.subwords.bytelevel.dropout import (
    chances_of,
    draw_drops,
    expect_variant,
    keep_variant,
    no_variants,
    read_variant,
)
from onthefly.subwords.bytelevel.file import ByteLevelFile
from onthefly.subwords.bytelevel.merging import merge_word, scratch_for
from onthefly.subwords.bytelevel.patterns import SMOLLM2
from onthefly.subwords.bytelevel.ranks import NO_ID, rank_table
from onthefly.subwords.bytelevel.splitting import WINDOW, find_edges, padded
from onthefly.subwords.bytelevel.unicode import kinds_of_characters
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random

SLICE = 1 << 14  # words
_LONGEST_CACHED = 256  # bytes; longer words seldom come again
_AHEAD = 16  # words whose slots are on their way from memory


class WordEncoder:
    """The pattern and the merges of a tokenizer, with the cache of its words."""

    def __init__(self, file: ByteLevelFile) -> None:
        self._file, self._kinds = file, kinds_of_characters(file.pattern == SMOLLM2)
        self._model = file.byte_ids, rank_table(file.left, file.right), file.wholes
        self._cache = WordCache(len(file.spellings), len(file.spellings.values))
        self._edges, self._words = np.empty(SLICE + 2 * WINDOW, np.int64), np.zeros(SLICE + 3 * WINDOW, WORD)
        self._variants = no_variants()
        self._empty_cache()

    def encode(self, text: Ragged, dropout: float, random: Random | None) -> Ragged:
        cache, values, size = self._cache, padded(text.values), len(text.values)
        offsets = np.ascontiguousarray(text.offsets, np.int64)
        ids, id_offsets = np.empty(size + 16, np.int32), np.zeros(len(offsets), np.int64)  # mostly never touched
        chances, at, row, count = chances_of(dropout), 0, 0, 0
        while at < size:
            if cache.full:
                self._empty_cache()
            words = find_edges(values, offsets[row:], at, self._kinds, self._file.pattern, self._edges)
            edges = self._edges[: words + 1]
            scratch = scratch_for(_make_keys(values, edges, cache.slots, self._words))
            if random is not None:
                draw_drops(offsets, edges, row, random.keys, chances, self._words, np.empty(len(edges), np.uint32))
            row, count = _encode_words(
                values, offsets, edges, self._words, cache.slots, cache.spill, cache.used, self._variants,
                *self._model, chances[1], *scratch, ids, id_offsets, row, count,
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
def _make_keys(text: Array, edges: Array, slots: Array, words: Array) -> int:
    """Write each word's key and its first slot. Returns the length of the longest word."""
    longest = SHORT
    for i in range(len(edges) - 1):
        start, length = edges[i], edges[i + 1] - edges[i]
        low, high = short_key(text, start, length)
        if length > SHORT:
            low, high = long_key(text, start, length)
            longest = max(longest, length)
        word = words[i]
        word.low, word.high, word.slot, word.drops = low, high, home(slots, low, high), 0
    return longest


@helper
def _copy_known(
    words: Array, slots: Array, variants: Array, dropout: bool, i: int, end: int, out: Array, at: int
) -> tuple[int, int]:
    """Write the ids of words while they are short and in their first slots, as nearly all are, up to word `end`."""
    while i < end:
        word, ahead = words[np.uint64(i)], words[np.uint64(i + _AHEAD)]
        prefetch(slots, ahead.slot)
        if dropout:
            expect_variant(variants, ahead)
        count = slots[np.uint64(word.slot + COUNT)]
        if (
            word.drops
            or not has_key(slots, word.slot, word.low, word.high)
            or count > INLINE
            or np.int64(word.high) < 0
        ):
            break
        copy_sixteen(slots, word.slot + IDS, out, at)
        i, at = i + 1, at + count
    return i, at


@kernel
def _encode_words(
    text: Array, offsets: Array, edges: Array, words: Array, slots: Array, spill: Array, used: Array, variants: Array,
    byte_ids: Array, ranks: Array, wholes: Array, survival: float,
    pieces: Array, bids: Array, tree: Array, out: Array, out_offsets: Array, row: int, at: int,
) -> tuple[int, int]:  # fmt: skip
    """Write the ids of the words between `edges` from `out[at]` on. Returns the row and the place that it reached."""
    i = row_end = 0
    while i < len(edges) - 1:
        if i == row_end:
            while offsets[row + 1] <= edges[i]:
                row += 1
                out_offsets[row] = at
            while row_end < len(edges) - 1 and edges[np.uint64(row_end)] < offsets[row + 1]:
                row_end += 1
        i, at = _copy_known(words, slots, variants, survival < 1, i, row_end, out, at)
        if i == row_end:
            continue
        word, start, end = words[np.uint64(i)], edges[np.uint64(i)], edges[np.uint64(i + 1)]
        if word.drops:
            count = read_variant(variants, word, out, at)
            if count < 0:
                count = merge_word(
                    text[start:end], byte_ids, ranks, wholes, survival, word.luck, pieces, bids, tree, out[at:]
                )
                keep_variant(variants, word, out, at, count)
        else:
            slot = find_slot(text, start, end - start, word.low, word.high, slots, spill)
            if is_taken(slots, slot):
                count = read_ids(slots, slot, spill, end - start, out, at)
            else:
                count = merge_word(
                    text[start:end], byte_ids, ranks, wholes, 1.0, word.luck, pieces, bids, tree, out[at:]
                )
                if end - start <= _LONGEST_CACHED:
                    enter(text, start, end - start, word.low, word.high, out[at : at + count], slots, slot, spill, used)
        i, at = i + 1, at + count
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
