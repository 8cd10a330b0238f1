"""A bucket: what a producer is asked for, and the batches that it sends back."""

from dataclasses import dataclass, replace

from onthefly.chain.tally import Tally
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged


@dataclass(frozen=True)
class Order:
    """With the plan, this is all that a bucket depends on."""

    seed: int
    stage: int
    spans: dict[str, tuple[int, int]]  # the positions to draw from each corpus
    check_unknown: bool = False  # whether to stop if the vocabulary does not fit; the batches are the same either way


@dataclass(frozen=True)
class Contents:
    """What the batches of a bucket hold. Every rank gets this, so that all count alike."""

    corpus: Ragged  # for each batch, the corpus number of each example
    tokens: Array  # for each example, its tokens on both sides
    cells: Array  # for each batch, its tokens and its padding
    tally: Tally  # the work on the bucket as a whole
    # An example that is cut is listed in the last batch that has a part of it. For each batch and corpus, this is what
    # to add to the sum of `tokens` to get the tokens that the batch really holds.
    carried: Array | None = None


@dataclass(frozen=True)
class Bucket:
    arrays: dict[str, Ragged]  # one row for each batch, flat
    contents: Contents

    def __len__(self) -> int:
        return len(self.contents.corpus)

    def select(self, batches: Array) -> "Bucket":
        """The arrays of only these batches, with the contents of all."""
        return replace(self, arrays={name: rows.select(batches) for name, rows in self.arrays.items()})
