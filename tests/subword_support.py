"""Runs single tokenizers on lines of text, without a config or a corpus."""

import gzip
from collections import Counter

import numpy as np
from scipy import stats

from onthefly.chain.assets import Assets
from onthefly.chain.chunk import Chunk
from onthefly.chain.transform import Context
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import WORDS, Pair
from onthefly.tokens.symbols import Symbols
from onthefly.tokens.vocabulary import Vocabulary


class Rig:
    """Transforms in a row, each of which takes the options that it declares."""

    def __init__(self, *classes, mode="train", vocabulary=None, reserved=(), has_target=False, files=None, **options):
        own = [cls.Options(**{k: v for k, v in options.items() if k in cls.Options.model_fields}) for cls in classes]
        assert all(any(key in cls.Options.model_fields for cls in classes) for key in options)
        reserved = [*reserved, *(token for cls, keys in zip(classes, own, strict=True) for token in cls.reserves(keys))]
        self.symbols, self.transforms = Symbols(reserved), []
        vocabs = None
        if vocabulary is not None:
            vocabs = Pair(*[Vocabulary.build(dict.fromkeys(vocabulary, 1), reserved)] * 2)
        assets, schemes, memo = Assets(files), Pair(WORDS, WORDS), {}
        for cls, keys in zip(classes, own, strict=True):
            after = cls.schemes(keys, schemes)
            self.transforms.append(
                cls(keys, Context(mode, self.symbols, assets, schemes, vocabs, has_target, memo=memo))
            )
            schemes = after
        self.schemes = schemes
        self.symbols.keep()

    def chunk(self, src, tgt=None, first=0, aligned=False):
        text = Pair(Ragged.from_strings(src), Ragged.from_strings(tgt or [""] * len(src)))
        sides = [self.symbols.words(lines) for lines in text]
        if aligned:
            sides = [Ragged(side.values, side.offsets, side.positions().astype(np.int32)) for side in sides]
        rows = np.arange(len(src))
        return Chunk(*sides, rows + 1, rows * 0, Random.from_key(1, rows + first), rows, text, {})

    def apply(self, chunk):
        for transform in self.transforms:
            chunk = transform(chunk, chunk.random.fork(transform.name))
        return chunk

    def __call__(self, lines, first=0):
        return self.symbols.tokens(self.apply(self.chunk(lines, first=first)).src)

    def pairs(self, src, tgt):
        chunk = self.apply(self.chunk(src, tgt))
        return list(zip(self.symbols.tokens(chunk.src), self.symbols.tokens(chunk.tgt), strict=True))

    def origins(self, line):
        chunk = self.apply(self.chunk([line], aligned=True))
        return list(zip(self.symbols.tokens(chunk.src)[0], chunk.src.origin.tolist(), strict=True))

    def sample(self, line, times):
        return Counter(map(tuple, self([line] * times)))

    def undo(self, tokens):
        for transform in reversed(self.transforms):
            tokens = transform.undo("src", tokens)
        return tokens

    def inventory(self, characters):
        return {token for transform in self.transforms for token in transform.inventory("src", set(characters))}


def lines_of(path):
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return content.decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n").split("\n")


def words_of(line):
    return [word for word in line.split(" ") if word]


def segmentations(text, scores):
    """Every way to write the text with these pieces, and its score."""
    if not text:
        yield (), 0.0
    for end in range(1, len(text) + 1):
        if text[:end] in scores:
            yield from (
                ((text[:end], *rest), scores[text[:end]] + score) for rest, score in segmentations(text[end:], scores)
            )


def assert_follows(counts, weights):
    """A chi-squared test of a sample against weights, with the rare outcomes pooled."""
    assert set(counts) <= set(weights)
    scale = counts.total() / sum(weights.values())
    common = [outcome for outcome, weight in weights.items() if weight * scale >= 8]
    seen, expected = [counts[outcome] for outcome in common], [weights[outcome] * scale for outcome in common]
    if len(common) < len(weights):
        seen, expected = [*seen, counts.total() - sum(seen)], [*expected, max(counts.total() - sum(expected), 1e-9)]
    assert len(seen) == 1 or stats.chisquare(seen, expected).pvalue > 1e-4


def assert_alike(ours, theirs):
    """A chi-squared test that two samples have one distribution. SentencePiece cannot be seeded, so it is lenient."""
    common = [outcome for outcome, count in (ours + theirs).items() if count >= 20]
    table = [
        [*(sample[key] for key in common), 1 + sample.total() - sum(sample[key] for key in common)]
        for sample in (ours, theirs)
    ]
    assert len(common) > 1
    assert stats.chi2_contingency(table).pvalue > 1e-7
