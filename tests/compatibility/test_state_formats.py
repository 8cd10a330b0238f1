"""A steered state of format 2, and a distributed checkpoint that the first release wrote."""

import json
from pathlib import Path

import pytest
import torch.distributed.checkpoint as checkpoints
from streams import config, numbered, rows, take, without_wait

import onthefly
from onthefly import Loader
from onthefly.stream.state import STREAM_VERSION

HERE = Path(__file__).parent
pytestmark = pytest.mark.filterwarnings("ignore:.*single process")


def require_same_place(loader, expected):
    assert (loader.stats()["batches"], loader.stats()["tokens"]) == (expected["batches"], expected["tokens"])
    assert {name: counts["lines"] for name, counts in loader.stats()["corpora"].items()} == expected["lines"]
    if expected["stream_version"] == STREAM_VERSION:
        assert [list(row) for row in rows(loader, take(loader, 12))] == expected["rows"]


def test_a_steered_state_of_format_2_goes_on():
    stored = json.loads((HERE / "state2" / "steered.json").read_text())
    loader = Loader(stored["config"])
    loader.load_state_dict(stored["state"])
    require_same_place(loader, stored)


def test_a_distributed_checkpoint_of_the_release_opens_with_its_counts():
    folder = HERE / "release1" / "distributed"
    expected = json.loads((folder / "expected.json").read_text())
    loader = Loader(expected["config"])
    with pytest.raises(onthefly.DataError, match=r"Pass one of these as key: app\.data\."):
        loader.load_distributed_checkpoint(folder)
    with pytest.raises(onthefly.DataError, match="not a distributed checkpoint"):
        loader.load_distributed_checkpoint(folder.parent)
    loader.load_distributed_checkpoint(folder, key="app.data")
    require_same_place(loader, expected)


@pytest.mark.parametrize("names", ["ab", "a", "cab", "bc"])
def test_a_distributed_checkpoint_keeps_the_whole_state_whatever_the_corpora(tmp_path, names):
    def loader_of(names):
        keys = {"transforms": ["filtertoolong"], "src_seq_length": 4, "bucket_size": 20, "batch_size": 3}
        return Loader(config({name: numbered(name, 40) for name in names}, **keys))

    saved, direct, loaded, opened = loader_of("ab"), *(loader_of(names) for _ in range(3))
    take(saved, 6)
    saved.set_weights({"b": 0.3})
    take(saved, 6)
    checkpoints.save({"loader": saved}, checkpoint_id=tmp_path)
    direct.load_state_dict(saved.state_dict())
    checkpoints.load({"loader": loaded}, checkpoint_id=tmp_path)
    opened.load_distributed_checkpoint(tmp_path)
    assert loaded.state_dict() == opened.state_dict() == direct.state_dict()
    assert without_wait(json.loads(json.dumps(loaded.state_dict()))) == without_wait(loaded.state_dict())
    for name in set(names) & {"a", "b"}:
        assert loaded.stats()["corpora"][name]["dropped"] == saved.stats()["corpora"][name]["dropped"] != {}
