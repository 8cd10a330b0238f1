import io
import os
import subprocess
import sys
from collections import defaultdict
from itertools import islice

import pytest

from onthefly import load_config
from onthefly.report.changes import marked
from onthefly.report.debug.view import View
from onthefly.report.preview import preview_plan
from onthefly.report.trace import Tracer
from onthefly.tokens.scheme import Pair

PAIRS = {"path_src": "train.en", "path_tgt": "train.toy"}
VARIANTS = {
    "noise": {},
    "unknown tokens and truncation": {"transforms": ["tokenmask"], "src_vocab_size": 90, "tgt_seq_length_trunc": 4},
    "too wide": {"batch_size": 16},
    "joined and reversed": {"data": {"docs": PAIRS | {"reverse": True, "transforms": ["docify", "bpe"]}}},
    "language model in windows": {
        "model_task": "lm",
        "data": {"text": {"path_src": "train.en", "transforms": ["bpe", {"window": {"size": 6}}, "tokendrop"]}},
    },
}


def from_loader(project, loader):
    seen = defaultdict(list)
    for batch in loader:
        for *key, ids in project.rows(loader, batch):
            seen[tuple(key)].append(ids)
    return {key: sorted(rows, key=str) for key, rows in seen.items()}


def from_view(traces):
    return {
        (trace["corpus"], trace["line"], trace["epoch"]): sorted((each["ids"] for each in trace["final"]), key=str)
        for trace in traces
        if trace["final"]
    }


@pytest.mark.parametrize("keys", VARIANTS.values(), ids=VARIANTS)
def test_the_view_equals_the_loaders_batches_token_for_token(project, keys):
    project.configure(epochs=2, max_unknown_rate=1, **keys)
    loader = project.loader()
    traces = project.debug("-examples", 1000, "-samples", 2)
    assert from_view(traces) == from_loader(project, loader)
    for name, counts in loader.stats()["corpora"].items():
        reasons = [reason for trace in traces if trace["corpus"] == name for reason in trace["dropped"]]
        assert {reason: reasons.count(reason) for reason in reasons} == counts["dropped"]
    for example in (example for trace in traces for example in trace["final"]):
        tokens, ids = example["tokens"]["src"], example["ids"].get("src") or example["ids"]["tgt"][1:-1]
        spelled = ["<unk>" if n in example["unknown"]["src"] else token for n, token in enumerate(tokens)]
        assert spelled == [loader.vocabs.src.tokens[number] for number in ids]


def test_validation_mode_equals_the_validation_loader(project):
    expected = from_loader(project, project.loader(split="valid"))
    assert from_view(project.debug("-valid", "-examples", 99)) == expected
    assert from_view(project.debug("-corpus", "valid", "-examples", 99)) == expected
    first, second = project.debug("-valid", "-corpus", "pairs", "-line", 3, "-samples", 2)
    assert first["final"] == second["final"]


def test_a_row_of_a_later_stage_is_found_by_line_epoch_and_stage(project):
    project.configure(schedule=[2], src_subword_alpha=[0, 0.6])
    loader = project.loader()
    *_, batch = islice(loader, 30)
    for name, line, epoch, ids in project.rows(loader, batch):
        (trace,) = project.debug("-corpus", name, "-line", line, "-epoch", epoch, "-stage", 1)
        assert epoch > 0
        assert trace["final"][0]["ids"] == ids


def test_any_line_of_a_group_names_the_group(project):
    project.configure(data={"docs": PAIRS | {"transforms": ["docify", "bpe"]}})
    third, fourth = project.debug("-line", 3, 4)
    assert third == fourth
    assert third["where"] == "train.en, line 3"
    assert [" ".join(each["src"]) for each in third["steps"][0]["examples"]] == project.lines("train.en")[2:4]


def test_given_text_and_files_are_treated_as_the_corpus_is(project):
    traces = project.debug("-corpus", "pairs", "-line", *range(1, 121))
    (typed,) = project.debug("-corpus", "pairs", "-text", project.lines("train.en")[0], project.lines("train.toy")[0])
    assert typed == traces[0] | {"where": None}
    files = ["-src", "train.en", "-tgt", "train.toy", "-src_output", "out.en", "-tgt_output", "out.toy"]
    assert project.run("debug_transforms", "-corpus", "pairs", *files) == ""
    for side, name in {"src": "out.en", "tgt": "out.toy"}.items():
        assert project.lines(name) == [" ".join(each["tokens"][side]) for trace in traces for each in trace["final"]]


def test_each_drop_has_its_reason(unbuilt):
    (unbuilt.folder / "odd").write_bytes(b"a\n\n\xff\n" + b"a " * 9 + b"\n" + b"a " * 30 + b"\n" + b"a" * 200 + b"\n")
    keys = {"bad_lines": "skip", "max_line_bytes": 100, "skip_empty_level": "error", "src_seq_length": 20}
    unbuilt.only({"odd": {"path_src": "odd"}}, transforms=["filtertoolong"], batch_type="tokens", batch_size=8, **keys)
    out = unbuilt.run("debug_transforms", "-line", 1, 2, 3, 4, 5, 6)
    reasons = [line.split(None, 1)[1] for line in out.splitlines() if line.startswith("  dropped")]
    expected = ["side is empty", "cannot be read", "wider than batch_size", "by filtertoolong", "max_line_bytes"]
    assert all(words in reason for words, reason in zip(expected, reasons, strict=True))


def test_alignments_follow_the_pieces(unbuilt):
    for name, line in {"s": "ab c", "t": "c ab", "links": "0-1 1-0", "merges": "#version: 0.2\nx y"}.items():
        unbuilt.write(name, [line])
    corpus = {"path_src": "s", "path_tgt": "t", "path_align": "links"}
    unbuilt.only({"one": corpus}, transforms=["bpe"], src_subword_model="merges", share_vocab=True)
    assert sorted(unbuilt.debug()[0]["final"][0]["align"]) == [[0, 1], [0, 2], [1, 1], [1, 2], [2, 0]]


def test_it_works_before_build_vocab_and_needs_no_torch(unbuilt):
    before = set(unbuilt.folder.iterdir())
    code = (
        "import sys; from onthefly.cli.main import main\n"
        "for words in (['debug_transforms'], ['debug_transforms', '-step', '2'], ['inspect']): assert not main(words)\n"
        "assert 'torch' not in sys.modules and 'matplotlib' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "no subword model yet" in done.stderr
    assert "@@" in done.stdout
    assert set(unbuilt.folder.iterdir()) == before


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_only_a_terminal_gets_colour_and_text_never_controls_it(project, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    tracer = Tracer(preview_plan(load_config("data.yaml")))
    (trace,) = tracer.traces(tracer.of_text("mono", Pair(["\x1b[2J \u202e ☃"], ["x"])))
    terminal, pipe = Terminal(), io.StringIO()
    for stream in (terminal, pipe):
        View(stream).trace(trace)
        assert "\x1b[2J" not in stream.getvalue()
        assert "\u202e" not in stream.getvalue()
        assert r"\x1b[2J \u202e" in stream.getvalue()
        assert "<unk:☃>" in stream.getvalue()
    assert "\x1b[1;32m<mono>\x1b[0m" in terminal.getvalue()
    assert "\x1b" not in pipe.getvalue()


def test_changes_are_marked():
    assert marked(list("abc"), list("ac")) == [("same", "a"), ("gone", "b"), ("same", "c")]
    assert marked(list("abc"), list("bca")) == [("same", "b"), ("same", "c"), ("new", "a")]
    assert marked(["a", "bc"], ["a", "b@@", "c"]) == [("same", "a"), ("new", "b@@"), ("new", "c")]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-corpus pars", "pairs"),
        ("-line 3", "add -corpus"),
        ("-corpus mono -line 41", "from 1 to 40"),
        ("-stage 1", "no stage 1"),
        ("-text a b c", "quotes"),
        ("-src train.en -tgt mono.toy", "120 lines but mono.toy has 40"),
        ("-src nowhere", "nowhere"),
        ("-src_output train.en", "would be lost"),
        ("-step 3 -valid", "Remove"),
    ],
)
def test_mistakes_get_a_remedy(unbuilt, words, message):
    unbuilt.run("debug_transforms", *words.split(), status=2)
    assert message in unbuilt.err


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_named(unbuilt):
    unbuilt.run("debug_transforms", "-src_output", "/dev/full", status=2)
    assert "cannot write /dev/full: No space left" in unbuilt.err
