"""The best way through a sentence's lattices, exactly as SentencePiece finds it.

The library sums a sentence's scores in float32, so the words before can decide between two close ways through a word.
Most words have a best way with a lead that no rounding can take away, and just copy it. A sentence with any other
word is searched with the library's very sums.
"""

import numpy as np

from onthefly.chain.transform import Context
from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.subwords.store import Found, WordStore
from onthefly.subwords.unigram.lattice import EDGE, END, Lattices, best_edge, losses_of
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random

RESCALE_BEYOND = 100_000  # where the library sets its running score back to zero
ROUNDING = 2.0**-22  # twice what one addition can change the difference of two float32 sums by, relative to them


class Viterbi:
    def __init__(self, context: Context, lattices: Lattices) -> None:
        self._lattices = lattices
        self._leaders = WordStore(context, EDGE, self._find_leaders)
        self._scores = WordStore(context, EDGE, lattices.scores)

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        """A row of pieces for each word."""
        return self._leaders.map(side, random, self._copy)

    def _find_leaders(self, words: Array) -> Ragged:
        scores = self._lattices.scores(words)
        leaders, offsets = np.empty_like(scores.values), np.zeros(len(words) + 1, np.int64)
        _find_leaders(scores.values, losses_of(scores.values.copy()), scores.offsets, leaders, offsets)
        return Ragged(leaders[: offsets[-1]], offsets)

    def _copy(self, side: Ragged, random: Random, found: Found) -> Ragged:
        (values, offsets), close = found.room(), np.zeros(len(side), bool)
        _copy_leaders(found.records, found.starts, side.offsets, close, values, offsets)
        pieces, rows = Ragged(values[: offsets[-1]], offsets), np.flatnonzero(close)
        if not len(rows):
            return pieces
        searched = self._scores.map(side.select(rows), random.select(rows), self._search)
        return pieces.with_rows(np.flatnonzero(np.repeat(close, side.lengths)), searched)

    def _search(self, side: Ragged, random: Random, found: Found) -> Ragged:
        best = np.full(self._lattices.largest, np.nan, np.float32)
        via, source = np.empty((2, self._lattices.largest), np.int64)
        pieces, offsets = found.room()
        _search(found.records, found.starts, side.offsets, best, via, source, pieces, offsets)
        return Ragged(pieces[: offsets[-1]], offsets)


@kernel
def _find_leaders(scores: Array, losses: Array, words: Array, leaders: Array, offsets: Array) -> None:
    """For each word write a head and the edges of its best way. The head's `jump` is their number, and its value is
    how far from zero the sentence's score may be before rounding could close the lead over the second best.
    """
    for word in range(len(words) - 1):
        head, node, count = leaders[offsets[word]], words[word], 0
        lead, magnitude, letters = np.inf, 0.0, 0
        while scores[node].piece != END:
            best = best_edge(losses, node)
            for at in range(node, best + scores[best].jump):
                letters += scores[at].jump == 1
            for at in range(node, words[word + 1]):
                lead = lead if at == best else min(lead, losses[at].value)
                if scores[at].jump == 1:
                    break
            count += 1
            leaders[offsets[word] + count] = scores[best]
            node, magnitude = best + scores[best].jump, magnitude + abs(scores[best].value)
        head.jump, head.value = count, min(lead / (letters + 1) / ROUNDING, RESCALE_BEYOND / 2) - magnitude - letters
        offsets[word + 1] = offsets[word] + 1 + count


@kernel
def _copy_leaders(leaders: Array, starts: Array, rows: Array, close: Array, pieces: Array, offsets: Array) -> None:
    """Fill (`pieces`, `offsets`) with each word's best way, and mark the sentences in which that is not certain."""
    written = 0
    for row in range(len(close)):
        score = np.float32(0)
        for word in range(rows[row], rows[row + 1]):
            head = starts[word]
            close[row] |= not abs(score) < leaders[head].value
            for edge in leaders[head + 1 : head + 1 + leaders[head].jump]:
                pieces[written], score = edge.piece, score + edge.value
                written += 1
            offsets[word + 1] = written


@helper
def _forward(edges: Array, best: Array, via: Array, source: Array) -> int:
    """Fill in the best score of each node, and the edge and node that it is reached by. Returns the last node.

    `best` must be NaN except at the first node, and is left so except at the last.
    """
    at = reach = 0
    while edges[at].piece != END:
        node, score = at, best[at]
        best[node] = np.nan
        reach = max(reach, node + edges[node].jump)
        if abs(score) > RESCALE_BEYOND:
            for later in range(node, reach + 1):
                best[later] -= score
            score = np.float32(0)
        jump = 0
        while jump != 1:
            jump = edges[at].jump
            target, total = np.uint64(at + jump), score + edges[at].value
            if not total <= best[target]:
                best[target], via[target], source[target] = total, at, node
            at += 1
    return at


@kernel
def _search(
    all_edges: Array, starts: Array, rows: Array, best: Array, via: Array, source: Array, pieces: Array, offsets: Array
) -> None:
    """Fill (`pieces`, `offsets`) with the best way through each word, given the score of the words before it."""
    for row in range(len(rows) - 1):
        score = np.float32(0)
        for word in range(rows[row], rows[row + 1]):
            edges, best[0] = all_edges[starts[word] :], score
            last = _forward(edges, best, via, source)
            score, best[last] = best[last], np.nan
            node, written = last, offsets[word]
            while node:
                node, written = source[node], written + 1
            node, offsets[word + 1] = last, written
            while node:
                written -= 1
                node, pieces[written] = source[node], edges[via[node]].piece
