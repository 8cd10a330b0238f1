"""What users stored with a release opens in every later one. Each folder holds the files of one format version."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from streams import rows, take

import onthefly
from onthefly.cli.main import main
from onthefly.stream.state import STREAM_VERSION


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format*")), ids=lambda folder: folder.name)
def expected(request, tmp_path, monkeypatch):
    """What the release that wrote the files made of them. The working directory becomes a copy of their folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return json.loads(Path("expected.json").read_text())


def test_the_vocabulary_gives_the_same_ids(expected):
    assert onthefly.Loader("config.yaml").vocabs.src.tokens == expected["tokens"]


def test_the_state_resumes_with_its_counts(expected, caplog):
    loader, state = onthefly.Loader("config.yaml"), json.loads(Path("state.json").read_text())
    loader.load_state_dict(state)
    assert (loader.stats()["batches"], loader.stats()["tokens"]) == (300, expected["consumed_tokens"])
    following = [list(row) for row in rows(loader, take(loader, 5))]
    if state["stream_version"] == STREAM_VERSION:
        assert following == expected["rows"]
    else:
        assert "this version of onthefly" in caplog.text
        assert min(epoch for _, _, epoch in following) >= min(epoch for _, _, epoch in expected["rows"])


def test_the_checkpoint_translates_as_it_did(expected):
    translator = onthefly.Translator("checkpoint.pt", transforms_from="pairs")
    assert translator.translate([*expected["translations"]], beam_size=1) == [*expected["translations"].values()]


def test_training_goes_on_from_the_checkpoint(expected):
    assert main(["train", "-config", "config.yaml", "-train_from", "checkpoint.pt", "-train_steps", "301"]) == 0
    before, after = (torch.load(name, weights_only=True) for name in ("checkpoint.pt", "model_step_301.pt"))
    assert (after["step"], after["loader"]["index"]) == (301, 301)
    assert 0 < max((after["model"][name] - weights).abs().max() for name, weights in before["model"].items()) < 0.05
