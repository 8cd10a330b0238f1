import pytest
import sacrebleu
from streams import config

from onthefly import ConfigError, Translator, load_config
from onthefly.cli.dry_run import check
from onthefly.training.scoring import Scorer

CHINESE, THAI = "猫在沙发上睡觉。", "แมวนอนหลับอยู่บนโซฟา"


def scorer(references, swapped=False, own=None, **keys):
    settings = config({"a": {"src": ["a"]} | (own or {})}, valid_metrics=["BLEU"], **keys)
    return Scorer(settings, "a", swapped, ["BLEU", "TER"], references)


@pytest.mark.parametrize("line", [CHINESE, THAI, "猫はソファで寝ています。", "ឆ្មាកំពុងដេក", "The cat is asleep."])
def test_perfect_output_scores_100_and_one_slip_costs_little(line):
    assert scorer([line])([line]) == pytest.approx({"BLEU": 100, "TER": 0})
    assert 0 < scorer([line])([line[1:]])["TER"] < 50


@pytest.mark.parametrize(
    ("line", "keys", "tokenizer"),
    [
        (CHINESE, {}, "zh"),
        (THAI, {}, "char"),
        (CHINESE, {"bleu_tokenize": "char"}, "char"),
        ("The cat 猫在 is asleep now.", {}, "13a"),
        ("The cat 猫在 is asleep now.", {"tgt_lang": "zho_Hans"}, "zh"),
        ("The cat 猫在 is asleep now.", {"own": {"src_lang": "zh-TW"}, "tgt_lang": "en", "swapped": True}, "zh"),
    ],
)
def test_the_tokenizer_follows_the_key_the_language_or_the_script(caplog, line, keys, tokenizer):
    caplog.set_level("INFO")
    expected = sacrebleu.corpus_bleu([line[1:]], [[line]], tokenize=tokenizer).score
    assert scorer([line], **keys)([line[1:]])["BLEU"] == expected
    assert f"tok:{tokenizer}|" in caplog.text
    assert "No effect" not in caplog.text


def test_validation_counts_the_lines_that_it_leaves_out(job, caplog):
    data = job.keys["data"] | {"valid": {"src": ["<s> w1 </s>", "w2 " * 9, "w3"], "tgt": ["W1", "W2", "W3"]}}
    job.train("run", data=data, transforms=["filtertoolong"], src_seq_length=8, valid_steps=1, train_steps=2)
    assert [record["sets"]["valid"]["dropped"] for record in job.metrics("run", "valid")] == [1, 1]
    assert caplog.text.count("leave out 1 of 3 lines (filtertoolong: 1)") == 1
    assert caplog.text.count("of its tokens are <unk>") == 1
    assert caplog.text.count('corpus "valid": its lines have <s> or </s>') == 1


def test_a_decoder_with_nothing_to_start_from_is_refused_before_training(job):
    with pytest.raises(ConfigError, match="nothing to start from"):
        job.train("run", decoder_start_token="")
    assert job.train("run", decoder_start_token="", transforms=["prefix"], tgt_prefix="<t>", train_steps=1)


def test_line_breaks_are_scored_alike_however_they_are_spelled(job, monkeypatch):
    monkeypatch.setattr(Translator, "translate", lambda self, lines: ["W1 W2\nW3 W4\r"] * len(lines))
    data = job.keys["data"] | {"valid": {"src": ["w1", "w2"], "tgt": ["W1 W2\nW3 W4", "W1 W2｟newline｠W3 W4"]}}
    keys = {"transforms": ["characters"], "whitespace": "keep", "src_vocab": None, "valid_metrics": ["BLEU"]}
    job.train("run", data=data, valid_steps=1, train_steps=1, dump_preds=str(job.folder), **keys)
    assert job.metrics("run", "valid")[0]["BLEU"] == pytest.approx(100)
    assert (job.folder / "valid_step_1.txt").read_text() == "W1 W2｟newline｠W3 W4｟return｠\n" * 2


def test_a_check_looks_at_the_validation_sets_and_at_bleus_tokenizer(job, caplog, monkeypatch):
    monkeypatch.setattr("sacrebleu.tokenizers.tokenizer_ja_mecab.MeCab", None)
    data = job.keys["data"] | {"valid": {"src": ["<s> w1 </s>"]}}
    with pytest.raises(ConfigError, match="ja-mecab cannot run"):
        check(load_config(job.config("run", data=data, valid_metrics=["BLEU"], bleu_tokenize="ja-mecab")))
    assert 'corpus "valid": its lines have <s> or </s>' in caplog.text
