"""What every registered transform promises. A new one needs only an entry among the cases."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import subword_cases
from extras import missing_libraries
from streams import TOY, rows, signatures, take, texts, write_lines
from transform_cases import CASES

import onthefly
from onthefly import Loader
from onthefly.buckets import pipeline
from onthefly.chain import registry
from onthefly.translation.codec import Codec
from onthefly.vocab.planning import open_plan

NAMES = [name for name, kind in registry.built_in().items() if not kind.fills_template]  # see test_prompts.py
TAG = "<Tag>"
ONE_SIDED = {"duplicate_mono", "morfessor_em_taboo", "morfessor_em_taboo_reordered", "taboo"}
SCRIPT = """
import json, sys
from onthefly import Loader
from streams import signatures
print(json.dumps({name: signatures(Loader(settings)) for name, settings in json.load(sys.stdin).items() if settings}))
"""


@pytest.fixture(scope="module")
def all_settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    src, tgt = ((TOY / name).read_text().splitlines()[:90] for name in ("valid.en", "valid.toy"))
    src = [line.replace("the ", f"{TAG} The ", 1) if number % 2 else line for number, line in enumerate(src)]
    tgt = [f"{line} {TAG}" if number % 2 else line for number, line in enumerate(tgt)]
    pairs = [
        *zip(src, tgt, strict=True),
        ("cat", "miru"),
        ("", "miru"),
        ("cat", ""),
        (TAG, TAG),
        ("a", "m"),
        (" ", " "),
    ]
    path = write_lines(folder / "text.tsv", [f"{a}\t{b}\t{number % 10 / 10}" for number, (a, b) in enumerate(pairs)])
    links = write_lines(folder / "links", ["0-0" * bool(a.strip() and b) for a, b in pairs])
    tokenizers = subword_cases.cases(folder, [line.replace(TAG, "") for pair in pairs for line in pair])
    models = {key: value for key, value in tokenizers["bpe"][1].items() if key.endswith("_model")}
    settings = {}
    for name, (chain, options) in (CASES | tokenizers).items():
        settings[name] = None
        if not missing_libraries(chain):
            corpus = {"path_tsv": path, "fields": {"score": 3}, "columns": [1] if name in ONE_SIDED else [1, 2]}
            corpus |= {"path_align": links} if registry.find(name).needs_alignment else {}
            settings[name] = (models if "bpe" in chain else {}) | options | {
                "data": {"a": corpus, "valid": corpus},
                "transforms": chain,
                "default_specials": ["<unk>", "<blank>", "<s>", "</s>", TAG],
                "share_vocab": True,
                "epochs": 2,
                "num_workers": 0,
                "output": "numpy",
            }  # fmt: skip
    return settings


@pytest.fixture(scope="module", params=NAMES)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def plan(all_settings, name):
    if all_settings[name] is None:
        pytest.skip(f"{name} needs an extra")
    return open_plan(onthefly.load_config(all_settings[name]))


@pytest.fixture(scope="module")
def from_another_process(all_settings):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTHONHASHSEED": "7"}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], input=json.dumps(all_settings), env=environment, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def changed(plan, **keys):
    return open_plan(onthefly.load_config(plan.config, **keys), plan.vocabs)


def test_the_stream_is_the_same_in_another_process_and_in_smaller_chunks(plan, name, from_another_process, monkeypatch):
    expected = signatures(Loader(plan))
    assert expected == from_another_process[name]
    monkeypatch.setattr(pipeline, "CHUNK_LINES", 7)
    monkeypatch.setattr("onthefly.tokens.symbols.MAX_SYMBOLS", 3)
    assert signatures(Loader(plan)) == expected


def test_validation_has_no_noise(plan, name):
    def validation(plan):
        loader = Loader(plan, split="valid")
        return sorted(
            (line, batch.src[row, : batch.src_lengths[row]].tolist(), batch.tgt[row, : batch.tgt_lengths[row]].tolist())
            for batch in loader
            for row, line in enumerate(batch.line.tolist())
        )

    expected, corpus = validation(plan), plan.config.to_dict()["data"]["a"]
    assert expected
    # Another name gives other random keys.
    assert validation(changed(plan, seed=99, data={"a": corpus, "other": corpus | {"split": "valid"}})) == expected
    if registry.find(name).when == "train":
        assert (
            validation(changed(plan, transforms=[step for step in plan.config.transforms if step != name])) == expected
        )


def test_translation_takes_a_source_alone_and_keeps_every_line(plan):
    codec = Codec(plan.config, plan.vocabs, plan.assets)
    lines = ["the cat follows the dogs . " * 9, "", "cat", " ", f"{TAG} the cat"]
    encoded = codec.encode(lines)
    assert [bool(ids) for ids in encoded] == [True, False, True, False, True]
    assert encoded == [codec.encode([line])[0] for line in lines]
    assert plan.vocabs.src.ids[TAG] in encoded[-1]
    assert plan.vocabs.src.unk not in encoded[0]


def test_empty_sides_never_reach_a_batch_and_one_token_is_enough(plan, name):
    loader = Loader(plan)
    batches = take(loader)
    assert all(batch.src_lengths.min() >= 1 and batch.tgt_lengths.min() >= 3 for batch in batches)
    if name not in ("merge", "docify", "clean", "filter_field", "filtertooshort"):  # these group line 91, or drop it
        assert ("a", 91, 0) in rows(loader, batches)


def test_reserved_tokens_are_neither_lost_nor_split_nor_drawn(plan, name):
    loader = Loader(plan)
    batches, vocabs = take(loader), plan.vocabs
    for batch in batches:
        for ids, lengths in ((batch.src, batch.src_lengths), (batch.tgt[:, 1:], batch.tgt_lengths - 2)):
            inside = ids[np.arange(ids.shape[1]) < lengths[:, None]]
            tokens = {vocabs.src.tokens[number] for number in inside}
            assert not any(token.startswith("averyunlikely") or "Ta" in token.replace(TAG, "") for token in tokens)
            assert not {vocabs.src.pad, vocabs.src.bos, vocabs.src.unk} & set(inside.tolist())
    if name not in ("merge", "docify", "window", "noise_pair"):  # their rows are not single lines
        for side in ("src", "tgt"):
            for (_, line, _), tokens in texts(loader, batches, side).items():
                assert tokens.count(TAG) == ((line % 2 == 0 and line <= 90) or line == 94), tokens
