"""The noise of BART (Lewis et al., 2020), for training a denoising autoencoder."""

import math
from collections.abc import Iterable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from onthefly.chain.chunk import Chunk
from onthefly.chain.sampling import NoiseTokens, choose, count_ordinary, gap_positions, ordinary_places
from onthefly.chain.transform import Context, Transform
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array, kernel
from onthefly.options import Probability
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random, uniform
from onthefly.tokens.reserved import MASK
from onthefly.tokens.symbols import SymbolMap

STOPS = (".", "?", "!")
STARTS_WORD, ENDS_WORD, IS_STOP = 1, 2, 4
# Stands for `<mask>` until the last step, because the steps before it would leave a reserved token in its place.
NEW_MASK = np.iinfo(np.int32).max


class Bart(Transform):
    """Corrupts the source as BART does: it shuffles sentences, masks pieces, words or spans, inserts tokens and
    rotates, in that order. Each step is off until its ratio is set. The paper has `permute_sent_ratio: 1`,
    `mask_ratio: 0.3`, `mask_length: span-poisson` and `replace_length: 1`.
    """

    counts_tokens = True
    name = "bart"
    when = "train"

    class Options(Transform.Options):
        permute_sent_ratio: Probability = 0
        """The share of sentences that are shuffled among themselves. A sentence ends at a token `.`, `?` or `!`."""
        mask_ratio: Probability = 0
        """The share of pieces or words to mask, rounded up. Spans may overlap, and then cover less."""
        mask_length: Literal["subword", "word", "span-poisson"] = "subword"
        """What is masked: single tokens, whole words, or spans of words. A span of no words is an insertion."""
        poisson_lambda: Annotated[float, Field(ge=0.01, le=1000)] = 3.0
        """The mean number of words in a span."""
        replace_length: Annotated[int, Field(ge=-1, le=1)] = -1
        """What a masked word or span becomes: nothing (0), one `<mask>` (1), or one `<mask>` for each token (-1)."""
        random_ratio: Probability = 0
        """The share of masked spans and of insertions that get random tokens in place of `<mask>`."""
        insert_ratio: Probability = 0
        """How many `<mask>` tokens to insert, as a share of the length, rounded up."""
        rotate_ratio: Probability = 0
        """The share of examples that are rotated to begin at a random token."""

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.traits = SymbolMap(self.symbols, self._traits)
        self.span_distribution = _poisson_distribution(options.poisson_lambda)
        if options.random_ratio and context.vocabs is None and context.mode == "train":
            raise ConfigError("it needs the vocabulary. Run `onthefly build_vocab` first, or set random_ratio to 0.")

    @classmethod
    def reserves(cls, options: Options) -> Iterable[str]:
        return [MASK]

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        side = chunk.src
        if self.options.permute_sent_ratio:
            side = self._permute_sentences(side, random.fork("permute"))
        if self.options.mask_ratio:
            side = self._mask(side, random.fork("mask"))
        if self.options.insert_ratio:
            counts = _share(count_ordinary(side, self.symbols), self.options.insert_ratio)
            side = self._insert(side, counts, random.fork("insert"))
        if self.options.rotate_ratio:
            side = self._rotate(side, random.fork("rotate"))
        values = np.where(side.values == NEW_MASK, np.int32(self.symbols.reserved[MASK]), side.values)
        return chunk.with_sides(src=side.with_values(values))

    def _permute_sentences(self, side: Ragged, random: Random) -> Ragged:
        edges, sentences = self._cut(side, ENDS_WORD | IS_STOP, STARTS_WORD)
        chosen = choose(_share(sentences.lengths, self.options.permute_sent_ratio), sentences.lengths, random)
        rows = chosen.rows()
        slots = sentences.values[sentences.offsets[rows] + chosen.values]
        order = np.arange(len(edges) - 1)
        order[slots] = slots[np.lexsort((random.per_token(chosen).keys, rows))]
        return side.permute(_ranges(edges[order], edges[order + 1]).values)

    def _mask(self, side: Ragged, random: Random) -> Ragged:
        by_token = self.options.mask_length == "subword"
        edges, units = self._cut(side, 0, 0) if by_token else self._cut(side, ENDS_WORD, STARTS_WORD)
        spans, insertions = self._span_lengths(_share(units.lengths, self.options.mask_ratio), random.fork("lengths"))
        rows = spans.rows()
        first = units.offsets[rows] + choose(spans.lengths, units.lengths, random).values
        last = np.minimum(first + spans.values, units.offsets[rows + 1]) - 1
        starts, ends = edges[units.values[first]], edges[units.values[last] + 1]

        # A span that begins inside an earlier one only extends it.
        reach = np.maximum.accumulate(np.concatenate([[0], ends]))
        covered = _ranges(np.maximum(starts, reach[:-1]), reach[1:])
        ordinary = side.values[covered.values] >= self.symbols.reserved_count
        places, span = covered.values[ordinary], covered.rows()[ordinary]
        self.count("masked", np.diff(np.searchsorted(places, side.offsets)))

        values = side.values.copy()
        values[places] = NEW_MASK
        if self.options.random_ratio:
            drawn = places[(random.fork("random").per_token(spans).uniform() < self.options.random_ratio)[span]]
            values[drawn] = NoiseTokens.of(self.context, "src").draw(random.at(side, drawn))
        side = side.with_values(values)
        if self.options.replace_length >= 0:
            side = side.delete(places[places != starts[span]] if self.options.replace_length else places)
        return self._insert(side, insertions, random.fork("insert"))

    def _span_lengths(self, budgets: Array, random: Random) -> tuple[Ragged, Array]:
        """For each row, positive lengths that add up to its budget, and how many lengths of 0 were drawn besides."""
        lengths, zeros = np.ones(budgets.sum(), np.int64), np.zeros(len(budgets), np.int64)
        if self.options.mask_length != "span-poisson":
            return Ragged.from_lengths(lengths, budgets), zeros
        offsets = np.zeros(len(budgets) + 1, np.int64)
        _draw_spans(random.keys, budgets, self.span_distribution, lengths, offsets, zeros)
        return Ragged(lengths[: offsets[-1]], offsets), zeros

    def _insert(self, side: Ragged, counts: Array, random: Random) -> Ragged:
        if not counts.any():
            return side
        present = count_ordinary(side, self.symbols)
        counts = np.where(present > 0, counts, 0)
        slots = choose(counts, present + counts, random)
        values = np.full(len(slots.values), NEW_MASK, np.int32)
        if self.options.random_ratio:
            drawn = choose(_share(counts, self.options.random_ratio), counts, random.fork("random"))
            values[slots.offsets[drawn.rows()] + drawn.values] = NoiseTokens.of(self.context, "src").draw(
                random.per_token(drawn)
            )
        self.count("inserted", slots.lengths)
        rows = slots.rows()
        return side.insert(rows, gap_positions(side, self.symbols, rows, slots.values - slots.positions()), values)

    def _rotate(self, side: Ragged, random: Random) -> Ragged:
        places = ordinary_places(side, self.symbols)
        shifts = np.where(random.uniform() < self.options.rotate_ratio, random.fork("by").integers(places.lengths), 0)
        rows = places.rows()
        rotated = places.offsets[rows] + (places.positions() + shifts[rows]) % places.lengths[rows]
        order = np.arange(len(side.values))
        order[places.values] = places.values[rotated]
        return side.permute(order)

    def _cut(self, side: Ragged, before: int, after: int) -> tuple[Array, Ragged]:
        """Cut between rows, around reserved tokens, and between tokens that have the traits `before` and `after`.

        Stretch `i` is `side.values[edges[i]:edges[i + 1]]`. Returns the edges, and each row's ordinary stretches.
        """
        traits, reserved = self.traits(side.values), side.values < self.symbols.reserved_count
        cuts = np.ones(len(side.values) + 1, bool)
        cuts[1:-1] = (traits[:-1] & before == before) & (traits[1:] & after == after) | reserved[:-1] | reserved[1:]
        cuts[side.offsets] = True
        edges = np.flatnonzero(cuts)
        stretches = Ragged(np.arange(len(edges) - 1), np.searchsorted(edges, side.offsets))
        return edges, stretches.delete(np.flatnonzero(reserved[edges[:-1]])) if reserved.any() else stretches

    def _traits(self, new: Array) -> list[int]:
        scheme = self.context.schemes.src
        return [
            STARTS_WORD * scheme.starts_word(token)
            + ENDS_WORD * scheme.ends_word(token)
            + IS_STOP * (scheme.bare(token) in STOPS)
            for token in self.symbols.strings(new)
        ]


def _share(counts: Array, ratio: float) -> Array:
    """`counts * ratio` rounded up, but not so that a tenth of 30, which floats make 3.0000000000000004, is 4."""
    return np.ceil(counts * ratio * (1 - 1e-12)).astype(np.int64)


def _ranges(starts: Array, ends: Array) -> Ragged:
    """One row of consecutive numbers for each start and end."""
    return Ragged(np.arange(ends.max(initial=0)), np.zeros(1, np.int64)).slices(starts, ends - starts)


def _poisson_distribution(mean: float) -> Array:
    """Entry k is the probability of at most k. The last is 1."""
    lengths = range(int(mean + 10 * math.sqrt(mean)) + 20)
    cumulative = np.cumsum([math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in lengths])
    return cumulative / cumulative[-1]


@kernel
def _draw_spans(keys: Array, budgets: Array, distribution: Array, lengths: Array, offsets: Array, zeros: Array) -> None:
    """Draw lengths until each row's budget is spent, into (`lengths`, `offsets`). Those of 0 only count in `zeros`."""
    at = 0
    for row in range(len(keys)):
        left, draws = budgets[row], 0
        while left > 0:
            number, length = uniform(keys[row], draws), 0
            while distribution[length] <= number:
                length += 1
            draws += 1
            zeros[row] += length == 0
            lengths[at] = min(length, left)
            left -= lengths[at]
            at += length > 0
        offsets[row + 1] = at
        if at > offsets[row]:  # the last was cut short, and must not always be the rightmost
            other = offsets[row] + int(uniform(keys[row], draws) * (at - offsets[row]))
            lengths[other], lengths[at - 1] = lengths[at - 1], lengths[other]
