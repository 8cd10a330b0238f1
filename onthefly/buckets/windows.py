"""The draw with `shuffle_shards`: each epoch permutes the shards, and the lines within each window of them."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from onthefly.buckets.draw import block_for, draw, permute
from onthefly.corpus.corpus import Corpus
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import offsets_of
from onthefly.tokens.random import key_of


class ShardWindow(NamedTuple):
    start: int  # its positions in the corpus's endless sequence
    stop: int
    shards: Array
    key: int


class Windows:
    """The windows of a corpus. Without a seed, shards and lines keep the order of the files."""

    def __init__(self, corpus: Corpus, seed: int | None, block: int = 0) -> None:
        assert corpus.window
        self._corpus, self._width, self._seed, self._block = corpus, corpus.window, seed, block
        self._sizes = np.diff(corpus.firsts)
        self._order = lru_cache(2)(self._order_of)
        self._last_start: int | None = None

    def rows(self, start: int, stop: int) -> Array:
        """The rows at positions `start` to `stop`."""
        parts = [np.empty(0, np.int64)]
        for window in self._between(start, stop):
            places = np.arange(max(start, window.start), min(stop, window.stop)) - window.start
            if self._seed is not None:
                size = window.stop - window.start
                places = permute(places, size, window.key, self._block or block_for(size))
            edges = offsets_of(self._sizes[window.shards])
            member = np.searchsorted(edges, places, side="right") - 1
            parts.append(places + (self._corpus.firsts[window.shards] - edges[:-1])[member])
        return np.concatenate(parts)

    def fetch_after(self, start: int, stop: int, epochs: int) -> None:
        """Have the window fetched that this process will need next, unless `epochs` ends the stream before it.

        A process that builds only every so many buckets may skip windows, so its last stride is taken as its next.
        """
        stride = 0 if self._last_start is None else start - self._last_start
        self._last_start = start
        position = max(self._at(stop - 1).stop, start + stride)
        if not epochs or position < epochs * self._corpus.size:
            self._corpus.fetch_ahead(self._at(position).shards.tolist())

    def _between(self, start: int, stop: int) -> Iterator[ShardWindow]:
        while start < stop:
            yield (window := self._at(start))
            start = window.stop

    def _at(self, position: int) -> ShardWindow:
        epoch, place = divmod(position, self._corpus.size)
        order, edges = self._order(epoch)
        number = int(np.searchsorted(edges, place, side="right")) - 1
        start, stop = (position - place + int(edge) for edge in edges[number : number + 2])
        key = key_of(self._seed or 0, self._corpus.name, epoch, "window", number)
        return ShardWindow(start, stop, order[number * self._width : (number + 1) * self._width], key)

    def _order_of(self, epoch: int) -> tuple[Array, Array]:
        """The epoch's shards, and the places at which its windows begin and end."""
        order = np.arange(len(self._sizes))
        if self._seed is not None:
            order = permute(order, len(order), key_of(self._seed, self._corpus.name, epoch, "shards"))
        return order, offsets_of(np.add.reduceat(self._sizes[order], np.arange(0, len(order), self._width)))


def draw_from(corpus: Corpus, seed: int, size: int, start: int, stop: int, block: int = 0) -> Array:
    """As `draw`, but by windows if the corpus has them. A sample then needs a few shards instead of all."""
    if corpus.window:
        return Windows(corpus, seed, block).rows(start, stop)
    return draw(seed, corpus.name, size, start, stop, block)
