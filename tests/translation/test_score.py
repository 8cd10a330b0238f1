"""`onthefly score`."""

import gzip
import io
import os
import threading

import pytest
import torch

from onthefly import Translator
from onthefly.cli.main import main
from onthefly.model.checkpoint import Checkpoint
from onthefly.model.transformer import Sequences
from onthefly.translation import score_job, scorer
from onthefly.translation.scorer import PairScorer

NOTHING = "-9999.0000\t0"


def by_hand(path, src, tgt, given=1):
    """The mean log-probability of the tokens of `tgt` after the first few, with one pass for each token."""
    checkpoint = Checkpoint.read(path)
    model, ids = checkpoint.model().requires_grad_(False), checkpoint.vocabs.tgt.ids

    def row(tokens):
        return Sequences.padded(torch.tensor([[ids[token] for token in tokens]]), torch.tensor([len(tokens)]))

    src, tgt = src and row(src.split()), tgt.split()
    found = [model(src, row(tgt[:end]))[0, -1].log_softmax(-1)[ids[tgt[end]]] for end in range(given, len(tgt))]
    return pytest.approx((float(sum(found)) / len(found), len(found)), abs=1e-4)


@pytest.fixture
def score(make_checkpoint, lines, tmp_path, monkeypatch, capsys):
    """Runs the command, a few lines to a block. Gives the output's lines, or an expected error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(score_job, "BLOCK_LINES", 5)
    monkeypatch.setattr(scorer, "LOGITS_AT_ONCE", 100)
    make_checkpoint()
    (tmp_path / "src").write_text("\n".join(lines) + "\n")
    (tmp_path / "tgt").write_text("\n".join(lines[::-1]) + "\n")

    def run(*flags, fails=False, sides=("-src", "src", "-tgt", "tgt")):
        capsys.readouterr()
        status = main(["score", "-model", "model.pt", *sides, "-output", "out", *flags])
        assert status == (2 if fails else 0), capsys.readouterr().err
        return capsys.readouterr().err if fails else (tmp_path / "out").read_text().splitlines()

    return run


def numbers(line):
    mean, length = line.split("\t")
    return float(mean), int(length)


def test_each_pair_gets_its_mean_log_probability_and_its_length(score, lines):
    expected = [by_hand("model.pt", src, f"<s> {tgt} </s>") for src, tgt in zip(lines, lines[::-1], strict=True)]
    assert list(map(numbers, score())) == list(map(numbers, score("-batch_size", "1"))) == expected


def test_blank_bad_and_overlong_lines_keep_their_places(score, tmp_path, caplog):
    (tmp_path / "src").write_bytes(gzip.compress(b"a b\r\n\r\nc\r\n\xff\r\na b c d e f\r\nb\r\n"))
    (tmp_path / "tgt").write_text("c\nd\n \ne\nf e d c b a\nd")
    assert "src, line 4: not valid UTF-8" in score(fails=True)
    found = score("-bad_lines", "skip", "-max_input_length", "4", "-overwrite")
    assert found[1:4] == [NOTHING] * 3
    assert [numbers(found[row]) for row in (0, 4, 5)] == [
        by_hand("model.pt", *pair) for pair in (("a b", "<s> c </s>"), ("a b c d", "<s> f e d c"), ("b", "<s> d </s>"))
    ]
    assert "Line 5: only 4 tokens" in caplog.text


def test_files_of_unequal_length_are_refused(score, lines, tmp_path):
    (tmp_path / "tgt").write_text("a\n" * 11)
    assert "src has 12 lines but tgt has 11" in score(fails=True) and not (tmp_path / "out").exists()
    os.mkfifo("pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=("a\n" * 13,), daemon=True).start()
    assert "src has 12 lines but pipe has more" in score("-tgt", "pipe", fails=True)


def test_shards_and_a_resumed_run_make_up_the_whole(score, tmp_path):
    whole = score()
    assert [line for part in "123" for line in score("-shard", f"{part}/3")] == whole
    (tmp_path / "out").write_text("kept\n" * 7 + "-1.2")
    assert score("-resume") == ["kept"] * 7 + whole[7:]


def test_it_reads_and_writes_pipes_and_ignores_the_search(score, tmp_path, monkeypatch, capsys):
    whole = score()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO((tmp_path / "src").read_bytes()))))
    assert main(["score", "-model", "model.pt", "-tgt", "tgt", "-n_best", "3"]) == 0
    out, err = capsys.readouterr()
    assert out.splitlines() == whole and "No effect on scoring: n_best" in err


def test_mistakes_in_the_sides_are_named(score, make_checkpoint):
    assert "would replace tgt" in score("-output", "tgt", fails=True)
    assert "Give the targets as -tgt" in score(sides=["-src", "src"], fails=True)
    assert "both be standard input" in score(sides=["-tgt", "-"], fails=True)
    assert "Remove -tgt" in score("-model", make_checkpoint("lm.pt", model_task="lm"), fails=True)


@pytest.mark.parametrize("raw", [False, True])
def test_an_ensemble_gives_its_translations_the_scores_of_its_search(make_checkpoint, lines, raw):
    tagged = {"tags": ["<x>"], "transforms": ["prefix"], "src_prefix": "<x>", "tgt_prefix": "<x>"}
    paths = [make_checkpoint("a.pt", ending=2), make_checkpoint("b.pt", seed=1, ending=2, **tagged)]
    search = Translator(paths, avg_raw_probs=raw, min_length=2, ban_unk_token=True, max_length=6)
    best = [(line, *found) for line, (found,) in zip(lines, search.translate_n_best(lines), strict=True)]
    sources, texts, scores = zip(*(each for each in best if "<x>" not in each[1]), strict=True)
    found = PairScorer(paths, avg_raw_probs=raw).score(list(sources), list(texts))
    assert len(found) > 5 and found == [
        pytest.approx((score, len(text.split()) + 1), abs=1e-4) for text, score in zip(texts, scores, strict=True)
    ]


def test_filters_and_noise_are_skipped_and_a_reversed_corpus_keeps_its_tags(make_checkpoint):
    transforms = [{"prefix": {"tgt_prefix": "<x>"}}, "reverse", "filtertoolong", "tokendrop"]
    path = make_checkpoint(tags=["<x>"], transforms=transforms, src_seq_length=1, tokendrop_temperature=0.01)
    assert PairScorer(path).score(["a b c"], ["d e"]) == [by_hand(path, "<x> a b c", "<s> d e </s>")]


def test_a_language_model_scores_its_line_or_what_follows_its_prompt(make_checkpoint):
    path = make_checkpoint(model_task="lm")
    assert PairScorer(path).score(["a b c"]) == [by_hand(path, None, "<s> a b c </s>")]
    path = make_checkpoint(model_task="lm", decoder_start_token="")
    assert PairScorer(path).score(["a b c"]) == [by_hand(path, None, "a b c </s>")]
    path = make_checkpoint(model_task="lm", transforms=["prompt"], prompt_template="h {src} g")
    assert PairScorer(path).score(["a b"], ["c d"]) == [by_hand(path, None, "<s> h a b g c d </s>", given=5)]


def test_a_chat_model_scores_the_reply(make_checkpoint):
    tokenizers = pytest.importorskip("tokenizers")
    tokens = ["<unk>", "<blank>", "<s>", "</s>", "<user>", "<assistant>", *"abcdefgh"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({token: n for n, token in enumerate(tokens)}, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(tokens[:6])
    path = make_checkpoint(
        tags=tokens[4:6],
        files={"t.json": tokenizer.to_str().encode()},
        data={"chats": {"path_jsonl": "gone", "messages_field": "messages"}},
        model_task="lm",
        transforms=["chat", "huggingface"],
        src_subword_model="t.json",
        chat_template="{% for m in messages %}{{ '<' + m.role + '>' + m.content }}</s>{% endfor %}"
        "{% if add_generation_prompt %}<assistant>{% endif %}",
    )
    found = PairScorer(path).score(["a b", "a"], ["c d", ""])
    assert found == [by_hand(path, None, "<user> a b </s> <assistant> c d </s>", given=5), (-9999, 0)]
