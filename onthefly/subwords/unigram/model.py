"""Segmenting with a unigram model: the best way, or a sample of all ways or of the n best."""

from functools import partial

import numpy as np

from onthefly.chain.transform import Context
from onthefly.kernels.kernel import Array, kernel
from onthefly.subwords.store import Found, WordStore, fetch_ahead
from onthefly.subwords.unigram.lattice import EDGE, END, Lattices
from onthefly.subwords.unigram.nbest import PATH, sample_nbest
from onthefly.subwords.unigram.viterbi import Viterbi
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random, bits


class Unigram:
    """Each method returns a row of pieces for each word. A way's weight is `exp(alpha * score)`."""

    def __init__(self, context: Context, lattices: Lattices) -> None:
        self._context, self.symbols, self.lattices = context, context.symbols, lattices
        self._best = Viterbi(context, lattices)
        self.losses = WordStore(context, EDGE, lattices.losses)
        self._chances: dict[float, WordStore] = {}

    def __call__(self, side: Ragged, random: Random, nbest: int = 1, alpha: float = 0, by_word: bool = False) -> Ragged:
        """Sample among the `nbest` best ways, or all if that is -1, of each sentence or `by_word`."""
        if nbest == 1:
            return self._best(side, random)
        if nbest > 1:
            return self.losses.map(side, random, partial(self._among_best, nbest, alpha, by_word))
        if alpha not in self._chances:
            self._chances[alpha] = WordStore(self._context, EDGE, partial(self.lattices.chances, alpha=alpha))
        return self._chances[alpha].map(side, random, self._among_all)

    def _among_all(self, side: Ragged, random: Random, found: Found) -> Ragged:
        pieces, offsets = found.room()
        _sample(found.records, found.starts, side.offsets, random.keys, pieces, offsets)
        return Ragged(pieces[: offsets[-1]], offsets)

    def _among_best(self, n: int, alpha: float, by_word: bool, side: Ragged, random: Random, found: Found) -> Ragged:
        spans, random = (np.arange(len(side.values) + 1), random.per_token(side)) if by_word else (side.offsets, random)
        pieces, offsets = found.room()
        paths, trail = np.empty(n, PATH), np.empty(n, np.int64)
        sample_nbest(found.records, found.starts, spans, random.uniform(), alpha, paths, trail, pieces, offsets)
        return Ragged(pieces[: offsets[-1]], offsets)


@kernel
def _sample(edges: Array, starts: Array, rows: Array, keys: Array, pieces: Array, offsets: Array) -> None:
    """Walk through each word's lattice of chances. `rows` are the offsets of the sentences, one per key."""
    written = np.uint64(0)
    for row in range(len(keys)):
        first = written
        for word in range(np.uint64(rows[row]), np.uint64(rows[row + 1])):
            fetch_ahead(edges, starts, word)
            at = np.uint64(np.uint32(starts[word]))
            while edges[at].piece != END:
                luck = np.float32(np.int32(bits(keys[row], int(written - first)) >> np.uint64(40))) * np.float32(
                    2.0**-24
                )
                while luck >= edges[at].value:
                    at += np.uint64(1)
                pieces[written] = edges[at].piece
                written += np.uint64(1)
                at += np.uint64(np.uint32(edges[at].jump))
            offsets[word + np.uint64(1)] = written
