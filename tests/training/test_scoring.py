import pytest
import sacrebleu
from streams import config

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
    assert caplog.text.count('corpus "valid": its lines have <s> or </s>') == 1
