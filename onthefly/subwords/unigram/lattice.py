"""The lattice of a word: all the ways to write it with the pieces of a unigram model.

A lattice is a row of edges. The edges that start at one letter, a *node*, lie together with the longest first.
`jump` leads from an edge to the first edge of the node where it ends. A node's last edge is a single letter, known to
the model or not, and so is the one with a jump of 1. An edge with the piece `END` closes the word.
"""

from collections.abc import Callable

import numpy as np

from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.subwords.pairs import ABSENT, table_of, value_of
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.symbols import Symbols

EDGE = np.dtype([("piece", np.int32), ("jump", np.int32), ("value", np.float32)], align=True)
END = -1


class Lattices:
    """Builds the lattices of words, with each piece's score as the value of its edges.

    `spell` gives the letters of words, and `unknown` the score of an unknown letter in each row of letters.
    """

    def __init__(
        self,
        symbols: Symbols,
        pieces: Array,
        scores: Array,
        spell: Callable[[Array], Ragged],
        unknown: Callable[[Ragged], Array | float],
    ) -> None:
        self._spell, self._unknown = spell, unknown
        letters = symbols.letters(symbols.spellings.select(pieces))
        self._trie, ends, size = _trie_of(letters)
        self._nodes = np.full(size, np.array((END, 0, 0), EDGE))
        self._nodes["piece"][ends], self._nodes["value"][ends] = pieces, scores
        self._edges_per_node = len(np.unique(letters.lengths)) + 1
        self.largest = 1  # the most edges that a word has had

    def scores(self, words: Array) -> Ragged:
        letters = self._spell(words)
        unknown = np.full(len(words), self._unknown(letters), np.float32)
        edges = np.empty(self._edges_per_node * len(letters.values) + len(words), EDGE)
        firsts, offsets = np.empty(letters.lengths.max() + 1, np.int64), np.zeros(len(words) + 1, np.int64)
        _find_edges(letters.values, letters.offsets, self._trie, self._nodes, unknown, firsts, edges, offsets)
        self.largest = max(self.largest, int(np.diff(offsets).max()))
        return Ragged(edges[: offsets[-1]], offsets)

    def losses(self, words: Array) -> Ragged:
        """With each edge's value what it loses against the best way on from its node."""
        lattices = self.scores(words)
        return lattices.with_values(losses_of(lattices.values))

    def chances(self, words: Array, alpha: float) -> Ragged:
        """With each edge's value the chance that it or an earlier edge of its node is taken from there."""
        lattices = self.scores(words)
        _look_ahead(lattices.values, alpha, True, np.empty(len(lattices.values)))
        return lattices


def losses_of(edges: Array) -> Array:
    """The same array, with losses in place of its scores."""
    _look_ahead(edges, 1.0, False, np.empty(len(edges)))
    return edges


@helper
def best_edge(losses: Array, node: int) -> int:
    while losses[node].value > 0 and losses[node].jump != 1:
        node += 1
    return node


def _trie_of(pieces: Ragged) -> tuple[Array, Array, int]:
    """The table from (node, letter) to node, the node of each piece, and the number of nodes. The root is 0."""
    lengths, nodes = pieces.lengths, np.zeros(len(pieces), np.int64)
    branches, size = [np.empty(0, np.int64)], 1
    longer = np.arange(len(pieces))
    for depth in range(lengths.max(initial=0)):
        longer = longer[lengths[longer] > depth]
        keys = nodes[longer] << 32 | pieces.values[pieces.offsets[longer] + depth]
        distinct, numbers = np.unique(keys, return_inverse=True)
        nodes[longer] = size + numbers
        branches.append(distinct)
        size += len(distinct)
    keys = np.concatenate(branches)
    return table_of(keys >> 32, keys & 0xFFFFFFFF, np.arange(1, size)), nodes, size


@kernel
def _find_edges(
    all_letters: Array, letter_offsets: Array, trie: Array, nodes: Array, unknown: Array, firsts: Array,
    edges: Array, offsets: Array,
) -> None:  # fmt: skip
    """Fill (`edges`, `offsets`) with the lattice of each row of letters. `nodes` has the piece of each trie node."""
    size = 0
    for word in range(len(unknown)):
        letters = all_letters[letter_offsets[word] : letter_offsets[word + 1]]
        for start in range(len(letters)):
            firsts[start], node = size, 0
            for end in range(start + 1, len(letters) + 1):
                node = value_of(trie, node, letters[end - 1])
                known = node != ABSENT and nodes[node].piece != END
                if known or end == start + 1:
                    for at in range(size, firsts[start], -1):
                        edges[at] = edges[at - 1]
                    edge = edges[firsts[start]]
                    edge.piece = nodes[node].piece if known else letters[start]
                    edge.value = nodes[node].value if known else unknown[word]
                    edge.jump = end  # until the first edge of that node is known
                    size += 1
                if node == ABSENT:
                    break
        firsts[len(letters)] = size
        for at in range(offsets[word], size):
            edges[at].jump = firsts[edges[at].jump] - at
        edges[size].piece, edges[size].jump, edges[size].value = END, 1, 0
        size += 1
        offsets[word + 1] = size


@kernel
def _look_ahead(edges: Array, alpha: float, summed: bool, ahead: Array) -> None:
    """Turn scores into chances if `summed`, or else into losses.

    `ahead` gets for each node the logarithm of the summed weight, or the best score, of the ways on from it.
    """
    end = len(edges)
    while end:
        node = end - 1
        while node and edges[node - 1].jump != 1:
            node -= 1
        best = -np.inf
        for at in range(node, end):
            ahead[at] = 0.0 if edges[at].piece == END else alpha * edges[at].value + ahead[at + edges[at].jump]
            best = max(best, ahead[at])
        if summed and end - node > 1:
            total = 0.0
            for at in range(node, end):
                total += np.exp(ahead[at] - best)
                ahead[at] = total
            for at in range(node, end):
                edges[at].value = ahead[at] / total
            best += np.log(total)
        elif summed:
            edges[node].value = 1
        else:
            for at in range(node, end):
                edges[at].value = best - ahead[at]
        ahead[node], end = best, node
