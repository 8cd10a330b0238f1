import pytest
from transform_support import Bench

from onthefly.errors import ConfigError
from onthefly.tokens.scheme import BPE, WORDS, Pair


def test_prefix_and_suffix_add_reserved_tokens():
    bench = Bench("prefix", src_prefix=" to  German: ", tgt_prefix="<s>")
    result = bench.apply(bench.chunk(["go to bed", ""], ["x", "y"]))
    assert bench.lines(result) == (["to German: go to bed", "to German:"], ["<s> x", "<s> y"])
    assert (result.src[0] < bench.symbols.reserved_count).tolist() == [True, True, False, False, False]
    assert Bench("suffix", src_suffix="</s> <en>")(["a b"], ["x"]) == (["a b </s> <en>"], ["x"])


def test_an_empty_prefix_adds_and_reserves_nothing():
    bench = Bench("prefix")
    assert bench(["a"], ["x"]) == (["a"], ["x"])
    assert "" not in bench.symbols.reserved


@pytest.mark.parametrize(
    ("name", "tags", "output", "left"),
    [
        ("prefix", "<de> <x>", "<de> <x> a <de>", "a <de>"),
        ("prefix", "</s> <de>", "<de> a", "a"),
        ("prefix", "<de>", "", ""),
        ("suffix", "<x> <de> </s>", "<de> a <x> <de>", "<de> a"),
        ("suffix", "<de>", "a", "a"),
    ],
)
def test_tags_are_stripped_from_output(name, tags, output, left):
    assert Bench(name, **{f"tgt_{name}": tags}).transform.undo("tgt", output.split()) == left.split()


def test_language_tags_go_before_the_source_only():
    bench = Bench("lang_prefix_both", src_lang="en", tgt_lang="fi", extra_prefix="<BT>")
    assert bench(["a"], ["x"]) == (["<FROM_en> <TO_fi> <BT> a"], ["x"])
    with pytest.raises(ConfigError, match="Set src_lang and tgt_lang"):
        Bench("lang_prefix_both", src_lang="en")


@pytest.mark.parametrize(
    ("name", "options", "links"),
    [
        ("prefix", {"src_prefix": "<p> <q>", "tgt_prefix": "<r>"}, [("a", "z"), ("b", "x")]),
        ("suffix", {"src_suffix": "<p>"}, [("a", "z"), ("b", "x")]),
        ("reverse", {}, [("x", "b"), ("z", "a")]),
        ("duplicate_mono", {}, [("a", "a"), ("b", "b")]),
    ],
)
def test_alignments_follow(name, options, links):
    bench = Bench(name, **options)
    assert bench.linked(bench.apply(bench.chunk(["a b"], ["x y z"], [[(0, 2), (1, 0)]]))) == [links]


def test_reverse_swaps_sides_and_schemes_but_not_in_a_language_model():
    bench = Bench("reverse")
    assert bench(["a b"], ["x"]) == (["x"], ["a b"])
    assert bench.transform.schemes(None, Pair(BPE, WORDS)) == (WORDS, BPE)
    with pytest.raises(ConfigError, match="language model"):
        Bench("reverse", has_target=False)


def test_duplicate_mono_copies_the_source_where_the_schemes_agree():
    assert Bench("duplicate_mono", scheme=BPE)(["a@@ b"], ["ab"]) == (["a@@ b"], ["a@@ b"])
    with pytest.raises(ConfigError, match="before the tokenizer"):
        Bench("duplicate_mono", scheme=Pair(BPE, WORDS))
