import re
from collections import Counter
from itertools import islice

import pytest

from onthefly import load_config
from onthefly.report.inspect import overlap
from onthefly.report.inspect.advice import advice
from onthefly.report.inspect.findings import examine

PAIRS = {"path_src": "train.en", "path_tgt": "train.toy"}
MONO = {"path_src": "mono.toy"}
RUNS = {
    "updates": {
        "data": {"pairs": PAIRS | {"weight": [1, 5, 1]}, "mono": MONO | {"weight": [4, 1, 0]}},
        "schedule": [60, 100],
        "src_subword_alpha": [0.5, 0, 0.1],
        "accum_count": [1, 3],
        "accum_steps": [0, 80],
    },
    "epochs": {
        "data": {"pairs": PAIRS | {"weight": [1, 1]}, "mono": MONO | {"weight": [2, 0]}},
        "schedule": [{"corpus": "mono", "epochs": 9}],
        "epochs": 10,
        "train_steps": 0,
        "batch_type": "sents",
        "batch_size": 8,
    },
    "in turn and packed": {"mixing": "sequential", "pack": 40, "batch_size": 80},
    "by tokens": {"weight_unit": "tokens"},
}


def findings(**keys):
    return examine(load_config("data.yaml", **keys))


@pytest.mark.parametrize("keys", RUNS.values(), ids=RUNS)
def test_the_forecast_is_close_to_what_a_run_consumes(project, keys):
    project.configure(**{"train_steps": 200, "src_seq_length": 38} | keys)
    found, loader = findings(), project.loader()
    for update in range(loader.config.train_steps or 10_000):
        list(islice(loader, loader.config.accumulation(update)))
    stats = loader.stats()
    assert found.forecast.updates[-1] == pytest.approx(stats["updates"], rel=0.05)
    for name, counts in stats["corpora"].items():
        lines = counts["examples"] + sum(counts["dropped"].values())
        assert found.epochs[name] == pytest.approx(lines / found.surveys[name].lines, rel=0.1)
        assert found.token_shares[name] == pytest.approx(counts["tokens"] / stats["tokens"], abs=0.03)
    paddings = [batching.padding for batching in found.forecast.batching]
    assert min(paddings) - 0.04 < stats["padding"] < max(paddings) + 0.04


def test_the_survey_counts_what_the_loader_gives(project):
    project.configure(data={"pairs": PAIRS | {"transforms": ["bpe", "reverse", "filtertoolong"]}}, epochs=1)
    project.configure(tgt_seq_length=20)
    survey, loader = findings().surveys["pairs"], project.loader()
    rows = [ids for batch in loader for *_, ids in project.rows(loader, batch)]
    counts = loader.stats()["corpora"]["pairs"]
    assert survey.dropped == counts["dropped"] != {}
    assert sorted(survey.sides["src"].after) == sorted(len(ids["src"]) for ids in rows)
    assert sorted(survey.sides["src"].before) == sorted(len(line.split()) for line in project.lines("train.toy"))
    frequencies = {number: count for number, count in enumerate(survey.sides["tgt"].frequencies) if count}
    assert frequencies == Counter(number for ids in rows for number in ids["tgt"][1:-1])
    assert survey.sides["tgt"].words == len(" ".join(project.lines("train.en")).split())
    assert sum(side.pieces for side in survey.sides.values()) == counts["transforms"]["bpe"]["tokens_out"]
    assert any(trace.dropped for trace in survey.traces)


def test_validation_lines_are_found_on_either_side(unbuilt, monkeypatch):
    unbuilt.only(
        {
            "pairs": {"src": [f"s{n}" for n in range(1000)], "tgt": [f"t{n}" for n in range(1000)]},
            "valid": {"src": ["s1", "s2", "t999", "new", ""], "tgt": ["t1", "t3", "new", "new", "new"]},
        }
    )
    (found,) = findings().overlaps
    assert (found.lines, found.found, found.whole, found.scanned) == (5, 3, 1, 1)
    assert [(leak.text, leak.train_where.split()[-1]) for leak in found.examples] == [
        ("s1", "2"),
        ("s2", "3"),
        ("t999", "1,000"),
    ]
    monkeypatch.setattr(overlap, "MOST_LINES", 100)
    assert "2 of the 5 lines of `valid` also occur in `pairs` (of which 10% was searched)" in unbuilt.run("inspect")
    assert "3 of the 5 lines of `valid` also occur in `pairs`, so" in unbuilt.run("inspect", "-scan_all")


def test_sound_data_gets_no_warning(project):
    project.configure(data={"pairs": PAIRS}, transforms=["bpe"], src_seq_length=None, train_steps=50, batch_size=100)
    assert "No warnings." in project.run("inspect")


def test_faults_are_named_in_plain_words(project):
    words = [" ".join(["the"] * (1 + n * n % 17)) for n in range(400)]
    data = {
        "mono": MONO | {"weight": 100},
        "rare": PAIRS | {"weight": 0.001},
        "paused": PAIRS | {"weight": 0},
        "long": PAIRS | {"src_seq_length": 1},
        "foreign": {"src": ["☃ ☂"]},
        "copies": {"src": words, "tgt": words},
        "shifted": {"src": words, "tgt": words[5:] + words[:5]},
    }
    project.configure(data=data, batch_type="sents", batch_size=10, train_steps=1400, schedule=[5000])
    project.configure(transforms=["bpe", "filtertoolong"], src_seq_length=200)  # 103 lines in 104 are kept
    text = "\n".join(advice(findings()))
    times = int(re.search(r"`mono` will be seen (\d+) times", text)[1])
    assert times == pytest.approx(1400 * 10 * 100 / 103 / 40, rel=0.02)
    for words in (
        "of `rare` will be seen",
        "`paused` will not be used",
        "100% of `long` is dropped, mostly by filtertoolong",
        "of the target tokens of `foreign` are unknown, such as `☃`",
        "100% of the pairs of `copies` have the same text",
        "two sides of `shifted` have little to do",
        "The run ends in stage 0",
    ):
        assert words in text


def test_many_corpora_do_not_flood_the_warnings(unbuilt):
    unbuilt.only({f"c{n}": {"src": ["a b"]} for n in range(6)})
    warnings = advice(findings())
    assert sum("will be seen" in warning for warning in warnings) == 3
    assert "Much the same holds for `c3`, `c4`, `c5`." in warnings
