import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from streams import TOY, config, numbered, take, texts

import onthefly
from onthefly import Loader
from onthefly.cli.vocab_job import build_vocab
from onthefly.tokens.reserved import SPECIALS
from onthefly.tokens.scheme import BPE
from onthefly.tokens.vocabulary import Vocabulary
from onthefly.tokens.vocabulary_file import read_vocabulary
from onthefly.vocab.learning import sample_sizes
from onthefly.vocab.planning import open_plan

TOY_PAIRS = {"path_src": str(TOY / "train.en"), "path_tgt": str(TOY / "train.toy"), "max_lines": 600}
COUNTED = {"the": 9, "#": 4, "7": 2}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"the\t9\n#\t4\n7\t2", COUNTED),
        (b"the\t9.0\t\n#\t4.0\t\n7\t2.0\t\n", COUNTED),
        (b"the 9\n# 4\n\n7 2\n", COUNTED),
        (b"\xef\xbb\xbfthe\t9\r\n#\t4\r\n7\t2\r\n", COUNTED),
        ("the\t9\n#\t4\n7\t2\n".encode("utf-16"), COUNTED),
        (b"# a comment\n9\tthe\n4\t#\n2\t7\n", COUNTED),
        (b"      5 the\n    3.5 #\n      2 7\n      4 the\n", COUNTED),
        (b"the\n#\n7\n", dict.fromkeys(COUNTED, 0)),
        (b"<unk>\t0\n<s>\t0\nthe\t-0\n#\t-3.5\n7\t-1e+01\n", dict.fromkeys(["<unk>", "<s>", *COUNTED], 0)),
        (b"a\tb\t3\n\t\t1\n", {"a\tb": 3, "\t": 1}),
    ],
)
def test_other_tools_files_are_read(tmp_path, content, expected):
    (tmp_path / "vocab").write_bytes(content)
    assert list(read_vocabulary(str(tmp_path / "vocab")).counts.items()) == list(expected.items())


def test_any_file_gives_a_vocabulary_or_an_error_with_the_line(tmp_path):
    rng, path, errors = random.Random(1), tmp_path / "vocab", 0
    for _ in range(1500):
        path.write_bytes(
            b"".join(rng.choices([b"a", b"1", b"\t", b" ", b"\n", b"\r", b"-", b".", b"e99", b"#", b"\xff"], k=9))
        )
        try:
            assert all(count >= 0 for count in read_vocabulary(str(path)).counts.values())
        except onthefly.DataError:
            errors += 1
    assert 0 < errors < 1500
    path.write_text("a\t3\nb\t2\nc\ttwo\n")
    with pytest.raises(onthefly.DataError, match="vocab, line 3: expected `token TAB count`"):
        read_vocabulary(str(path))


def test_limits_count_the_specials_spare_characters_and_are_filled_to_a_multiple():
    counts = {"the": 9, "ing": 5, "<s>": 4, "er@@": 3, "a@@": 0, "z": 0}
    assert Vocabulary.build(counts, SPECIALS, [BPE], size=7).tokens == [*SPECIALS, "the", "a@@", "z"]
    assert Vocabulary.build(counts, SPECIALS, size=6).tokens == [*SPECIALS, "the", "ing"]
    tokens = Vocabulary.build(counts, SPECIALS, [BPE], min_frequency=5, multiple=5).tokens
    assert tokens[4:] == ["the", "ing", "a@@", "z", "averyunlikelytoken0", "averyunlikelytoken1"]


def test_a_new_reserved_token_moves_no_id():
    old = open_plan(config({"a": numbered("a", 5)}))
    new = open_plan(config({"a": numbered("a", 5)}, transforms=["prefix"], src_prefix="<new>"), old.vocabs)
    assert new.vocabs.src.tokens == [*old.vocabs.src.tokens, "<new>"]
    assert new.vocabs.tgt is new.vocabs.src


@pytest.mark.parametrize("processes", [1, 2])
def test_build_vocab_counts_every_training_line_once_without_noise(tmp_path, monkeypatch, processes):
    monkeypatch.setattr("onthefly.vocab.counting.LINES_PER_ORDER", 250)
    monkeypatch.setattr("onthefly.tokens.symbols.MAX_SYMBOLS", 5)
    paths = {"src_vocab": str(tmp_path / "en"), "tgt_vocab": str(tmp_path / "toy")}
    data = {"a": TOY_PAIRS | {"weight": 9}, "valid": numbered("v", 3)}
    build_vocab(config(data, share_vocab=False, transforms=["switchout", "tokendrop"], num_threads=processes, **paths))
    for name in ("en", "toy"):
        counts = Counter(" ".join((TOY / f"train.{name}").read_text().splitlines()[:600]).split())
        ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
        assert (tmp_path / name).read_text() == "".join(f"{token}\t{count}\n" for token, count in ranked)


def test_odd_whitespace_is_read_back_as_it_was_written(tmp_path):
    words = ["\ufeffa", "a\tb", "\t", "x\xa0y", "c\rd", "e\u2028f", "\x0c", "3\t4", "\x85"]
    settings = config({"a": {"src": ["z  " + " ".join(words) + " \ufeffa"]}}, src_vocab=str(tmp_path / "vocab"))
    build_vocab(settings)
    loader = Loader(settings)
    assert texts(loader, take(loader, 1)) == {("a", 1, 0): ["z", *words, "\ufeffa"]}


def test_nothing_is_replaced_without_overwrite(tmp_path):
    (tmp_path / "model").write_text("mine")
    files = {"src_vocab": str(tmp_path / "vocab"), "src_subword_model": str(tmp_path / "model")}
    settings = config({"a": TOY_PAIRS}, transforms=["bpe"], learn_subwords=True, learn_subwords_size=20, **files)
    with pytest.raises(onthefly.ConfigError, match=r"would replace .*model. Pass -overwrite"):
        build_vocab(settings)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    build_vocab(onthefly.load_config(settings, overwrite=True))
    assert len((tmp_path / "model").read_text().splitlines()) == 1 + 20


@pytest.mark.parametrize("size", [0, 70])
@pytest.mark.parametrize(
    "tokenizer",
    [
        {"transforms": ["uppercase", "typos", "bpe"], "learn_subwords_size": 150},
        {"transforms": ["uppercase", "typos", "sentencepiece"], "learn_subwords_size": 90, "src_subword_nbest": -1},
        {
            "transforms": ["sentencepiece"],
            "learn_subwords_size": 400,
            "learn_subwords_options": {"byte_fallback": True, "model_type": "bpe"},
            "src_subword_nbest": -1,
        },
    ],
)
def test_sampling_never_makes_an_unknown_token(tmp_path, tokenizer, size):
    files = {"src_vocab": str(tmp_path / "vocab"), "src_subword_model": str(tmp_path / "model")}
    keys = {"learn_subwords": True, "src_subword_alpha": 0.3, "src_vocab_size": size, "prob": 0.3, "epochs": 3}
    settings = config({"a": TOY_PAIRS}, **files, **tokenizer, **keys)
    build_vocab(settings)
    loader = Loader(settings)
    ids = np.concatenate([side.ravel() for batch in loader for side in (batch.src, batch.tgt)])
    assert loader.vocabs.src.unk not in ids
    assert len(np.unique(ids)) > 25
    assert ("<0x41>" in loader.vocabs.src.tokens) == ("learn_subwords_options" in tokenizer)


def test_the_sample_to_learn_from_is_bounded_and_follows_the_shares():
    shares = {"a": Fraction(3, 4), "b": Fraction(1, 4)}
    assert sample_sizes(shares, {"a": 10**4, "b": 10**8}, 1000) == {"a": 750, "b": 250}
    assert sample_sizes(shares, {"a": 30, "b": 100}, 1000) == {"a": 300, "b": 100}


def mostly_b(sources):
    return {"a": 1, "b": 9}


@pytest.mark.parametrize(
    ("keys", "share_of_a"),
    [
        ({}, 1 / 2),
        ({"weight_unit": "tokens"}, 1 / 5),
        ({"mixing": mostly_b}, 1 / 10),
        ({"mixing": "sequential"}, 1 / 5),
        ({"mixing": "temperature", "mixing_temperature": 2}, 1 / 3),
    ],
)
def test_a_model_is_learned_from_the_mix_that_training_draws(keys, share_of_a, monkeypatch, tmp_path):
    seen = []
    monkeypatch.setattr("onthefly.vocab.learning.learn", lambda *given: seen.extend(given[1]) or b"#version: 0.2\n")
    files = {"src_subword_model": str(tmp_path / "merges"), "src_vocab": str(tmp_path / "vocab")}
    data = {"a": {"src": ["a a a a"] * 100}, "b": {"src": ["b"] * 400}}
    settings = config(data, transforms=["bpe"], learn_subwords=True, **files, **keys)
    build_vocab(settings)
    assert seen.count("a a a a") / len(seen) == pytest.approx(share_of_a, abs=0.005)
