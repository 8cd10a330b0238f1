"""The kernels of the symbol table: finding words, and looking them up in a hash table, eight bytes at a time.

Every text array here must have `SLACK` readable bytes after its last word.
"""

import numpy as np

from onthefly.kernels.instructions import load_eight, matches, trailing_zeros
from onthefly.kernels.kernel import Array, helper, kernel

SPACE = 32
SLACK = 64
ONE, HALF = np.uint64(1), np.uint64(32)
LOW_HALF = np.uint64(0xFFFFFFFF)
FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


@helper
def _part(text: Array, start: int, length: int, skip: int) -> np.uint64:
    """Eight bytes of a word, after `skip`, with zeros past its end."""
    return load_eight(text, start + skip) & FIRST_BYTES[np.uint64(min(max(length - skip, 0), 8))]


@helper
def _stirred(value: np.uint64, part: np.uint64) -> np.uint64:
    value = (value ^ part) * np.uint64(0x9E3779B97F4A7C15)
    return value ^ (value >> HALF)


@helper
def _hash(text: Array, start: int, length: int) -> np.uint64:
    """32 bits. Most words end within 16 bytes, so those are taken without a branch."""
    value = _stirred(_stirred(np.uint64(length), _part(text, start, length, 0)), _part(text, start, length, 8))
    for skip in range(16, length, 8):
        value = _stirred(value, _part(text, start, length, skip))
    return value & LOW_HALF


@helper
def _equal(text: Array, start: int, other: Array, other_start: int, length: int) -> bool:
    difference = _part(text, start, length, 0) ^ _part(other, other_start, length, 0)
    difference |= _part(text, start, length, 8) ^ _part(other, other_start, length, 8)
    for skip in range(16, length, 8):
        difference |= _part(text, start, length, skip) ^ _part(other, other_start, length, skip)
    return bool(difference == 0)


@helper
def _find_slot(
    source: Array, start: int, length: int, code: np.uint64, slots: Array, text: Array, offsets: Array
) -> np.uint64:
    """The slot that holds a word, or the empty one where it belongs. A slot is the hash above the symbol plus one."""
    mask = np.uint64(len(slots) - 1)
    slot = code & mask
    while slots[slot]:
        if slots[slot] >> HALF == code:
            after = slots[slot] & LOW_HALF
            known = offsets[after - ONE]
            if offsets[after] - known == length and _equal(source, start, text, known, length):
                break
        slot = (slot + ONE) & mask
    return slot


@kernel
def find_words(text: Array, line_offsets: Array, edges: Array, word_offsets: Array) -> None:
    """Write the start and the end of each word to `edges`, in turn, and the words before each line to the offsets."""
    found = np.uint64(0)
    for line in range(len(line_offsets) - 1):
        end, in_word = line_offsets[line + 1], np.uint64(0)
        for start in range(line_offsets[line], end + 1, 64):  # 64 bytes at a time, as bits
            letters = ~matches(text, start, SPACE)
            if end - start < 64:
                letters &= (ONE << np.uint64(end - start)) - ONE
            changes, in_word = letters ^ (letters << ONE | in_word), letters >> np.uint64(63)
            while changes:
                edges[found] = start + np.int64(trailing_zeros(changes))
                found, changes = found + ONE, changes & changes - ONE
        word_offsets[line + 1] = found >> ONE


@kernel
def guess(source: Array, spans: Array, out: Array, slots: Array, text: Array, offsets: Array) -> None:
    """Write the symbol of each (start, end) of `spans` that is in its first slot, as most are, and -1 for the others.

    These are separate loops, with no branch on what they load, so that the cache misses of many words overlap.
    """
    mask = np.uint64(len(slots) - 1)
    for i in range(len(spans)):
        out[i] = _hash(source, spans[i, 0], spans[i, 1] - spans[i, 0]) & mask
    for i in range(len(spans)):
        out[i] = slots[np.uint32(out[i])] & LOW_HALF
    for i in range(len(spans)):
        after = np.uint64(max(out[i], 1))
        start, known = spans[i, 0], offsets[after - ONE]
        length = offsets[after] - known
        same = (length == spans[i, 1] - start) & _equal(source, start, text, known, min(length, spans[i, 1] - start))
        out[i] = out[i] * same - 1


@kernel
def intern(
    source: Array, spans: Array, out: Array, slots: Array, text: Array, offsets: Array, count: int
) -> tuple[int, int]:
    """Complete a `guess`, entering new words. Returns how many spans it had room for, and the table's size."""
    for i in range(len(spans)):
        if out[i] >= 0:
            continue
        start, length = spans[i, 0], spans[i, 1] - spans[i, 0]
        code = _hash(source, start, length)
        slot = _find_slot(source, start, length, code, slots, text, offsets)
        if not slots[slot]:
            end = offsets[count]
            if count >= len(slots) // 2 or end + length + SLACK > len(text):
                return i, count
            for j in range(length):
                text[end + j] = source[start + j]
            count += 1
            offsets[count] = end + length
            slots[slot] = code << HALF | np.uint64(count)
        out[i] = np.int64(slots[slot] & LOW_HALF) - 1
    return len(spans), count


@kernel
def fill_slots(slots: Array, text: Array, offsets: Array, count: int, findable: Array) -> None:
    """Enter the first `count` symbols in empty `slots`, except the reserved ones that text cannot spell."""
    for symbol in range(count):
        if symbol >= len(findable) or findable[symbol]:
            start, length = offsets[symbol], offsets[symbol + 1] - offsets[symbol]
            code = _hash(text, start, length)
            slots[_find_slot(text, start, length, code, slots, text, offsets)] = code << HALF | np.uint64(symbol + 1)
