import math
from fractions import Fraction
from itertools import combinations, permutations

import numpy as np
import pytest
from transform_support import Bench, assert_follows, assert_same_distribution

from onthefly.errors import ConfigError
from onthefly.tokens.scheme import BPE, JOINER, SPACER, WORDS

N = 5000
M = "<mask>"
WORDS_IN = {
    WORDS: [["a@@"], ["▁b"], ["c￭"], ["d"]],
    BPE: [["a@@", "b@@", "c"], ["▁d"], ["e"], ["f@@", "g"]],
    SPACER: [["▁a", "b@@", "c"], ["▁d"], ["▁", "e"], ["▁f", "g"]],
    JOINER: [["a￭", "b", "￭c"], ["d"], ["e@@"], ["f", "￭g"]],
}


def slow_mask(words, ratio, mean, replace_length, rng):
    """Masks spans of whole words, of one word each if `mean` is None."""
    budget, lengths = math.ceil(len(words) * ratio), []
    while sum(lengths) < budget:
        lengths.append(1 if mean is None else min(rng.poisson(mean), budget - sum(lengths)))
    spans = [length for length in lengths if length]
    starts = dict(zip(rng.permutation(len(words)), spans, strict=False))
    tokens, reach = [], 0
    for number, word in enumerate(words):
        continues = number < reach
        reach = max(reach, number + starts.get(number, 0))
        if number >= reach:
            tokens += word
        else:
            tokens += [M] * {-1: len(word), 0: 0, 1: not continues}[replace_length]
    for _ in range(lengths.count(0) if tokens else 0):
        tokens.insert(rng.integers(len(tokens) + 1), M)
    return " ".join(["<a>", *tokens, "<b>"])


@pytest.mark.parametrize("scheme", WORDS_IN, ids=lambda scheme: scheme.name)
@pytest.mark.parametrize("mask_length", ["subword", "word", "span-poisson"])
@pytest.mark.parametrize("replace_length", [-1, 0, 1])
def test_masking_follows_its_slow_twin(scheme, mask_length, replace_length):
    tokens = [token for word in WORDS_IN[scheme] for token in word]
    units = [[token] for token in tokens] if mask_length == "subword" else WORDS_IN[scheme]
    options = {"mask_ratio": 0.6, "mask_length": mask_length, "replace_length": replace_length, "poisson_lambda": 1.5}
    line, rng = " ".join(["<a>", *tokens, "<b>"]), np.random.default_rng(0)
    src, tgt = Bench("bart", scheme=scheme, **options)([line] * N)
    mean = 1.5 if mask_length == "span-poisson" else None
    assert_same_distribution(src, [slow_mask(units, 0.6, mean, replace_length, rng) for _ in range(N)])
    assert set(tgt) == {line}


def test_the_defaults_work_and_the_budget_is_exact():
    assert Bench("bart")(["a b"]).src == ["a b"]
    masked = Bench("bart", mask_ratio=0.1)(["x " * n for n in range(100)]).src
    assert [line.count(M) for line in masked] == [math.ceil(Fraction(n, 10)) for n in range(100)]


def test_a_span_passes_over_a_tag():
    bench = Bench("bart", mask_ratio=1, mask_length="span-poisson", poisson_lambda=50)
    assert_follows(bench(["a <a> b"] * N).src, {f"{M} <a> {M}": 1, f"a <a> {M}": 1})


@pytest.mark.parametrize(
    ("scheme", "sentences"),
    [
        (WORDS, ["a b. .", "c ?", "d"]),
        (BPE, ["a .@@ b .", "c !", "d ."]),
        (SPACER, ["▁3 . 5 .", "▁c ▁?", "▁d"]),
        (JOINER, ["3 ￭.￭ 5 ￭.", "c ?", "d"]),
    ],
)
def test_sentences_are_shuffled_among_their_slots(scheme, sentences):
    line = "<a> {} {} <b> {}"
    lines = [line.format(*sentences)] * N
    orders = [line.format(*order) for order in permutations(sentences)]
    assert_follows(Bench("bart", scheme=scheme, permute_sent_ratio=1)(lines).src, dict.fromkeys(orders, 1))
    two_of_three = {orders[0]: 3, orders[1]: 1, orders[2]: 1, orders[5]: 1}
    assert_follows(Bench("bart", scheme=scheme, permute_sent_ratio=0.5)(lines).src, two_of_three)


def test_insertions_take_any_slots_between_the_tags():
    expected = {}
    for slots in combinations(range(5), 2):
        for inserted in [(M, "x"), (M, "y"), ("x", M), ("y", M)]:
            tokens = ["a", "b", "c"]
            for slot, token in zip(slots, inserted, strict=True):
                tokens.insert(slot, token)
            expected[" ".join(["<a>", *tokens, "<b>"])] = 1
    assert_follows(
        Bench("bart", vocabulary="xy", insert_ratio=0.5, random_ratio=0.3)(["<a> a b c <b>"] * N).src, expected
    )


def test_a_whole_span_is_random_or_none_of_it():
    bench = Bench("bart", scheme=BPE, vocabulary="xy", mask_ratio=1, mask_length="word", random_ratio=0.2)
    assert_follows(bench(["a@@ b"] * N).src, {f"{M} {M}": 0.8} | {f"{a} {b}": 0.05 for a in "xy" for b in "xy"})


def test_rotation_moves_new_masks_but_not_tags():
    rotated = {"<a> a b c <b>": 0.4 + 0.2, "<a> b c a <b>": 0.2, "<a> c a b <b>": 0.2}
    assert_follows(Bench("bart", rotate_ratio=0.6)(["<a> a b c <b>"] * N).src, rotated)
    masked = Bench("bart", rotate_ratio=1, mask_ratio=0.5)(["a b"] * N).src
    assert_follows(masked, dict.fromkeys([f"a {M}", f"{M} a", f"b {M}", f"{M} b"], 1))


def test_random_tokens_need_a_vocabulary():
    with pytest.raises(ConfigError, match="build_vocab"):
        Bench("bart", mask_ratio=0.1, random_ratio=0.1)
