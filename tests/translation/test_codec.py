import pytest
from streams import config, take, texts

import onthefly
from onthefly import Loader
from onthefly.translation.codec import Codec
from onthefly.vocab.planning import open_plan

TAGS = {"src_prefix": "<a>", "tgt_prefix": "<b>", "src_suffix": "<c>", "tgt_suffix": "<d>"}
PAIR = {"src": ["the farmers followed the cat ."], "tgt": ["peltoki miruta serasim ."]}


def codec_of(settings, corpus=None):
    plan = open_plan(settings)
    return Codec(settings, plan.vocabs, plan.assets, corpus)


@pytest.mark.parametrize(
    "chain", ["prefix bpe suffix", "bpe prefix suffix", "reverse bpe prefix", "prefix bpe reverse suffix"]
)
def test_text_is_encoded_as_in_validation_and_its_target_decodes_to_raw_text(noisy, chain):
    model = {"src_subword_model": noisy["src_subword_model"], "src_subword_alpha": 0.5}
    settings = config({"a": PAIR, "valid": PAIR}, transforms=chain.split(), **model, **TAGS)
    (source,), (target,) = (PAIR["tgt"], PAIR["src"]) if "reverse" in chain else PAIR.values()
    codec, (batch,) = codec_of(settings), take(Loader(settings, split="valid"))
    assert codec.encode([source]) == batch.src.tolist()
    assert codec.target_prefix == batch.tgt[0, 1:2].tolist()
    assert codec.decode(batch.tgt[0, 1:-1].tolist()) == target


def test_a_corpus_must_be_chosen_only_if_tags_or_tokenizers_differ():
    noise = {"transforms": ["tokendrop", "prefix", "filtertoolong"]}
    assert codec_of(config({"a": PAIR, "b": PAIR | noise}, transforms=["prefix"], **TAGS)).encode(["cat"])
    tagged = config({"a": PAIR, "b": PAIR | {"src_prefix": "<x>"}}, transforms=["prefix"], **TAGS)
    with pytest.raises(onthefly.ConfigError, match="-transforms_from: a, b"):
        codec_of(tagged)
    loader = Loader(tagged)
    ((tag, *_),) = codec_of(tagged, "b").encode(["cat"])
    assert loader.vocabs.src.tokens[tag] == texts(loader, take(loader, 1))["b", 1, 0][0] == "<x>"


def test_tags_are_compared_on_the_sides_where_they_end_up():
    def backward(**tag):
        return {"a": PAIR | {"src_prefix": "<x>"}, "b": PAIR | {"transforms": ["prefix", "reverse"], **tag}}

    assert codec_of(config(backward(tgt_prefix="<x>"), transforms=["prefix"])).encode(["cat"])
    with pytest.raises(onthefly.ConfigError, match="-transforms_from: a, b"):
        codec_of(config(backward(src_prefix="<x>"), transforms=["prefix"]))
