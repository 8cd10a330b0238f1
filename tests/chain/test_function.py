"""Transforms of the user's own."""

import numpy as np
import pytest
from streams import config, rows, signatures, take, texts, write_lines

import onthefly
from onthefly import Loader
from onthefly.chain import registry
from onthefly.chain.assets import Assets
from onthefly.translation.codec import Codec

CODE = """
from __future__ import annotations
import numpy as np
import onthefly

@onthefly.transform(when="train", reserves=["<loud>"])
def shout(example, rng, ratio: float = 0.1):
    example.src = ["<loud>" if rng.random() < ratio else word for word in example.src]
    return example

def halves(example, rng):
    if len(example.src) < 2:
        return None
    return [example.replace(src=example.src[:1]), example.replace(src=example.src[1:])]

def twice(example, rng):
    return [example, example]

def same(example, rng):
    return example

def facts(example, rng):
    count = example.vocabs and example.vocabs.src.counts[example.vocabs.src.ids["a"]]
    example.tgt = ["a"] * int(example.src_text.count(" ") + example.fields["n"] + (count or 0))
    return example

def behead(example, rng, realign: bool = True):
    example.src = example.src[1:]
    if realign:
        example.align = [(i - 1, j) for i, j in example.align if i]
    return example

def wrong(example, rng):
    return "text"

class Backwards(onthefly.Transform):
    class Options(onthefly.Options):
        fail_on: int = 0

    def __call__(self, chunk, random):
        assert self.options.fail_on not in chunk.line, "unlucky"
        side = chunk.src
        return chunk.with_sides(src=side.permute(side.offsets[side.rows() + 1] - 1 - side.positions()))
"""


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("code") / "mine.py", [CODE])


def sources(data, transforms, **keys):
    loader = Loader(config({"a": data}, transforms=transforms, epochs=1, batch_size=1000, **keys))
    batches = take(loader)
    found = [texts(loader, [batch]) for batch in batches]
    return loader, batches, {line: tokens for part in found for (_, line, _), tokens in part.items()}


def test_a_function_gets_validated_options_and_a_generator_of_its_own_for_each_example(mine):
    data = {"src": ["w " * 20] * 300}
    _, _, lines = sources(data, [f"{mine}:shout"], ratio="0.25")
    assert np.mean([token == "<loud>" for tokens in lines.values() for token in tokens]) == pytest.approx(
        0.25, abs=0.02
    )
    assert len({tuple(tokens) for tokens in lines.values()}) > 280
    assert sources(data, [f"{mine}:shout"], ratio=0.25, bucket_size=17)[2] == lines
    with pytest.raises(onthefly.ConfigError, match="ratio: input should be a valid number"):
        sources(data, [f"{mine}:shout"], ratio="much")


def test_a_function_marked_for_training_is_skipped_in_validation_and_reproducible_in_a_producer(mine):
    settings = config(
        {name: {"src": ["w w w"] * 50} for name in ("a", "valid")}, transforms=[f"{mine}:shout"], ratio=0.5
    )
    valid = Loader(settings, split="valid")
    assert {tuple(tokens) for tokens in texts(valid, take(valid)).values()} == {("w", "w", "w")}
    with Loader(onthefly.load_config(settings, num_workers=1)) as loader:
        assert signatures(loader, 3) == signatures(Loader(settings), 3)


def test_adding_a_transform_does_not_reseed_the_others(mine):
    data = {"src": ["a b c d e f g"] * 50}
    assert sources(data, ["tokendrop"])[2] == sources(data, [f"{mine}:same", "tokendrop"])[2]


def test_a_function_can_split_and_drop_and_its_children_get_noise_of_their_own(mine):
    loader, batches, _ = sources({"src": ["a b c", "a"]}, [f"{mine}:halves"])
    assert (rows(loader, batches), sorted(batches[0].src_lengths)) == ([("a", 1, 0)] * 2, [1, 2])
    assert loader.stats()["corpora"]["a"]["dropped"] == {"halves": 1}
    _, (batch,), _ = sources({"src": ["w " * 60]}, [f"{mine}:twice", f"{mine}:shout"], ratio=0.5)
    assert batch.src[0].tolist() != batch.src[1].tolist()


def test_an_example_offers_its_text_fields_and_vocabulary(mine, tmp_path):
    data = {"path_tsv": write_lines(tmp_path / "a.tsv", ["a   b\tc\t4"]), "fields": {"n": 3}}
    _, (batch,), _ = sources(data, [f"{mine}:facts"], src_vocab=write_lines(tmp_path / "v", ["a\t20", "b\t1"]))
    assert batch.tgt_lengths.tolist() == [3 + 4 + 20 + 2]


def test_an_end_token_of_a_suffix_passes_through_a_function_and_one_in_the_text_stays_text(mine):
    _, _, lines = sources({"src": ["a </s> a"]}, ["suffix", f"{mine}:same"], src_suffix="</s>")
    assert lines == {1: ["a", "<unk>", "a", "</s>"]}


def test_alignments_follow_a_function_or_it_is_stopped(mine, tmp_path):
    contents = {"path_src": "a b c", "path_tgt": "C B A", "path_align": "0-2 1-1 2-0"}
    data = {key: write_lines(tmp_path / key, [line]) for key, line in contents.items()}
    _, (batch,), _ = sources(data, [f"{mine}:behead"])
    assert sorted(batch.align.tolist()) == [[0, 1, 1], [0, 2, 0]]
    with pytest.raises(onthefly.TransformError, match=r"line 1.*not example.align"):
        sources(data, [f"{mine}:behead"], realign=False)


def test_a_chunk_transform_works_by_reference_or_by_name_and_its_failure_is_traced(mine, monkeypatch):
    data = {"src": ["a b c"] * 40}
    assert sources(data, [f"{mine}:Backwards"])[2][1] == ["c", "b", "a"]
    monkeypatch.setattr(registry, "installed", lambda: {"backwards": f"{mine}:Backwards"})
    with pytest.raises(onthefly.TransformError, match=r'"a", line 23: the transform backwards failed: .*unlucky'):
        sources(data, ["backwards"], fail_on=23)


def test_mistakes_in_a_function_are_named(mine):
    with pytest.raises(onthefly.TransformError, match="must return the example"):
        sources({"src": ["a"]}, [f"{mine}:wrong"])
    with pytest.raises(onthefly.ConfigError, match='has no function "missing"'):
        sources({"src": ["a"]}, [f"{mine}:missing"])
    with pytest.raises(onthefly.ConfigError, match=r"cannot import nowhere\.py"):
        sources({"src": ["a"]}, ["nowhere.py:f"])


def test_translation_imports_only_trusted_code(mine):
    loader = Loader(config({"a": {"src": ["a b"]}}, transforms=[f"{mine}:Backwards"]))
    with pytest.raises(onthefly.ConfigError, match="-trust"):
        Codec(loader.config, loader.vocabs, Assets())
    codec = Codec(loader.config, loader.vocabs, Assets(), trusted=[f"{mine}:Backwards"])
    assert [codec.decode(ids) for ids in codec.encode(["a b", ""])] == ["b a", ""]
