"""The example scripts run, and a run in parts ends with the weights of an unbroken one."""

import math
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from streams import TOY, take, texts

import onthefly
from onthefly.cli.vocab_job import build_vocab

pytestmark = [pytest.mark.usefixtures("checkout", "frozen_heap"), pytest.mark.filterwarnings("ignore:::lightning")]


def prepared(name, **keys):
    """An example's config with its vocabulary, and without producers, which take longer to start than a test to run."""
    Path("quick.yaml").write_text(yaml.safe_dump({"extends": f"examples/{name}.yaml", "num_workers": 0} | keys))
    if (config := onthefly.load_config("quick.yaml")).src_vocab:
        build_vocab(config)
    return "quick.yaml"


def assert_same_weights(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)


def test_the_pytorch_loop_learns_and_resumes_exactly(script):
    config = prepared("loop")
    unbroken = script("pytorch_loop", config=config, steps=30, output="unbroken")
    script("pytorch_loop", config=config, steps=11)
    resumed = script("pytorch_loop", config=config, steps=30)
    assert (resumed["done"], resumed["batch"].index) == (11, 29)
    assert_same_weights(resumed["model"], unbroken["model"])
    assert unbroken["loss"] < 0.75 * math.log(len(unbroken["loader"].vocabs.tgt))


def test_lightning_validates_and_resumes_exactly(script):
    pytest.importorskip("lightning")
    flags = {"config": prepared("loop", bucket_size=256), "valid_steps": 4, "save_steps": 2}
    unbroken = script("lightning_loop", steps=10, output="unbroken", **flags)
    for steps in (4, 10):
        resumed = script("lightning_loop", steps=steps, **flags)
        assert resumed["data"].loader.stats()["batches"] == steps
    assert resumed["trainer"].ckpt_path is not None
    assert_same_weights(resumed["module"], unbroken["module"])
    assert math.isfinite(unbroken["trainer"].callback_metrics["valid_loss"])


@pytest.fixture
def t5(hub_file):
    transformers = pytest.importorskip("transformers")
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        hub_file("google-t5/t5-small", file)
    return transformers


def test_t5_gets_its_own_ids_in_sampled_pieces_and_is_scored(script, t5):
    sides = {"path_src": "onthefly/starter/{}.en", "path_tgt": "onthefly/starter/{}.toy"}
    data = {name: {key: path.format(name) for key, path in sides.items()} for name in ("train", "valid")}
    data["valid"]["max_lines"] = 2
    config = prepared("t5", batch_size=64, bucket_size=64, data=data)
    log = script("t5", config=config, steps=1)["trainer"].state.log_history
    assert [0 < entry["eval_chrf"] < 100 for entry in log if "eval_chrf" in entry] == [True]

    tokenizer = t5.AutoTokenizer.from_pretrained("run/t5")
    english, toy = ((TOY / name).read_text().splitlines() for name in ("train.en", "train.toy"))
    sampled = []
    for batch in take(onthefly.Loader(config), 10):
        for line, ids, mask, labels in zip(batch.line, *batch.model_inputs().values(), strict=True):
            best = tokenizer(f"translate English to Toy: {english[line - 1]}").input_ids
            assert tokenizer.decode(ids[mask > 0]) == tokenizer.decode(best)
            assert labels[labels != -100].tolist() == tokenizer(toy[line - 1]).input_ids
            sampled.append(ids[mask > 0].tolist() != best)
    assert any(sampled)


def test_the_readme_trains_with_transformers(t5):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    (code,) = (block for block in re.findall(r"```python\n(.*?)```", readme, re.DOTALL) if "Trainer" in block)
    exec(code.replace("examples/t5.yaml", prepared("t5", batch_size=64, bucket_size=64)), names := {})
    assert names["loader"].stats()["batches"] == names["trainer"].state.global_step == 2


def test_lora_learns_only_what_the_assistant_says(script, hub_file):
    pytest.importorskip("trl")
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        hub_file("HuggingFaceTB/SmolLM2-135M-Instruct", file)
    config = prepared("chat_lora", batch_size=128)
    trainer = script("chat_lora", config=config, steps=1)["trainer"]
    assert any(weight.any() for name, weight in trainer.model.named_parameters() if "lora_B" in name)
    assert Path("run/chat_lora/adapter_model.safetensors").exists()
    labels = next(onthefly.Loader(config)).model_inputs()["labels"]
    *answers, _ = trainer.processing_class.decode(labels[labels >= 0]).split("<|im_end|>")
    assert answers and {answer.strip() for answer in answers} <= set((TOY / "train.toy").read_text().splitlines())


def test_the_steered_mix_follows_the_losses_and_resumes_exactly(script):
    pytest.importorskip("transformers")
    config = prepared("steered_mix", batch_size=128, bucket_size=64)
    unbroken = script("steered_mix", config=config, rounds=2, output="unbroken")
    script("steered_mix", config=config, rounds=1)
    resumed = script("steered_mix", config=config, rounds=2)
    assert_same_weights(resumed["model"], unbroken["model"])

    loader, weights = resumed["loader"], resumed["weights"]
    lines = Counter(corpus for batch in take(loader, 300) for corpus in batch.members[:, 1].tolist())
    assert weights["toy"] / weights["english"] > 1.05
    assert lines[1] / lines[0] == pytest.approx(weights["toy"] / weights["english"], rel=0.03)


def test_skipgram_resumes_exactly_and_writes_its_vectors(script):
    config = prepared("skipgram", bucket_size=256)
    unbroken = script("skipgram", config=config, steps=20, output="unbroken")
    script("skipgram", config=config, steps=7)
    assert_same_weights(script("skipgram", config=config, steps=20)["model"], unbroken["model"])
    assert unbroken["loss"] < 6 * math.log(2)  # where it starts
    vectors = [line.split() for line in Path("run/skipgram/vectors.txt").read_text().splitlines()]
    assert {word for word, *_ in vectors} == set((TOY / "train.en").read_text().split())
    assert {len(vector) for vector in vectors} == {1 + 64}


def test_skipgram_thins_frequent_words_by_the_formula():
    config = onthefly.load_config(prepared("skipgram"), epochs=1)
    loader = onthefly.Loader(onthefly.load_config(config, transforms=config.transforms[:1]))
    kept = Counter(word for words in texts(loader, take(loader)).values() for word in words)
    vocabulary = loader.vocabs.src
    for word, count in Counter((TOY / "train.en").read_text().split()).items():
        expected = count * min(1, math.sqrt(500 / vocabulary.counts[vocabulary.ids[word]]))
        assert kept[word] == pytest.approx(expected, abs=4 * math.sqrt(expected))


def test_skipgram_gives_each_word_its_neighbours_within_an_even_random_reach():
    line = " ".join(map(str, range(1000)))
    transforms = [{"examples/skipgram_transforms.py:contexts": {"window": 3}}]
    settings = {"data": {"numbers": {"src": [line]}}, "transforms": transforms, "share_vocab": True}
    loader = onthefly.Loader(settings | {"epochs": 1, "num_workers": 0, "output": "numpy"})
    tokens, reaches = loader.vocabs.src.tokens, {}
    for batch in loader:
        for (word,), ids, length in zip(batch.src, batch.tgt, batch.tgt_lengths, strict=True):
            centre, around = int(tokens[word]), [int(tokens[number]) for number in ids[1 : length - 1]]
            reaches[centre] = reach = max(abs(other - centre) for other in around)
            assert around == [other for other in range(1000) if 0 < abs(other - centre) <= reach]
    assert len(reaches) == 1000
    assert np.bincount(list(reaches.values())) / 1000 == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.05)
