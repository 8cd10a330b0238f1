"""Finding added tokens in text: the leftmost first, and of those the longest.

A special token stays text. It is still searched for, as in the library, because it hides the tokens that overlap it.
"""

from collections.abc import Collection, Sequence

import numpy as np

from onthefly.kernels.instructions import matches, trailing_zeros
from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.subwords.bytelevel.file import AddedToken
from onthefly.subwords.bytelevel.patterns import character_at, run_end
from onthefly.subwords.bytelevel.splitting import WINDOW, padded
from onthefly.subwords.bytelevel.unicode import SPACE, kinds_of_characters
from onthefly.subwords.pairs import ABSENT, table_of, value_of
from onthefly.tokens.ragged import Ragged

_NODE = np.dtype([("id", np.int32), ("special", np.bool_), ("lstrip", np.bool_), ("rstrip", np.bool_)], align=True)


class AddedTokens:
    """A trie of the tokens' bytes."""

    def __init__(self, tokens: Sequence[AddedToken], specials: Collection[str]) -> None:
        children: dict[tuple[int, int], int] = {}
        ends = {}
        for token in tokens:
            node = 0
            for byte in token.content.encode():
                node = children.setdefault((node, byte), len(children) + 1)
            ends[node] = token.id, token.name in specials, token.lstrip, token.rstrip
        parents, labels = np.array(list(children)).T
        self._trie = table_of(parents, labels, np.arange(1, len(children) + 1))
        self._nodes = np.array([ends.get(node, (ABSENT, 0, 0, 0)) for node in range(len(children) + 1)], _NODE)
        self._first_bytes = labels[parents == 0].astype(np.uint8)

    def find(self, text: Ragged) -> Array:
        """The row, the start, the end and the id of each token. The places are in `text.values`."""
        values, kinds, found = padded(text.values), kinds_of_characters(False), np.empty((1024, 4), np.int64)
        while (count := _find(values, text.offsets, self._first_bytes, self._trie, self._nodes, kinds, found)) > len(
            found
        ):
            found = np.empty((count, 4), np.int64)
        return found[:count]


@helper
def _longest(text: Array, start: int, end: int, trie: Array, nodes: Array) -> tuple[int, int]:
    """The node and the end of the longest token at `start`, or node 0."""
    node, best, best_end = 0, 0, start
    for at in range(start, end):
        node = value_of(trie, node, text[at])
        if node == ABSENT:
            break
        if nodes[node].id != ABSENT:
            best, best_end = node, at + 1
    return best, best_end


@helper
def _spaces_start(text: Array, at: int, limit: int, kinds: Array) -> int:
    """The start of the white space before `at`, not before `limit`."""
    while at > limit:
        before = at - 1
        while before > limit and text[before] & 0xC0 == 0x80:
            before -= 1
        if not character_at(text, before, at, kinds)[0] & SPACE:
            break
        at = before
    return at


@kernel
def _find(
    text: Array, offsets: Array, first_bytes: Array, trie: Array, nodes: Array, kinds: Array, found: Array
) -> int:
    """Fill `found` as far as it goes, and return the number of tokens."""
    count = 0
    for row in range(len(offsets) - 1):
        searched = taken = offsets[row]
        row_end = offsets[row + 1]
        for window in range(offsets[row], row_end, WINDOW):
            candidates = np.uint64(0)
            for byte in first_bytes:
                candidates |= matches(text, window, byte)
            while candidates:
                start = window + int(np.int64(trailing_zeros(candidates)))
                candidates &= candidates - np.uint64(1)
                node, end = _longest(text, start, row_end, trie, nodes) if start >= searched else (0, 0)
                searched, token = end if node else searched, nodes[node]
                if node and not token.special:
                    start = _spaces_start(text, start, taken, kinds) if token.lstrip else start
                    taken = run_end(text, end, row_end, kinds, SPACE) if token.rstrip else end
                    if count < len(found):
                        found[count, 0], found[count, 1], found[count, 2], found[count, 3] = row, start, taken, token.id
                    count += 1
    return count
