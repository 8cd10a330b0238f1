import math
import random
from itertools import combinations

import numpy as np
import pytest
from transform_cases import CASES
from transform_support import Bench, assert_follows, assert_same_distribution

from onthefly.errors import ConfigError
from onthefly.tokens import symbols
from onthefly.tokens.scheme import BPE, JOINER, SPACER, WORDS

N = 10_000
TAGGED = "<a> p q <b> r s <a>"


def subsets(tokens, temperature):
    """The weight of each set of tokens: exp(-temperature * k), shared by the sets of its size k."""
    n = len(tokens)
    return {
        frozenset(chosen): math.exp(-temperature * k) / math.comb(n, k)
        for k in range(n)
        for chosen in combinations(tokens, k)
    }


def missing(lines):
    return [frozenset("pqrs") - set(line.split()) for line in lines]


@pytest.mark.parametrize("temperature", [0, 0.3, 2])
@pytest.mark.parametrize(
    ("name", "both"), [("tokendrop", True), ("drop", False), ("tokenmask", False), ("switchout", True)]
)
def test_the_changed_tokens_follow_the_formula(name, both, temperature):
    src, tgt = Bench(name, vocabulary="xyz", **{f"{name}_temperature": temperature})([TAGGED] * N, ["p q r s"] * N)
    assert_follows(missing(src), subsets("pqrs", temperature))
    assert_follows(missing(tgt), subsets("pqrs", temperature) if both else {frozenset(): 1})
    assert {tuple(token for token in line.split() if token in ("<a>", "<b>")) for line in src} == {
        ("<a>", "<b>", "<a>")
    }


def test_the_sides_draw_independently():
    src, tgt = Bench("tokendrop", tokendrop_temperature=0)(["p q"] * N)
    weights = {"p q": 2, "p": 1, "q": 1}
    assert_follows(zip(src, tgt, strict=True), {(a, b): weights[a] * weights[b] for a in weights for b in weights})


def test_a_tag_does_not_change_the_noise():
    plain, tagged = (Bench("tokenmask")([line] * 200).src for line in ("p q r s", "<a> p q r s"))
    assert [f"<a> {line}" for line in plain] == tagged


def test_switchout_draws_another_ordinary_token_evenly():
    bench = Bench("switchout", vocabulary="pxyz", switchout_temperature=0)
    src = bench(["p unknown"] * N).src
    switched = {f"{new} unknown": 1 / 12 for new in "xyz"} | {f"p {new}": 1 / 16 for new in "pxyz"}
    assert_follows(src, {"p unknown": 1 / 2} | switched)


@pytest.mark.parametrize(
    ("final", "vocabulary"),
    [(BPE, "x y z@@"), (SPACER, "▁ ▁x ▁y z ▁x▁y"), (SPACER, "▁ x y"), (JOINER, "x y z￭ ￭z")],
)
def test_before_a_tokenizer_only_whole_words_are_drawn(final, vocabulary):
    src = Bench("insertion", final=final, vocabulary=vocabulary.split(), insertion_temperature=0)(["p q"] * 100).src
    assert set(" ".join(src).split()) == set("pqxy")


def test_drawn_tokens_survive_when_the_symbol_table_forgets(monkeypatch):
    bench = Bench("switchout", vocabulary="pxyz")
    before = bench(["p q r x"] * 100)
    monkeypatch.setattr(symbols, "MAX_SYMBOLS", 0)
    bench.symbols.trim()
    bench.symbols.intern(["other", "words", "take", "the", "numbers"])
    assert bench(["p q r x"] * 100) == before


def test_insertion_puts_a_token_before_the_chosen_ones():
    for side in Bench("insertion", vocabulary="xy", insertion_temperature=1)(["<a> p q <b>"] * N):
        inserted = [f"<a> {x} p q <b>" for x in "xy"] + [f"<a> p {x} q <b>" for x in "xy"]
        assert_follows(side, {"<a> p q <b>": 1} | dict.fromkeys(inserted, math.exp(-1) / 4))


@pytest.mark.parametrize(
    ("scheme", "line", "vocabulary", "toggled"),
    [
        (SPACER, "▁a b ▁c ▁", ["a", "▁b", "▁c", "▁"], ["a b ▁c ▁", "▁a ▁b ▁c ▁"]),
        (BPE, "a@@ b c@@ d", ["a", "b@@", "c@@"], ["a b c@@ d", "a@@ b@@ c@@ d"]),
        (JOINER, "a￭ b c ￭d", ["a", "￭b", "c"], ["a b c ￭d", "a￭ ￭b c ￭d"]),
        (JOINER, "a b c ￭d", ["a￭", "d"], ["a￭ b c ￭d", "a b c d"]),
    ],
)
def test_wb_noise_toggles_marks_within_the_vocabulary(scheme, line, vocabulary, toggled):
    for side in Bench("wb_noise", scheme=scheme, vocabulary=vocabulary, wb_noise_temperature=1)([line] * N):
        weights = dict.fromkeys(range(3), 0)
        places = [
            i for new in toggled for i, (a, b) in enumerate(zip(line.split(), new.split(), strict=True)) if a != b
        ]
        for chosen, weight in subsets(range(4), 1).items():
            weights[len(chosen & set(places))] += weight
        assert_follows([sum(a != b for a, b in zip(line.split(), new.split(), strict=True)) for new in side], weights)
        assert set(toggled) < set(side)


def test_wb_noise_is_refused_on_words():
    with pytest.raises(ConfigError, match="after the tokenizer"):
        Bench("wb_noise", vocabulary="ab")


@pytest.mark.parametrize("distance", [1.5, 3, 50])
def test_reorder_sorts_by_noisy_position_around_the_tags(distance):
    rng = random.Random(0)

    def twin():
        order = sorted(range(4), key=lambda i: i + rng.uniform(0, distance))
        return "<a> {} {} <b> {} {} <a>".format(*("pqrs"[i] for i in order))

    src, tgt = Bench("reorder", reorder_max_dist=distance)([TAGGED] * N)
    assert_same_distribution(src, [twin() for _ in range(N)])
    assert set(tgt) == {TAGGED}


def noise_bench(name):
    scheme = BPE if name == "wb_noise" else WORDS
    return Bench(name, scheme=scheme, vocabulary=["X", "Y", "X@@"], **CASES[name][1])


NOISE = ["switchout", "tokendrop", "tokenmask", "drop", "insertion", "wb_noise", "reorder", "bart"]
LETTER_NOISE = ["uppercase", "titlecase", "lowercase", "typos", "copy_noise"]


@pytest.mark.parametrize("name", NOISE)
def test_surviving_tokens_keep_their_links(name):
    bench, links = noise_bench(name), [(i, 5 - i) for i in range(6)]
    result = bench.apply(bench.chunk(["a b . d e f"] * 300, ["F E D ! B A"] * 300, [links] * 300))
    partners = dict(zip("ab.def", "AB!DEF", strict=True))
    for src, tgt, linked in zip(*bench.lines(result), bench.linked(result), strict=True):
        expected = sorted((a, b) for a, b in partners.items() if a in src.split() and b in tgt.split())
        assert [(a, b) for a, b in linked if a in partners and b in partners.values()] == expected


@pytest.mark.parametrize("name", NOISE + LETTER_NOISE)
def test_an_example_is_noised_alike_alone_and_among_others(name):
    rng = random.Random(1)
    words = ["X", "Y", "über", "ab", ".", "<a>", "<b>", "語"]
    lines = [" ".join(rng.choices(words, k=rng.choice([0, 1, 2, 5, 20]))) for _ in range(150)]
    together, alone = noise_bench(name), noise_bench(name)
    alone.symbols.intern(reversed(words))
    chunk = alone.chunk(lines)
    singles = [alone.lines(alone.apply(chunk.select(np.array([row])))) for row in range(len(lines))]
    assert together(lines) == ([one.src[0] for one in singles], [one.tgt[0] for one in singles])


@pytest.mark.parametrize("name", NOISE + LETTER_NOISE)
def test_a_very_long_line_is_noised(name):
    line = " ".join(f"X w{i} ." for i in range(35_000))
    assert set(noise_bench(name)([line] * 8).src) != {line}
