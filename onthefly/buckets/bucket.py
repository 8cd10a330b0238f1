"""A bucket: what a producer is asked for, and the batches that it sends back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onthefly.chain.tally import Tally
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged, offsets_of


@dataclass(frozen=True)
class Order:
    """With the plan, this is all that a bucket depends on."""

    seed: int
    stage: int
    spans: dict[str, tuple[int, int]]  # the positions to draw from each corpus
    check_unknown: bool = False  # whether to stop if the vocabulary does not fit; the batches are the same either way


@dataclass(frozen=True)
class Contents:
    """What the batches of a bucket hold, part by part. A part is a whole example, unless packing has cut that."""

    corpus: Ragged  # for each batch, the corpus number of each part
    tokens: Array  # for each part, its tokens on both sides
    cells: Array  # for each batch, its tokens and its padding
    tally: Tally  # the work on the bucket as a whole
    completes: Array | None = None  # for each part, whether it is its example's last in the bucket; None if all are

    def __len__(self) -> int:
        return len(self.corpus)

    def examples(self, first: int, stop: int) -> int:
        """How many the batches from `first` up to `stop` hold."""
        start, end = self.corpus.offsets[first], self.corpus.offsets[stop]
        return int(end - start if self.completes is None else self.completes[start:end].sum())

    def sums(self, first: int, stop: int) -> tuple[Array, int]:
        """Rows of (corpus number, examples, tokens) for those batches, and their cells."""
        held = slice(self.corpus.offsets[first], self.corpus.offsets[stop])
        examples = None if self.completes is None else self.completes[held]
        return _by_corpus(self.corpus.values[held], examples, self.tokens[held]), int(self.cells[first:stop].sum())

    def totals(self, edges: Array) -> "Totals":
        """The sums between these ascending batch numbers, which run from 0 to the number of batches."""
        width = int(self.corpus.values.max(initial=0)) + 1
        stretch = np.repeat(np.arange(len(edges) - 1), np.diff(self.corpus.offsets[edges]))
        keys, places = np.unique(stretch * width + self.corpus.values, return_inverse=True)
        sums = (np.bincount(places, amounts).astype(np.int64) for amounts in (self.completes, self.tokens))
        rows = np.stack([keys % width, *sums], axis=1)
        starts = np.searchsorted(keys, np.arange(len(edges)) * width)
        return Totals(np.stack([edges, starts, offsets_of(self.cells)[edges]]), rows, self.tally)


@dataclass(frozen=True)
class Totals:
    """Contents as they travel between ranks. They answer the same questions, but only from one edge to another."""

    edges: Array  # three rows: the number of a batch, and the `rows` and the cells that lie before it
    rows: Array  # (corpus number, examples, tokens), for each stretch between two edges and each corpus in it
    tally: Tally

    def __len__(self) -> int:
        return int(self.edges[0, -1])

    def examples(self, first: int, stop: int) -> int:
        return int(self._between(first, stop)[0][:, 1].sum())

    def sums(self, first: int, stop: int) -> tuple[Array, int]:
        rows, cells = self._between(first, stop)
        return _by_corpus(*rows.T), cells

    def _between(self, first: int, stop: int) -> tuple[Array, int]:
        batches, rows, cells = self.edges[:, self.edges[0].searchsorted((first, stop))].tolist()
        assert batches == [first, stop], "these batches were summed with others"
        return self.rows[rows[0] : rows[1]], cells[1] - cells[0]


@dataclass(frozen=True)
class Bucket:
    arrays: dict[str, Ragged]  # one row for each batch, flat
    contents: Contents | Totals

    def __len__(self) -> int:
        return len(self.contents)

    def select(self, batches: Sequence[int]) -> "Bucket":
        """The arrays of only these batches, with the contents of all."""
        numbers = np.array(batches, np.int64)
        return replace(self, arrays={name: rows.select(numbers) for name, rows in self.arrays.items()})


def _by_corpus(corpus: Array, examples: Array | None, tokens: Array) -> Array:
    present = np.flatnonzero(np.bincount(corpus))
    sums = (np.bincount(corpus, amounts)[present] for amounts in (examples, tokens))
    return np.stack([present, *sums], axis=1).astype(np.int64)
