"""`onthefly translate`, mostly in this process."""

import fcntl
import gzip
import io
import os
import subprocess
import sys
import threading

import pytest
import zstandard

from onthefly import Translator
from onthefly.cli.main import main
from onthefly.translation import source

SAMPLING = ["-random_sampling_topk", "-1", "-min_length", "3"]


@pytest.fixture
def translate(make_checkpoint, lines, tmp_path, monkeypatch, capsys):
    """Runs the command on in.txt, a few lines to a window. Gives the output's lines, or an expected error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(source, "BLOCK_BYTES", 40)
    make_checkpoint()
    (tmp_path / "in.txt").write_text("\n".join([*lines[:4], "", *lines[4:]]) + "\n")

    def run(*flags, fails=False):
        capsys.readouterr()
        status = main(["translate", "-model", "model.pt", "-src", "in.txt", "-max_length", "5", *flags])
        assert status == (2 if fails else 0), capsys.readouterr().err
        return capsys.readouterr().err if fails else (tmp_path / "pred.txt").read_bytes().decode().split("\n")[:-1]

    return run


def test_the_command_writes_what_the_translator_returns(translate, tmp_path):
    lines = (tmp_path / "in.txt").read_text().splitlines()
    translator = Translator("model.pt", max_length=5)
    assert translate() == translator.translate(lines)
    expected = [each for found in translator.translate_n_best(lines, n_best=2) for each in found]
    written = [line.split("\t") for line in translate("--n_best", "2", "-with_score")]
    assert [(text, float(score)) for text, score in written] == [(t, pytest.approx(s, abs=1e-3)) for t, s in expected]
    assert sorted(os.listdir()) == ["in.txt", "model.pt", "pred.txt"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: zstandard.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.rstrip().encode(),
    ],
    ids=["gzip", "zstd", "windows", "utf-16", "no final LF"],
)
def test_any_way_of_saving_the_input_gives_the_same_output(translate, tmp_path, saved):
    (tmp_path / "other").write_bytes(saved((tmp_path / "in.txt").read_text()))
    assert translate(*SAMPLING, "-src", "other") == translate(*SAMPLING)


def test_only_line_feeds_count(translate, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "LONGEST_LINE", 101)
    (tmp_path / "in.txt").write_bytes(f"a\rb\u2028c\x85\x0c\n\n{'ä' * 500}\n \nb".encode())
    assert [bool(line) for line in translate("-min_length", "1")] == [True, False, True, False, True]
    (tmp_path / "in.txt").write_bytes(b"")
    assert translate() == []
    (tmp_path / "in.txt").write_bytes(b"a\rb\rc\r")
    assert "carriage returns" in translate(fails=True)


def test_a_bad_line_is_named_and_can_be_skipped(translate, tmp_path):
    whole = translate(*SAMPLING)
    with open("in.txt", "ab") as file:
        file.write(b"caf\xe9\na\n")
    assert "in.txt, line 14: not valid UTF-8" in translate(*SAMPLING, fails=True)
    continued = translate(*SAMPLING, "-resume", "-bad_lines", "skip")
    assert continued[:14] == [*whole, ""] and len(continued) == 15 and continued[14]


@pytest.mark.parametrize("count", [3, 20])
def test_shards_make_up_the_whole(translate, count):
    parts = [translate(*SAMPLING, "-shard", f"{number}/{count}") for number in range(1, count + 1)]
    assert [line for part in parts for line in part] == translate(*SAMPLING)
    assert max(map(len, parts)) - min(map(len, parts)) == 1


@pytest.mark.parametrize("flags", [[], ["-n_best", "2", "-shard", "2/2"]], ids=str)
def test_an_output_cut_anywhere_is_completed(translate, tmp_path, flags):
    output = tmp_path / "pred.txt"
    whole = translate(*SAMPLING, *flags, "-resume")
    content = output.read_bytes()
    first_end = content.index(b"\n")
    for size in (0, first_end, first_end + 1, len(content) // 2, len(content) - 1, len(content)):
        output.write_bytes(content[:size])
        assert translate(*SAMPLING, *flags, "-resume", "-batch_size", "2") == whole


@pytest.mark.parametrize(("text", "told"), [("a\n", "1 line in"), ("a\nb\n", "2 lines in")])
def test_the_log_counts_the_lines(translate, tmp_path, caplog, text, told):
    (tmp_path / "in.txt").write_text(text)
    translate()
    assert f"Translated {told}" in caplog.text


def test_finished_lines_are_kept(translate, tmp_path):
    whole = translate()
    (tmp_path / "pred.txt").write_text("one\ntwo\nto")
    assert translate("-resume") == ["one", "two", *whole[2:]]
    (tmp_path / "pred.txt").write_text("x\n" * 14)
    assert "more lines than" in translate("-resume", fails=True)


def test_an_unfinished_output_is_neither_lost_nor_mixed(translate, make_checkpoint, tmp_path, monkeypatch):
    whole, real = translate(), Translator.translate_n_best

    def interrupted(self, lines, first_line):
        if first_line > 5:
            raise KeyboardInterrupt
        return real(self, lines, first_line)

    with monkeypatch.context() as patch:
        patch.setattr(Translator, "translate_n_best", interrupted)
        assert main(["translate", "-model", "model.pt", "-src", "in.txt", "-max_length", "5"]) == 130
    begun = (tmp_path / "pred.txt").read_text()
    (tmp_path / "other.txt").write_text("h h\n" * 13)
    assert "-resume" in translate(fails=True)
    assert "different beam_size" in translate("-resume", "-beam_size", "2", fails=True)
    assert "different model" in translate("-resume", "-model", make_checkpoint("other.pt", seed=1), fails=True)
    assert "different input" in translate("-resume", "-src", "other.txt", fails=True)
    assert (tmp_path / "pred.txt").read_text() == begun and 0 < begun.count("\n") < 13
    assert translate("-resume") == whole
    assert translate("-src", "other.txt") != whole


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-output", "./in.txt"], "would replace in.txt"),
        (["-output", "link"], "would replace in.txt"),
        (["-output", "model.pt"], "would replace model.pt"),
        (["-output", "."], "cannot write"),
        (["-output", "out.gz"], "plain text"),
        (["-output", "-", "-resume"], "-resume"),
        (["-src", "missing"], "cannot read missing"),
        (["-model", "missing"], "cannot read the checkpoint"),
        (["-src", "-", "-shard", "1/2"], "pipe"),
        (["-shard", "0/2"], "i from 1 to n"),
        (["-beamsize", "2"], "Did you mean beam_size"),
        (["-replace_unk", "-tgt", "in.txt"], "tgt asks for"),
        (["-coverage_penalty", "wu"], "coverage_penalty asks for"),
        (["-precision", "int8"], "int8"),
    ],
)
def test_a_mistake_is_named_and_costs_no_file(translate, tmp_path, flags, message):
    (tmp_path / "link").symlink_to("in.txt")
    (tmp_path / "pred.txt").write_text("earlier\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in translate(*flags, fails=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_two_jobs_cannot_share_an_output(translate):
    with open("pred.txt", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "another process" in translate(fails=True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_named(translate):
    assert "No space left" in translate("-output", "/dev/full", fails=True)


def test_an_inference_config_of_opennmt_runs(translate, tmp_path, caplog):
    (tmp_path / "infer.yaml").write_text(
        "transforms: [sentencepiece]\nsrc_subword_model: gone.model\nsrc_subword_alpha: 0.0\nbatch_type: tokens\n"
        "batch_size: 2048\nbeam_size: 2\ngpu: -1\nworld_size: 1\nprecision: ''\nreport_time: true\n"
        "coverage_penalty: none\nreplace_unk: false\nlength_penalty: wu\nalpha: 0.6\n"
    )
    assert translate("-config", "infer.yaml") == translate("-beam_size", "2", "-length_penalty", "wu", "-alpha", "0.6")
    assert "No effect here: report_time, world_size" in caplog.text
    assert "are applied: src_subword_alpha, src_subword_model, transforms" in caplog.text


@pytest.mark.parametrize(
    "config", ["transforms: [mine.py:keep]", "layers: 2\ndata: {a: {path_src: a, transforms: [{mine.py:keep: {}}]}}"]
)
def test_a_config_that_lists_a_transform_trusts_it(translate, make_checkpoint, tmp_path, monkeypatch, config):
    monkeypatch.setattr(sys, "path", list(sys.path))
    plain = translate()
    make_checkpoint(transforms=["mine.py:keep"])
    (tmp_path / "mine.py").write_text("def keep(example, rng):\n    return example\n")
    (tmp_path / "mine.yaml").write_text(config)
    assert "-trust mine.py:keep" in translate(fails=True)
    assert translate("-config", "mine.yaml") == translate("-trust", "mine.py:keep") == plain


def test_standard_input_goes_to_standard_output(translate, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress((tmp_path / "in.txt").read_bytes()))))
    expected = translate()
    assert main(["translate", "-model", "model.pt", "-max_length", "5"]) == 0
    assert capsys.readouterr().out.split("\n")[:-1] == expected


def test_each_line_is_answered_before_the_next_is_sent(make_checkpoint):
    path = make_checkpoint(words=["ä", "😀"])
    command = [sys.executable, "-m", "onthefly", "translate", "-model", path, "-min_length", "2", "-ban_unk_token"]
    translator, pipe = Translator(path, min_length=2, ban_unk_token=True), subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | {"PYTHONIOENCODING": "ascii"}) as process:
        deadline = threading.Timer(120, process.kill)
        deadline.start()
        try:
            for line in ["ä", "", "😀 ä"]:
                process.stdin.write(f"{line}\n".encode())
                process.stdin.flush()
                assert process.stdout.readline().decode() == translator.translate([line])[0] + "\n"
        finally:
            deadline.cancel()
    assert process.returncode == 0


def test_a_training_config_changes_nothing_and_hides_no_mistake(translate, tmp_path):
    (tmp_path / "train.yaml").write_text(
        "data: {a: {path_src: a}}\nresume: auto\noutput: numpy\nrnn_size: 8\ntransforms: [bpe]\nsrc_subword_model: a"
    )
    assert translate("-config", "train.yaml") == translate()
    assert "Did you mean beam_size" in translate("-config", "train.yaml", "-beamsize", "2", fails=True)


def test_keys_of_the_other_kind_of_search_are_noted(translate, caplog):
    assert translate("-random_sampling_temp", "2") == translate()
    assert translate(*SAMPLING, "-beam_size", "3") == translate(*SAMPLING)
    assert caplog.text.count("random_sampling_temp has no effect") == caplog.text.count("beam_size has no effect") == 1
