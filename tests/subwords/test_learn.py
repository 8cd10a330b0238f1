import io

import pytest
import sentencepiece
from subword_nmt.learn_bpe import learn_bpe

from onthefly.errors import ConfigError, DataError
from onthefly.subwords.learn import learn

LINES = [f"the {a}{b}ing of {b}{a}s" for a in ("ba", "na", "lo", "ké") for b in ("t", "rr", "m")]


def test_bpe_gives_the_merges_of_subword_nmt_in_silence(capfd):
    merges = learn("bpe", LINES, 20, {"min_frequency": 3})
    assert capfd.readouterr() == ("", "")
    expected = io.StringIO()
    learn_bpe(LINES, expected, 20, min_frequency=3)
    assert merges.decode() == expected.getvalue()


def test_bpe_learns_nothing_from_single_letters():
    assert learn("bpe", ["a b"], 5, {}) == b"#version: 0.2\n"


def test_sentencepiece_takes_its_own_options_and_gives_the_same_model_twice(capfd):
    options = {"byte_fallback": True, "model_type": "unigram", "user_defined_symbols": ["<sep>"]}
    model = learn("sentencepiece", LINES, 285, options)
    assert capfd.readouterr() == ("", "")
    assert model == learn("sentencepiece", LINES, 285, options)
    library = sentencepiece.SentencePieceProcessor(model_proto=model)
    assert (len(library), library.encode("<sep>z", out_type=str)[-2:]) == (285, ["<sep>", "<0x7A>"])


@pytest.mark.parametrize(
    ("kind", "size", "options", "message"),
    [
        ("sentencepiece", 5000, {}, r"learn_subwords_size to \d+ or less"),
        ("sentencepiece", 5, {}, r"learn_subwords_size to \d+ or more"),
        ("sentencepiece", 25, {"byte_falback": True}, "byte_falback"),
        ("sentencepiece", 25, {"vocab_size": 30}, "learn_subwords_size"),
        ("bpe", 25, {"byte_fallback": True}, "min_frequency"),
    ],
)
def test_what_cannot_be_learned_is_explained(kind, size, options, message):
    with pytest.raises(ConfigError, match=message):
        learn(kind, LINES, size, options)


def test_no_text_is_explained():
    with pytest.raises(DataError, match="no text"):
        learn("bpe", ["", " "], 10, {})
