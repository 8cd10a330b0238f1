"""Dropout in our byte-level BPE, against a slow and obvious twin of subword-nmt's rule."""

import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import chi2_contingency, ks_2samp

pytest.importorskip("tokenizers")

from bytelevel_support import jumbles, opened, small

from onthefly.subwords.bytelevel.file import ALPHABET
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random


def tokens_of(file):
    added = {token["content"]: token["id"] for token in file["added_tokens"]}
    return {number: token for token, number in (file["model"]["vocab"] | added).items()}


def keys(count, seed=1):
    return Random.from_key(seed, np.arange(count))


def spelled(text):
    return "".join(chr(ALPHABET[byte]) for byte in text.encode())


def twin(word, ranks, dropout, draw):
    pieces = list(spelled(word))
    while left := [(ranks[two], at) for at, two in enumerate(pairwise(pieces)) if two in ranks and draw() >= dropout]:
        best = min(left)[0]
        for at in [at for rank, at in left if rank == best]:
            if pieces[at]:
                pieces[at : at + 2] = pieces[at] + pieces[at + 1], ""
        pieces = [piece for piece in pieces if piece]
    return tuple(pieces)


def samples(word, dropout, count):
    file, draw = small("gpt2"), random.Random(0).random
    encoder, ranks = opened(file), {tuple(merge): rank for rank, merge in enumerate(file["model"]["merges"])}
    rows = encoder.encode(Ragged.from_strings([word] * count), dropout, keys(count)).lists()
    tokens = tokens_of(file)
    ours = [tuple(tokens[i] for i in row) for row in rows]
    return ours, [twin(word, ranks, dropout, draw) for _ in range(count)]


@pytest.mark.parametrize("dropout", [0.1, 0.5])
@pytest.mark.parametrize("word", [" the", " return", "xxxxxxx", "thethethe", "中é"])
def test_the_distribution_is_the_twins(word, dropout):
    ours, theirs = map(Counter, samples(word, dropout, 6000))
    common = [pieces for pieces, count in (ours + theirs).items() if count >= 20]
    assert len(common) > 2
    assert chi2_contingency([[counts[pieces] for pieces in common] for counts in (ours, theirs)]).pvalue > 1e-4


@pytest.mark.parametrize("word", ["x" * 31, "x" * 32, "x" * 33, "returnthe" * 8, "x" * 300])
def test_long_words_get_as_many_pieces_as_from_the_twin(word):
    ours, theirs = samples(word, 0.3, 500)
    assert {"".join(pieces) for pieces in ours} == {word}
    assert ks_2samp(list(map(len, ours)), list(map(len, theirs)), method="asymp").pvalue > 1e-4


@pytest.mark.parametrize("family", ["gpt2", "o200k"])
def test_a_row_depends_on_its_key_alone(family):
    file = small(family)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    file["added_tokens"] = [{"id": 3000, "content": "<x>", **flags}]
    rows = [*jumbles(random.Random(0), 150, ["<x>"] * 5), "return the " * 20_000]
    text, encoder, other = Ragged.from_strings(rows), opened(file), opened(file)
    together = encoder.encode(text, 0.2, keys(len(rows))).lists()
    for row in np.arange(len(rows))[::-1, None]:
        assert other.encode(text.select(row), 0.2, keys(len(rows)).select(row)).lists() == [together[row[0]]]
    tokens = tokens_of(file)
    assert ["".join(tokens[i] for i in ids) for ids in together] == list(map(spelled, rows))
    assert together != encoder.encode(text, 0.2, keys(len(rows), seed=2)).lists()
    assert encoder.encode_with_ends(text, 0.2, keys(len(rows)))[0].lists() == together


def test_repeats_of_a_word_in_a_row_are_drawn_apart():
    encoder = opened(small("gpt2"))
    apart = encoder.encode(Ragged.from_strings([" return"] * 5000), 0.3, keys(5000))
    in_one_row = encoder.encode(Ragged.from_strings([" return" * 5000]), 0.3, keys(1))
    assert len(in_one_row.values) == pytest.approx(len(apart.values), rel=0.03)


def test_the_extremes():
    encoder, text = opened(small("llama3")), Ragged.from_strings([*jumbles(random.Random(0), 50), "x" * 100_000])
    assert encoder.encode(text, 1e-12, keys(51)).lists() == encoder.encode(text).lists()
    assert encoder.encode(text, 1, keys(51)).lengths.tolist() == text.lengths.tolist()
    with pytest.raises(ValueError, match="a random key for each row"):
        encoder.encode(text, 0.1, keys(50))
