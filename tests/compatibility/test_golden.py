"""Digests that pin the stream. A change that alters one must raise `STREAM_VERSION`, and add the new digests."""

import hashlib
from pathlib import Path

import pytest
from streams import config, signatures

from onthefly import Loader
from onthefly.stream.state import STREAM_VERSION

PAIRS = {"path_src": "text.en", "path_tgt": "text.toy"}
MONO = {"path_src": "text.toy"}
BPE = {"src_subword_model": "merges.bpe", "src_subword_alpha": 0.1, "tgt_subword_alpha": 0.2}
UNIGRAM = {"src_subword_model": "unigram.model", "src_subword_alpha": 0.2, "src_subword_nbest": -1}
BART = {"mask_ratio": 0.3, "mask_length": "span-poisson", "replace_length": 1, "insert_ratio": 0.1}
CONFIGS = {
    "words": ({"a": PAIRS}, {"shuffle_block": 4, "epochs": 3, "batch_type": "sents", "batch_size": 16}),
    "bpe": (
        {"a": PAIRS | {"weight": [0.7, 2]}, "b": PAIRS | {"reverse": True}},
        BPE
        | {"schedule": [7], "transforms": ["uppercase", "typos", "bpe", "prefix"], "src_prefix": "<t>", "prob": 0.2},
    ),
    "unigram": (
        {"a": PAIRS, "b": MONO | {"max_lines": 40}},
        UNIGRAM
        | {"tgt_subword_nbest": 4, "mixing": "temperature", "weight_unit": "tokens"}
        | {"transforms": ["reorder", "sentencepiece", "switchout", "tokendrop", "tokenmask"]},
    ),
    "bart": ({"a": MONO}, BPE | BART | {"transforms": ["merge", "bpe", "bart"], "prob": 0.3}),
    "packed": ({"a": MONO}, UNIGRAM | {"model_task": "lm", "pack": 64, "transforms": ["docify", "sentencepiece"]}),
}
DIGESTS = {
    1: {
        "words": "a43122465392c209",
        "bpe": "2de9b26db7bff62c",
        "unigram": "3edc2e6dcd585245",
        "bart": "47da8d843a81ea97",
        "packed": "b71457a79f4a9461",
    }
}


def digest_of(name):
    data, keys = CONFIGS[name]
    loader = Loader(config(data, **{"batch_type": "tokens", "batch_size": 256, "bucket_size": 100} | keys))
    return hashlib.sha256(repr((loader.vocabs.src.tokens, signatures(loader, 30))).encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", CONFIGS)
def test_the_stream_is_that_of_its_version(name, monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / "format1")
    assert digest_of(name) == DIGESTS[STREAM_VERSION][name]
