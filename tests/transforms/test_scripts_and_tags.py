"""Transforms on text that is not plain English."""

import random

import pytest
from streams import config, take, texts
from transform_support import Bench

from onthefly import Loader
from onthefly.transforms.cleaning import Clean

ENGLISH = "The cat is sleeping on the sofa in the living room."
UNSPACED = [
    "猫正在客厅的沙发上睡觉。",
    "猫 正在 客厅 的 沙发 上 睡觉 。",
    "猫はリビングのソファで寝ています。",
    "แมวกำลังนอนหลับอยู่บนโซฟาในห้องนั่งเล่น",
    "ແມວກຳລັງນອນຢູ່ເທິງໂຊຟາໃນຫ້ອງຮັບແຂກ.",
    "ឆ្មាកំពុងដេកនៅលើសាឡុងក្នុងបន្ទប់ទទួលភ្ញៀវ។",
    "ကြောင်သည် ဧည့်ခန်းထဲရှိ ဆိုဖာပေါ်တွင် အိပ်နေသည်။",
    "ཞི་མི་དེ་མགྲོན་ཁང་ནང་གི་འབོལ་ཁྲིའི་སྟེང་དུ་གཉིད་ཉལ་བཞིན་འདུག",
]


@pytest.mark.parametrize("line", UNSPACED)
def test_clean_judges_scripts_without_spaces_by_their_words(line):
    bench = Bench("clean", scripts_ok=[])
    assert bench([ENGLISH, "Cats.", ENGLISH], [line, line, line[:2]]).src == [ENGLISH]
    assert bench.counts == {"src_tgt_ratio": 2}


def test_clean_keeps_good_pairs_of_every_language(shared):
    files = {path.stem: path.read_text("utf-8").split("\n")[:1997:5] for path in (shared / "data/ntrex").glob("*.txt")}
    english, bench = files.pop("eng"), Bench("clean", scripts_ok=[])
    kept = {language: len(bench(english, lines).src) for language, lines in files.items()}
    assert min(kept.values()) > 375
    assert min(kept["jpn"], kept["tha"]) > 395


def test_cleans_other_rules_suit_other_scripts():
    bench = Bench("clean", has_target=False, scripts_ok=["Latin", "Common", "Han", "Arabic", "Hangul"])
    good = ["Vie\u0302\u0323t Nam", "عام ١٠٠٠٠", "他有１００００００元", "난 너를 봐"]
    assert bench([*good, "我不知道我不知道我不知道"]).src == good
    assert bench.counts == {"same_word": 1}


@pytest.mark.parametrize(("transforms", "notices"), [(["clean"], True), (["filtertoolong"], False)])
def test_only_states_that_used_clean_notice_its_revision(monkeypatch, caplog, transforms, notices):
    settings = config({"a": {"src": ["good day"], "tgt": ["guten Tag"]}}, transforms=transforms)
    with monkeypatch.context() as patch:
        patch.setattr(Clean, "revision", lambda options, assets: None)
        state = Loader(settings).state_dict()
    caplog.set_level("INFO")
    Loader(settings).load_state_dict(state)
    assert ("transforms" in caplog.text) == notices


def test_uppercase_can_keep_accents_for_one_corpus():
    data = {name: {"src": ["schön año мой"], "keep_accents": name == "kept"} for name in ("kept", "bare")}
    vocabulary = {"words": {"src": ["SCHÖN AÑO МОЙ SCHON ANO МОИ"], "weight": 0, "keep_accents": True}}
    loader = Loader(config(data | vocabulary, transforms=["uppercase"], prob=1, epochs=1))
    found = {name: " ".join(tokens) for (name, *_), tokens in texts(loader, take(loader)).items()}
    assert found == {"kept": "SCHÖN AÑO МОЙ", "bare": "SCHON ANO МОИ"}


def test_split_tags_keeps_tags_whole_and_alignments_right():
    bench = Bench("split_tags")
    chunk = bench.apply(bench.chunk(["Press <a>Start<b>. <a>"], ["Los"], links=[[(1, 0)]]))
    assert bench.lines(chunk).src == ["Press <a> ｟glue｠ Start ｟glue｠ <b> ｟glue｠ . <a>"]
    assert {token for token, _ in bench.linked(chunk)[0]} == {"<a>", "Start", "<b>", ".", "｟glue｠"}


def test_split_tags_is_undone():
    rng, bench = random.Random(0), Bench("split_tags")
    lines = [" ".join("".join(rng.choices(["<a>", "<b>", "x", "<", " "], k=9)).split()) for _ in range(300)]
    assert [" ".join(bench.transform.undo("src", line.split())) for line in bench(lines).src] == lines
    assert bench.transform.undo("tgt", ["｟glue｠", "a", "｟glue｠", "｟glue｠", "b", "｟glue｠"]) == ["ab"]
