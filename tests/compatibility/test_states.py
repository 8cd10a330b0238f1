"""States that the first release saved within a bucket go on with the batches that it gave next."""

import json
import logging
from pathlib import Path

import pytest
from compatibility.released import signatures, skip_without_extras

from onthefly import Loader
from onthefly.stream.state import STREAM_VERSION

HERE = Path(__file__).parent
NAMES = (
    *("within_epochs_stage", "after_epochs_stage", "own_function", "own_mixing", "own_class"),
    *("jsonl_line_breaks", "txt", "huggingface"),
)


@pytest.mark.parametrize("name", NAMES)
def test_the_state_resumes_exactly_and_without_a_warning(name, monkeypatch, caplog):
    stored = json.loads((HERE / "release1" / "states" / f"{name}.json").read_text())
    state = stored["state"]
    assert state["untaken"] > 0
    skip_without_extras(stored["config"])
    monkeypatch.chdir(HERE / "format1")
    with caplog.at_level(logging.WARNING, "onthefly"), Loader(stored["config"]) as loader:
        loader.load_state_dict(state)
        assert (loader.stage, loader.stats()["batches"]) == (state["stage"], state["index"])
        following = signatures(loader, len(stored["following"]))
    if state["stream_version"] == STREAM_VERSION:
        assert [line for line in caplog.messages if not line.startswith("Compiling kernels")] == []  # a cold cache
        assert following == stored["following"]
    else:
        assert "this version of onthefly" in caplog.text
