"""Checking JSON lines and picking their fields without making Python objects.

This vouches only for plain lines. Whatever it is unsure of, valid or not, is left to Python's parser.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from onthefly.corpus.formats.format import FileLine, LineBlock, Record, RecordBlock
from onthefly.corpus.formats.parsers.blocks import block_of_arrays, floats
from onthefly.kernels.instructions import matches, trailing_zeros
from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.tokens.ragged import Ragged

_QUOTE, _BACKSLASH, _SPACE, _LF, _COMMA, _COLON, _OBJECT = b'"\\ \n,:{'
_DOT, _MINUS, _PLUS, _ZERO, _A, _E, _U = b".-+0aeu"
_TRUE, _FALSE, _NULL = (int.from_bytes(word, "big") for word in (b"true", b"false", b"null"))
_LOWER = 0x20  # the bit that makes a letter small, and [ into {
_PADDING = 80  # so that nothing looks beyond the text
_DEEPEST, _LONGEST_NUMBER = 64, 64
_UNSURE = -1


def scan_json(
    lines: LineBlock, texts: list[str], numbers: list[str], judge: Callable[[FileLine], Record]
) -> RecordBlock:
    """The records that have the dotted fields `texts` and `numbers`."""
    text = np.frombuffer(lines.text + b" " * _PADDING, np.uint8)
    controls = np.flatnonzero(text < _SPACE)
    starts = np.append(0, controls[text[controls] == _LF] + 1)
    count = len(starts) - 1
    paths, parents, names = _tree([*texts, *numbers])
    spans, doubtful = np.zeros((len(paths), count, 2), np.int64), np.zeros(count, bool)
    _scan(text, starts, parents, names.values, names.offsets, np.empty((_DEEPEST, 2), np.int64), spans, doubtful)
    doubtful[np.searchsorted(starts, controls[text[controls] != _LF], "right") - 1] = True
    sides, values = [], []
    for field in texts:
        found = spans[paths.index(f".{field}")]
        out, offsets = np.empty((found[:, 1] - found[:, 0]).sum(), np.uint8), np.zeros(count + 1, np.int64)
        _unescape(text, found, doubtful, out, offsets)
        sides.append(Ragged(out[: offsets[-1]], offsets))
    for field in numbers:
        begins, ends = spans[paths.index(f".{field}")].T
        values.append(floats(Ragged(text, starts).slices(begins, ends - begins).strings()))

    def judge_row(row: int) -> Record:
        return judge(lines.line(row, lines.text[starts[row] : starts[row + 1] - 1]))

    return block_of_arrays(lines.first + np.arange(count), sides, values, doubtful, judge_row)


def _tree(fields: list[str]) -> tuple[list[str], Array, Ragged]:
    """The nodes on the way to the fields, the root first: their paths, their parents and their own names."""
    paths = [""]
    for field in fields:
        path = ""
        for name in field.split("."):
            if (path := f"{path}.{name}") not in paths:
                paths.append(path)
    parents, _, names = zip(*(path.rpartition(".") for path in paths), strict=True)
    return paths, np.array([paths.index(parent) for parent in parents]), Ragged.from_strings(names)


@kernel
def _scan(
    text: Array, starts: Array, parents: Array, names: Array, edges: Array, stack: Array, spans: Array, doubtful: Array
) -> None:
    """Write to `spans[node, row]` where each node's value lies. That of an object or an array is left empty.

    `stack` has the bracket that will close each open value, and its node if it is an object on the way to a field.
    """
    for row in range(len(doubtful)):
        at, end, depth, node = starts[row], starts[row + 1] - 1, 0, 0
        while at != _UNSURE:  # a value is due
            at = _skip(text, at)
            byte, begin = text[at], at
            opens = byte | _LOWER == _OBJECT
            at = at + 1 if opens else _scalar_end(text, at, end)
            if at == _UNSURE or depth == _DEEPEST or (node > 0 and spans[node, row, 0]):  # the key came before
                at = _UNSURE
                break
            if node > 0:
                spans[node, row, 0], spans[node, row, 1] = begin, begin if opens else at
            if opens:
                stack[depth, 0], stack[depth, 1] = byte + 2, node if byte == _OBJECT else -1
                depth += 1
            at = _skip(text, at)
            while depth and text[at] == stack[depth - 1, 0]:
                at, depth, opens = _skip(text, at + 1), depth - 1, False
            if not depth:
                break
            if not opens:
                at = _skip(text, at + 1) if text[at] == _COMMA else _UNSURE
            node = -1
            if at != _UNSURE and stack[depth - 1, 0] == _OBJECT + 2:
                at, node = _key(text, at, end, stack[depth - 1, 1], parents, names, edges)
        doubtful[row] = at != end


@helper
def _key(text: Array, at: int, end: int, parent: int, parents: Array, names: Array, edges: Array) -> tuple[int, int]:
    """The place after a key and its colon, and its node or -1."""
    after = _string_end(text, at, end) if text[at] == _QUOTE else _UNSURE
    if after == _UNSURE or text[_skip(text, after)] != _COLON:
        return _UNSURE, -1
    key, found = text[at + 1 : after - 1], -1
    if parent >= 0:
        odd = False  # an escape may spell a wanted name, and a key with a dot comes before a nested one
        for i in range(len(key)):
            odd |= (key[i] == _BACKSLASH) | (key[i] == _DOT)
        if odd:
            return _UNSURE, -1
        for node in range(1, len(parents)):
            if parents[node] == parent and edges[node + 1] - edges[node] == len(key):
                same = True
                for i in range(len(key)):
                    same &= key[i] == names[edges[node] + i]
                found = node if same else found
    return _skip(text, after) + 1, found


@helper
def _skip(text: Array, at: int) -> int:
    while text[at] == _SPACE:
        at += 1
    return at


@helper
def _scalar_end(text: Array, at: int, end: int) -> int:
    if text[at] == _QUOTE:
        return _string_end(text, at, end)
    if text[at] < _A:
        return _number_end(text, at)
    word = 0
    for size in range(1, 6):
        word = word << 8 | text[at + size - 1]
        if word in (_TRUE, _FALSE, _NULL):
            return at + size
    return _UNSURE


@helper
def _string_end(text: Array, at: int, end: int) -> int:
    at += 1
    while at < end:
        if text[at] == _QUOTE:
            return at + 1
        if text[at] != _BACKSLASH:
            marks = matches(text, at, _QUOTE) | matches(text, at, _BACKSLASH)
            at += _first_of(marks)
        elif text[at + 1] == _U and _hexadecimal(text, at + 2) >= 0:
            at += 6
        elif _escaped(text[at + 1]):
            at += 2
        else:
            break
    return _UNSURE


@helper
def _first_of(marks: int) -> Any:
    """The place of the first of 64 marks that is set, or 64."""
    return np.int64(trailing_zeros(marks))


@helper
def _number_end(text: Array, begin: int) -> int:
    at = begin + (text[begin] == _MINUS)
    at = at + 1 if text[at] == _ZERO else _digits_end(text, at)
    if at != _UNSURE and text[at] == _DOT:
        at = _digits_end(text, at + 1)
    if at != _UNSURE and text[at] | _LOWER == _E:
        at = _digits_end(text, at + 1 + ((text[at + 1] == _MINUS) | (text[at + 1] == _PLUS)))
    return at if at - begin <= _LONGEST_NUMBER else _UNSURE


@helper
def _digits_end(text: Array, begin: int) -> int:
    at = begin
    while _ZERO <= text[at] <= _ZERO + 9:
        at += 1
    return at if at > begin else _UNSURE


@helper
def _escaped(letter: int) -> int:
    """What a backslash and this letter stand for, or 0."""
    for written, meant in (
        (110, 10),
        (34, 34),
        (92, 92),
        (47, 47),
        (116, 9),
        (114, 13),
        (98, 8),
        (102, 12),
    ):  # n"\/trbf
        if letter == written:
            return meant
    return 0


@helper
def _hexadecimal(text: Array, at: int) -> int:
    """The value of four digits, or a negative number."""
    value = 0
    for place in range(at, at + 4):
        byte: Any = np.int64(text[place])
        digit, letter = byte - _ZERO, (byte | _LOWER) - _A
        value = value << 4 | (digit if 0 <= digit <= 9 else letter + 10 if 0 <= letter <= 5 else -1)
    return value


@kernel
def _unescape(text: Array, spans: Array, doubtful: Array, out: Array, offsets: Array) -> None:
    """Write the strings at `spans` to (`out`, `offsets`). Anything else is doubtful, as is half a surrogate pair."""
    size = 0
    for row in range(len(spans)):
        at, end = spans[row, 0] + 1, spans[row, 1] - 1
        doubtful[row] |= at > end or text[at - 1] != _QUOTE
        while at < end and not doubtful[row]:
            if text[at] != _BACKSLASH:
                source, target = text[at : min(end, at + _first_of(matches(text, at, _BACKSLASH)))], out[size:]
                for i in range(len(source)):
                    target[i] = source[i]
                at, size = at + len(source), size + len(source)
            elif text[at + 1] != _U:
                out[size] = _escaped(text[at + 1])
                at, size = at + 2, size + 1
            else:
                code, at = _hexadecimal(text, at + 2), at + 6
                low = _hexadecimal(text, at + 2) if text[at] == _BACKSLASH and text[at + 1] == _U else 0
                if code >> 10 == 0xD800 >> 10 and low >> 10 == 0xDC00 >> 10:
                    code, at = 0x10000 + ((code & 0x3FF) << 10 | low & 0x3FF), at + 6
                doubtful[row] = 0xD800 <= code < 0xE000
                size = _write_character(code, out, size)
        offsets[row + 1] = size


@helper
def _write_character(code: int, out: Array, at: int) -> int:
    """As UTF-8. Returns the place after it."""
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    out[at] = (0xFF80 >> more & 0xFF if more else 0) | code >> 6 * more
    for i in range(1, more + 1):
        out[at + i] = 0x80 | code >> 6 * (more - i) & 0x3F
    return at + more + 1
