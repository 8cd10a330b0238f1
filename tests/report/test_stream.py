import json
import os
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from onthefly import OnTheFlyError, load_config
from onthefly.cli import pipe

COMMAND = [sys.executable, "-m", "onthefly", "stream", "-state", "state.json"]


def streamed(state=None, **keys):
    with open("out.tsv", "w+b") as file:
        pipe.write_stream(load_config("data.yaml", **keys), file.fileno(), state)
        file.seek(0)
        return file.read().decode().split("\n")[:-1]


def place():
    with open("state.json") as file:
        return json.load(file)["state"]["index"]


def test_the_lines_are_the_loaders_examples_in_mixed_order(project):
    project.configure(epochs=3)
    loader, expected = project.loader(), []
    for batch in loader:
        for *_, ids in project.rows(loader, batch):
            expected.append(
                "\t".join(" ".join(loader.vocabs.src.tokens[n] for n in row) for row in (ids["src"], ids["tgt"][1:-1]))
            )
    lines = streamed()
    assert Counter(lines) == Counter(expected)
    assert np.count_nonzero(np.diff([line.startswith("<mono>") for line in lines])) > len(lines) / 4
    lengths = [len(line) for line in lines]
    assert abs(np.corrcoef(lengths[1:], lengths[:-1])[0, 1]) < 0.2
    assert streamed(num_workers=2) == lines
    assert streamed(seed=6) != lines


def test_an_unshuffled_corpus_keeps_its_order_among_the_others(unbuilt, caplog):
    numbers = [str(number) for number in range(300)]
    data = {"ordered": {"src": numbers, "shuffle": False}, "other": {"src": [f"x{number}" for number in numbers]}}
    unbuilt.only(data, model_task="lm", epochs=2, bucket_size=128, src_vocab="not built")
    lines = streamed()
    assert [line for line in lines if line.isdigit()] == 2 * numbers
    assert [line[1:] for line in lines if not line.isdigit()][:300] != numbers
    assert 5 < sum(line.isdigit() for line in lines[:30]) < 25
    assert not caplog.records


def test_alignments_are_a_third_column_and_text_cannot_break_the_format(unbuilt, caplog):
    unbuilt.write("s", ["a\tb c\rd " + "e " * 10, "f"])
    unbuilt.write("t", ["g h", "i"])
    unbuilt.write("links", ["0-1 11-0", ""])
    unbuilt.write("own.py", ["def broken(example, rng):", "    example.tgt = ['x\\ny']", "    return example"])
    aligned = {
        "path_src": "s",
        "path_tgt": "t",
        "path_align": "links",
        "transforms": [{"prefix": {"src_prefix": "<p>"}}],
    }
    unbuilt.only({"aligned": aligned, "plain": {"src": ["j"], "transforms": ["own.py:broken"]}}, epochs=1)
    first = "<p> a\u00a0b c\u00a0d" + " e" * 10 + "\tg h\t1-1 12-0"
    assert sorted(streamed()) == [first, "<p> f\ti\t", "j\tx\u00a0y\t"]
    assert 'corpus "aligned": a tab or a line break within a token, as in line 1,' in caplog.text


def test_raw_text_needs_no_tokenizer_because_the_reader_may_have_one(unbuilt, caplog):
    unbuilt.only({"a": {"src": ["猫在沙发上睡觉。"]}}, model_task="lm", epochs=1)
    assert streamed() == ["猫在沙发上睡觉。"]
    assert not caplog.records


def test_the_schedule_counts_epochs(unbuilt):
    data = {"a": {"src": ["a"] * 50, "weight": [1, 0]}, "b": {"src": ["b"] * 10, "weight": [0, 1]}}
    unbuilt.only(data, model_task="lm", epochs=3, schedule=[{"corpus": "a", "epochs": 2}])
    assert streamed() == ["a"] * 100 + ["b"] * 30
    with pytest.raises(OnTheFlyError, match=r"counts updates.*epochs: 2"):
        streamed(schedule=[100])


def test_a_signal_and_a_resume_give_the_unbroken_stream(project):
    project.configure(epochs=40)
    project.write(
        "own.py", ["def loud(example, rng):", "    if example.line == 1: print('hello')", "    return example"]
    )
    project.configure(transforms=["own.py:loud", "bpe", "filtertoolong"])
    with subprocess.Popen(COMMAND, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        start = process.stdout.read(20_000)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM  # although nobody is reading
        before = (start + process.stdout.read()).decode().split("\n")[:-1]
    assert place() == len(before)
    after = streamed("state.json", batch_size=7)
    assert after
    assert before + after == streamed()
    assert streamed("state.json") == []


def test_a_closed_pipe_ends_it_quietly(project):
    with subprocess.Popen([*COMMAND, "-num_workers", "1"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 0)
    assert place() > 0


def test_the_state_is_saved_along_the_way_and_never_ahead_of_the_output(project, monkeypatch):
    monkeypatch.setattr(pipe, "SAVE_EVERY_SECONDS", 0)
    write, saved, written = os.write, [], [0]

    def noting(descriptor, data):
        saved.append(place())
        written.append(written[-1] + bytes(data).count(b"\n"))
        return write(descriptor, data)

    monkeypatch.setattr(os, "write", noting)
    streamed("state.json", epochs=2)
    assert len(saved) > 3
    assert [*saved, place()] == written


@pytest.mark.parametrize("content", ["", "[1]", '{"format": "onthefly stream", "version": 1, "state": {}}'])
def test_another_file_is_not_taken_for_a_state(project, content):
    project.write("state.json", [content])
    with pytest.raises(OnTheFlyError, match=r"state\.json.*delete it"):
        streamed("state.json")
    assert project.lines("state.json") == [content]


def test_fields_are_further_columns(unbuilt):
    unbuilt.write("scored", ["a\tb\t0.1", "c\td\t3", "e\tf\t-1e-7"])
    unbuilt.only(
        {"a": {"path_tsv": "scored", "fields": {"w": 3}}, "b": {"src": ["g"]}},
        epochs=1,
        src_vocab="none",
        share_vocab=True,
    )

    def columns(fields):
        with open("out.tsv", "w+") as file:
            pipe.write_stream(load_config("data.yaml"), file.fileno(), None, fields)
            file.seek(0)
            return sorted(file.read().splitlines())

    assert columns({"w": 1.5}) == ["a\tb\t0.1", "c\td\t3", "e\tf\t-1e-07", "g\tg\t1.5"]
    with pytest.raises(OnTheFlyError, match='corpus "b" has no field "w"'):
        columns({"w": None})
    with pytest.raises(OnTheFlyError, match='no corpus has "x"'):
        columns({"x": 1})


def test_white_space_in_pieces_is_spelled_out(unbuilt):
    unbuilt.only({"a": {"src": ["a\n\tb\r "]}}, transforms=["characters"], whitespace="keep", model_task="lm", epochs=1)
    assert streamed() == ["▁ a ｟newline｠ ｟tab｠ b ｟return｠ ▁"]
