import random
from collections import Counter

import pytest
from transform_support import Bench, assert_follows

from onthefly.errors import ConfigError
from onthefly.tokens.scheme import BPE
from onthefly.transforms.typos.keyboard import NEIGHBOURS

N = 20_000


@pytest.mark.parametrize(
    ("name", "src", "tgt"),
    [
        ("uppercase", "<a> MCDONALD'S CAFE", "GROSSE TUR"),
        ("titlecase", "<a> McDonald's Café", "Große Tür"),
        ("lowercase", "<a> mcdonald's café", "große Tür"),
    ],
)
def test_a_share_of_whole_examples_changes_case(name, src, tgt):
    pair = ("<a> McDonald's café", "große Tür")
    result = Bench(name, prob=0.3)([pair[0]] * N, [pair[1]] * N)
    assert_follows(zip(*result, strict=True), {pair: 0.7, (src, tgt): 0.3})


def test_uppercase_takes_its_other_name_and_spares_scripts_without_case():
    line = "हिंदी 한국어 ที่นี่ ≠ \u0301"
    assert Bench("uppercase", upper_corpus_ratio=1)([f"e\u0301 {line}"]).src == [f"E {line}"]
    assert Bench("uppercase", upper_corpus_ratio=0, prob=1)(["a"]).src == ["a"]


def test_no_word_turns_into_a_tag():
    assert Bench("lowercase", prob=1)(["<A> B"]).src == ["<A> b"]
    assert not any("<a>" in line.split() for line in Bench("typos", prob=1)(["<a>,", "<a >"] * 500).src)


@pytest.mark.parametrize("name", ["uppercase", "titlecase", "lowercase", "typos", "copy_noise", "normalize", "clean"])
def test_pieces_are_refused(name):
    with pytest.raises(ConfigError, match="before the tokenizer"):
        Bench(name, scheme=BPE)


@pytest.mark.parametrize("name", ["uppercase", "titlecase", "lowercase", "typos", "copy_noise"])
def test_every_new_character_is_in_the_inventory(name):
    line, bench = "ßé İq ǆ", Bench(name, prob=1)
    assert set("".join(bench([line] * 2000).src)) <= {*line, *bench.transform.inventory("src", set(line))}


def test_neighbouring_keys_are_those_of_the_keyboard():
    assert [set(NEIGHBOURS[key]) for key in "sQm"] == [set("weadzx"), set("WA"), set("njk")]


def slow_typos(words):
    """The probability of each line with one typo."""
    weights = Counter()
    ordinary = [number for number, word in enumerate(words) if word != "<a>"]
    for number in ordinary:
        word = words[number]
        before, after = "".join(f"{w} " for w in words[:number]), "".join(f" {w}" for w in words[number + 1 :])
        for at, letter in enumerate(word):
            head, tail = before + word[:at], word[at + 1 :]
            kinds = [[head + letter * 2 + tail + after]]
            if tail and tail[0] != letter:
                kinds.append([head + tail[0] + letter + tail[1:] + after])
            if len(word) > 1:
                kinds.append([head + tail + after])
            if letter in NEIGHBOURS:
                kinds.append([head + key + tail + after for key in NEIGHBOURS[letter]])
            if tail:
                kinds.append([f"{head}{letter} {tail}{after}"])
            if number + 1 in ordinary:
                kinds.append([before + word + after[1:]])
            for lines in kinds:
                for line in lines:
                    weights[line] += 1 / (len(ordinary) * len(word) * len(kinds) * len(lines))
    return weights


def test_typos_follow_their_formula():
    line = "<a> Zoo ü語😀 a <a> 1."
    src, tgt = Bench("typos", prob=0.8)([line] * N)
    assert_follows(src, {line: 0.2} | {typo: 0.8 * weight for typo, weight in slow_typos(line.split()).items()})
    assert set(tgt) == {line}


def test_the_halves_of_a_split_word_share_its_links():
    bench = Bench("typos", prob=1)
    result = bench.apply(bench.chunk(["12 34 56"] * 500, ["z y x"] * 500, [[(0, 2), (1, 1), (2, 0)]] * 500))
    partner = dict(zip("123456", "xxyyzz", strict=True))
    for line, linked in zip(bench.lines(result).src, bench.linked(result), strict=True):
        assert linked == sorted((word, partner[word[0]]) for word in line.split())


def test_copy_noise_follows_its_formula():
    bench = Bench("copy_noise", prob=0.6, copy_noise_characters="é語", copy_noise_max_length=2)
    pairs = zip(*bench(["<a> a <b>"] * N, ["w x y"] * N), strict=True)
    strings = {"é": 1 / 4, "語": 1 / 4} | {a + b: 1 / 8 for a in "é語" for b in "é語"}
    places = [
        ("<a> _ a <b>", "_ w x y"),
        ("<a> _ a <b>", "w _ x y"),
        ("<a> a _ <b>", "w x _ y"),
        ("<a> a _ <b>", "w x y _"),
    ]
    expected = {
        (src.replace("_", string), tgt.replace("_", string)): 0.6 * weight / 4
        for string, weight in strings.items()
        for src, tgt in places
    }
    assert_follows(pairs, {("<a> a <b>", "w x y"): 0.4} | expected)


def test_the_two_copies_are_linked_even_when_it_runs_twice():
    bench, rng = Bench("copy_noise", prob=1, copy_noise_characters="0123456789"), random.Random(0)
    links = [rng.choice([[], [(0, 1), (1, 0)]]) for _ in range(100)]
    once = bench.apply(bench.chunk(["a b"] * 100, ["B A"] * 100, links))
    twice = bench.transform(once, once.random.fork("again"))
    for line, old, linked in zip(bench.lines(twice).src, links, bench.linked(twice), strict=True):
        assert linked == sorted((word, word.upper()) for word in line.split() if old or word.isdigit())
