"""OpenNMT-py's way to leave prompts out of the loss."""

import pytest
from text_support import TINY, language_model, rows_of

from onthefly import ConfigError, Loader

tokenizers = pytest.importorskip("tokenizers")
LINES = ["Q: one A: two", "no pattern", "Q: A: twice A: x", "Q: A: a B: b", "Q: empty A: "]
KEYS = {"transforms": ["insert_mask_before_placeholder", "huggingface"], "response_patterns": ["A:", "B:"]}


def learned(settings):
    decode = tokenizers.Tokenizer.from_file(TINY).decode
    pairs = zip(rows_of(settings), rows_of(settings, "loss_mask"), strict=True)
    return [decode([number for number, counts in zip(*pair, strict=True) if counts]) for pair in pairs]


def test_only_what_follows_the_pattern_is_learned_if_that_is_asked_for():
    assert learned(language_model(LINES, zero_out_prompt_loss=True, **KEYS)) == [" two", " b"]
    assert learned(language_model(LINES, **KEYS)) == LINES


def test_the_default_pattern_finds_a_real_line_feed():
    settings = language_model(["one\nResponse : \ntwo"], transforms=KEYS["transforms"], zero_out_prompt_loss=True)
    assert learned(settings) == ["two"]


def test_it_works_on_words_too():
    settings = language_model(
        ["a b Response : ｟newline｠ c d"],
        transforms=KEYS["transforms"][:1],
        src_subword_model=None,
        zero_out_prompt_loss=True,
    )
    loader = Loader(settings)
    batch = next(loader)
    assert [loader.vocabs.tgt.tokens[number] for number in batch.tgt[batch.loss_mask == 1]] == ["c", "d", "</s>"]


def test_the_key_suits_prompt_and_is_refused_where_nothing_marks_one(caplog):
    pairs = {"src": ["one"], "tgt": ["two"]}
    assert learned(language_model(pairs, transforms=["prompt", "huggingface"], zero_out_prompt_loss=True)) == ["two"]
    language_model(pairs, transforms=["prompt", "huggingface"], zero_out_prompt_loss=False)
    assert "zero_out_prompt_loss (prompt and chat never learn a prompt)" in caplog.text
    with pytest.raises(ConfigError, match=r"zero_out_prompt_loss.*the transform prompt"):
        language_model(LINES, zero_out_prompt_loss=True)
