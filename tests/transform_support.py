"""Runs single transforms on lists of strings, and compares what they draw with a formula."""

from collections import Counter

import numpy as np
from scipy import stats

from onthefly.chain.assets import Assets
from onthefly.chain.chunk import Chunk
from onthefly.chain.registry import built_in
from onthefly.chain.transform import Context
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import WORDS, Pair
from onthefly.tokens.symbols import Symbols
from onthefly.tokens.vocabulary import Vocabulary

TAGS = ["<a>", "<b>"]


class Bench:
    """One transform with its own symbols, in which `<a>` and `<b>` are reserved."""

    def __init__(self, name, *, scheme=WORDS, final=None, vocabulary=None, has_target=True, **options):
        kind = built_in()[name]
        options = kind.Options(**options)
        reserved = [*TAGS, *kind.reserves(options)]
        self.symbols = Symbols(reserved)
        vocabs = None
        if vocabulary is not None:
            table = Vocabulary.build(dict.fromkeys(vocabulary, 1), reserved, multiple=8)
            vocabs = Pair(table, table)
        schemes = scheme if isinstance(scheme, Pair) else Pair(scheme, scheme)
        final = Pair(final, final) if final else schemes
        context = Context("train", self.symbols, Assets(), schemes, vocabs, has_target, final_schemes=final)
        self.transform, self.counts = kind(options, context), context.counts

    def chunk(self, src, tgt=None, links=None, **fields):
        """`links` has a list of (source word, target word) for each line. Without `tgt` a line is its own target."""
        if tgt is None:
            tgt = src if self.transform.context.has_target else [""] * len(src)
        text, rows = Pair(Ragged.from_strings(src), Ragged.from_strings(tgt)), np.arange(len(src))
        fields = {name: np.array(values, float) for name, values in fields.items()}
        sides = map(self.symbols.words, text)
        chunk = Chunk(*sides, rows + 1, np.zeros_like(rows), Random.from_key(7, rows), rows, text, fields)
        if links is not None:
            chunk = chunk.with_links(Ragged.from_lists([[word for link in row for word in link] for row in links]))
        return chunk

    def apply(self, chunk):
        return self.transform(chunk, chunk.random.fork(self.transform.name))

    def lines(self, chunk):
        return Pair(*([" ".join(row) for row in self.symbols.tokens(side)] for side in (chunk.src, chunk.tgt)))

    def __call__(self, *lines, **more):
        return self.lines(self.apply(self.chunk(*lines, **more)))

    def linked(self, chunk):
        """For each example, the sorted pairs of tokens that are aligned."""
        rows = zip(
            self.symbols.tokens(chunk.src), self.symbols.tokens(chunk.tgt), chunk.alignment().lists(), strict=True
        )
        return [sorted((src[i], tgt[j]) for i, j in zip(at[::2], at[1::2], strict=True)) for src, tgt, at in rows]


def assert_follows(draws, weights):
    """A chi-squared test that the draws have probabilities proportional to `weights`. Rare outcomes are pooled."""
    seen = Counter(draws)
    weights = {outcome: weight for outcome, weight in weights.items() if weight}
    assert set(seen) <= set(weights)
    observed = np.array([seen[outcome] for outcome in weights])
    expected = np.array(list(weights.values())) * observed.sum() / sum(weights.values())
    if (rare := expected < 5).any():
        observed, expected = (np.append(counts[~rare], counts[rare].sum()) for counts in (observed, expected))
    assert len(observed) == 1 or stats.chisquare(observed, expected).pvalue > 1e-4


def assert_same_distribution(draws, others):
    """A chi-squared test of two samples. Rare outcomes are pooled."""
    counts = Counter(draws), Counter(others)
    table = np.array([[count[outcome] for count in counts] for outcome in counts[0] + counts[1]])
    if (rare := table.sum(axis=1) < 10).any():
        table = np.vstack([table[~rare], table[rare].sum(axis=0)])
    assert len(table) > 1
    assert stats.chi2_contingency(table).pvalue > 1e-4
