"""Slips of the hand, and characters that come along when a config is pasted."""

import pytest

from onthefly import ConfigError, load_config

DATA = "data:\n  a: {path_src: a}\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "c.yaml").write_text(text)
        return load_config(tmp_path / "c.yaml")

    return read


@pytest.mark.parametrize("key", ["gradient_noise", "path_parquets_folder", "use_amp", "lr", "num_epochs_total"])
def test_a_key_that_is_not_close_gets_no_suggestion(read, key):
    with pytest.raises(ConfigError) as error:
        read(f"{DATA}{key}: 1\n")
    assert "Did you mean" not in str(error.value)


@pytest.mark.parametrize(
    ("key", "meant"),
    [("Batch-Size", "batch_size"), ("warmup_step", "warmup_steps"), ("lable_smoothing", "label_smoothing")],
)
def test_a_typo_gets_one(read, key, meant):
    with pytest.raises(ConfigError, match=f"Did you mean {meant}"):
        read(f"{DATA}{key}: 1\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{DATA}seed:\u00a01\n\n\nepochs: 1\n", r"line 3: YAML takes U\+00A0 \(no-break space\)"),
        (f"seed:\u00a01\n{DATA}", r"line 1: YAML takes U\+00A0"),
        (f"{DATA}seed\u00a0: 1\n", r"line 3: YAML takes U\+00A0"),
        (f"{DATA}seed\uff1a1\nepochs: 1\n", r"line 3: YAML takes U\+FF1A"),
        ("data:\n\u00a0\u00a0a: {path_src: a}\n", r"line 2: YAML takes U\+00A0"),
        ("data:\n  a: {path_src: a, weight:\u00a03}\n", r"line 2: YAML takes U\+00A0"),
        (f"{DATA}seed:1\n\n\nepochs: 1\n", "line 3: not valid YAML .* a colon and a space"),
        ("data:\n  a: {path_src: a, weight:3}\n", "line 2: weight:3 has no value"),
        (DATA + "transforms: [{typos: {prob=0.5}}]\n", "line 3: prob=0.5 has no value"),
    ],
)
def test_the_cause_and_its_line_are_named(read, text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


def test_odd_spaces_in_values_and_comments_stay(read):
    assert read("# a\u00a0b\ndata:\n  a: {path_src: a\u00a0b}\n").data["a"].path_src == ["a\u00a0b"]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("  a: {path_src: b}\n", "line 3: a is set again, so its value in line 2 is not used"),
        ("transforms: [prefix]\nsrc_prefix: #de\n", "line 4: src_prefix has no value, because #"),
        ("transforms: [prefix]\nsrc_prefix: \u201c<2de>\u201d\n", "line 4: the curly quotes of src_prefix"),
        ("transforms: [sentencepiece]\nsrc_subword_alpha: 0.1\n", "until src_subword_nbest is -1"),
        ("transforms: [bpe]\ntgt_subword_vocab: v\n", "until tgt_vocab_threshold is 1"),
        ("transforms: [bpe]\nsrc_subword_alpha: 0.1\nseed: 1\nseed: 1\n", ""),
    ],
)
def test_a_value_that_does_nothing_is_a_warning(read, caplog, text, warning):
    read(DATA + text)
    assert warning in caplog.text
    assert len(caplog.records) == bool(warning)
