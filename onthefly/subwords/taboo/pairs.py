"""Two segmentations of a word that share no piece longer than one letter."""

from functools import partial

import numpy as np

from onthefly.kernels.kernel import Array, helper, kernel
from onthefly.subwords.store import Found
from onthefly.subwords.unigram.lattice import END
from onthefly.subwords.unigram.model import Unigram
from onthefly.subwords.unigram.nbest import PATH, follow, list_paths
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random, uniform


def taboo_pairs(model: Unigram, side: Ragged, random: Random, n: int, alpha: float) -> Ragged:
    """Two rows of pieces for each word: one of its `n` best segmentations, and a partner without its morphs.

    Each of the `n` gets a partner drawn from what is left of the lattice, and a pair is chosen by the product of the
    two weights.
    """
    return model.losses.map(side, random, partial(_pairs, model, n, alpha))


def _pairs(model: Unigram, n: int, alpha: float, side: Ragged, random: Random, found: Found) -> Ragged:
    pieces, offsets = np.empty(2 * found.size, np.int32), np.zeros(2 * len(side.values) + 1, np.int64)
    largest = model.lattices.largest
    _draw_pairs(
        found.records, found.starts, random.per_token(side).keys, alpha, np.empty(n, PATH), np.empty(n, np.int64),
        np.zeros(len(model.symbols), bool), np.empty(largest), np.empty(2 * largest, np.int32), np.zeros(2, np.int64),
        pieces, offsets,
    )  # fmt: skip
    return Ragged(pieces[: offsets[-1]], offsets)


@helper
def _weigh(edges: Array, alpha: float, banned: Array, ahead: Array) -> None:
    """Fill `ahead`, for each edge, with the log weight of the ways on by it or by a later edge of its node."""
    ahead[len(edges) - 1] = 0
    for at in range(len(edges) - 2, -1, -1):
        own = ahead[at + edges[at].jump] - alpha * edges[at].value
        if edges[at].jump == 1:
            ahead[at] = own
        elif banned[edges[at].piece]:
            ahead[at] = ahead[at + 1]
        else:
            ahead[at] = max(own, ahead[at + 1]) + np.log1p(np.exp(-abs(own - ahead[at + 1])))


@helper
def _draw(edges: Array, ahead: Array, key: np.uint64, counter: int, out: Array) -> tuple[int, float]:
    """Write the pieces of a way that is drawn by the weights. Returns their number and the way's loss."""
    at, count, loss = 0, 0, 0.0
    while edges[at].piece != END:
        if edges[at].jump != 1:
            luck = ahead[at] + np.log(1 - uniform(key, counter + count))
            while edges[at].jump != 1 and luck <= ahead[at + 1]:
                at += 1
        out[count] = edges[at].piece
        at, count, loss = at + edges[at].jump, count + 1, loss + edges[at].value
    return count, loss


@kernel
def _draw_pairs(
    edges: Array, starts: Array, keys: Array, alpha: float, paths: Array, trail: Array,
    banned: Array, ahead: Array, pair: Array, bounds: Array, pieces: Array, offsets: Array,
) -> None:  # fmt: skip
    """Fill (`pieces`, `offsets`) with two rows for each word, whose lattice of losses is at its entry of `starts`."""
    for word in range(len(starts)):
        start, highest, written = starts[word : word + 1], -np.inf, offsets[2 * word]
        for number in range(list_paths(edges, start, paths)):
            follow(edges, start, paths, number, trail, pair, bounds)
            first = pair[: bounds[1]]
            end = first[-1] + edges[first[-1]].jump if len(first) else start[0]
            for i in range(len(first)):
                first[i] = edges[first[i]].piece
                banned[first[i]] = True
            _weigh(edges[start[0] : end + 1], alpha, banned, ahead)
            for piece in first:
                banned[piece] = False
            count, loss = _draw(edges[start[0] :], ahead, keys[word], (number + 1) << 32, pair[len(first) :])
            # The highest of the weights' logarithms plus Gumbel noise is a draw by weight.
            height = -alpha * (paths[number].loss + loss) - np.log(-np.log(uniform(keys[word], number)))
            if number == 0 or height > highest:
                highest = height
                offsets[2 * word + 1], offsets[2 * word + 2] = written + len(first), written + len(first) + count
                for i in range(len(first) + count):
                    pieces[written + i] = pair[i]
