"""What is found with the first bucket."""

import json
import re
from pathlib import Path

import pytest
from streams import config, numbered, take, write_lines
from text_support import TINY, language_model

from onthefly import DataError, Loader
from onthefly.buckets.first_look import MOST_CORPORA
from onthefly.cli.vocab_job import build_vocab

LONG = "x " * 20
FILTER = {"transforms": ["filtertoolong"], "src_seq_length": 10}


@pytest.mark.parametrize("weight", [0.0001, [0, 0.0001]])
def test_a_light_corpus_that_loses_every_line_stops_the_first_batch(weight):
    data = {f"c{n}": numbered("c", 3, weight=0.001) for n in range(MOST_CORPORA + 5)}
    data |= {"main": numbered("a", 300), "light": {"src": [LONG] * 40, "weight": weight}}
    with pytest.raises(DataError, match=r'"light": every one of 40 lines was dropped \(filtertoolong: 40\)'):
        take(Loader(config(data, bucket_size=100, schedule=[1000], **FILTER)), 1)


def test_one_good_line_or_a_pause_is_enough_and_the_look_is_not_counted():
    data = {"main": numbered("a", 300), "light": {"src": [LONG] * 39 + ["x"], "weight": 0.0001, "shuffle": False}}
    loader = Loader(config(data | {"paused": {"src": [LONG], "weight": 0}}, **FILTER))
    take(loader, 1)
    assert loader.stats()["corpora"]["light"]["lines"] == 0


@pytest.mark.parametrize(
    ("line", "transforms", "warning"),
    [
        ("a snow@@ board@@ er", ["bpe"], "marked with @@, and bpe splits them again"),
        ("▁a ▁snow board er", ["bpe"], "marked with ▁"),
        ("a snow￭ board", ["bpe"], "marked with ￭"),
        ("a snow ##board", ["bpe"], "marked with ##"),
        ("<s> a dog </s>", [], "<s> or </s> around them"),
        ("Press <b>Start</b> now", ["bpe"], "as in '<b>Start</b>'.* split_tags"),
        ("猫在沙发上睡觉。", [], "one token without a tokenizer"),
        ("แมวนอนหลับอยู่บนโซฟา", ["tokendrop", "filtertoolong", "bpe"], "for tokendrop, filtertoolong, before"),
        ("schön", ["uppercase", "bpe"], "uppercase removes its accents"),
        ("Isparta \u0131l\u0131k", ["titlecase", "bpe"], "titlecase does not know the dotted"),
        ("schön", [{"uppercase": {"keep_accents": False}}, "bpe"], None),
        ("a snow@@ board@@ er", [], None),
        ("▁a ▁snow board er", ["detokenize", "bpe"], None),
        ("@@ -1 +1 @@ ## a <s>b</s> <b> c", ["bpe"], None),
        ("Press <b>Start</b> now", ["split_tags", "bpe"], None),
        ("猫在沙发上睡觉。", ["bpe", "filtertoolong"], None),
        ("猫 在 沙发 上 睡觉 。", [], None),
    ],
)
def test_text_that_does_not_suit_its_chain_is_a_warning(tmp_path, caplog, line, transforms, warning):
    keys = {"transforms": transforms, "src_vocab": str(tmp_path / "vocab"), "max_unknown_rate": 1}
    keys |= {"src_subword_model": write_lines(tmp_path / "codes", ["#version: 0.2", "e r</w>"])} if transforms else {}
    settings = config({"a": {"src": [line] * 3}}, default_specials=["<b>", "</b>"], **keys)
    for run in (build_vocab, lambda settings: take(Loader(settings), 3)):
        caplog.clear()
        run(settings)
        assert sum(record.levelname == "WARNING" for record in caplog.records) == bool(warning)
        assert not warning or re.search(warning, caplog.text)


def test_a_side_that_a_transform_leaves_alone_is_no_reason_for_doubt(caplog):
    for reverse in (False, True):
        take(Loader(config({"a": {"src": ["a"], "tgt": ["\u0131"], "reverse": reverse}}, transforms=["lowercase"])), 1)
        assert ("Turkish" in caplog.text) == reverse


def test_a_tokenizer_finds_its_own_tags_where_they_touch_text(caplog, tmp_path):
    spec = json.loads(Path(TINY).read_text())
    spec["added_tokens"].append(spec["added_tokens"][0] | {"id": len(spec["model"]["vocab"]), "content": "<|sep|>"})
    keys = {"src_subword_model": write_lines(tmp_path / "tokenizer.json", [json.dumps(spec)])}
    loader = Loader(language_model(["a.<|sep|>b"], default_specials=["<|sep|>"], **keys))
    assert loader.vocabs.tgt.ids["<|sep|>"] in next(loader).tgt
    assert not caplog.records


def test_a_producers_warning_reaches_the_log(caplog):
    with Loader(config({"a": {"src": ["<s> a b c d e </s>"]}}, num_workers=1)) as loader:
        take(loader, 1)
    assert "around them" in caplog.text


def test_drops_are_told_by_rule(tmp_path):
    data = {"a": {"src": ["good day", "good day"], "tgt": ["good day", "добрый день"]}}
    with pytest.raises(DataError, match=r"""\(corpus "a": clean's scripts_ok: 1, clean's src_eq_tgt: 1\)"""):
        build_vocab(config(data, transforms=["clean"], src_vocab=str(tmp_path / "vocab")))
