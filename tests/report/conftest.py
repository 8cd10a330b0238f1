import json
import logging
from importlib.resources import files

import pytest
import yaml

from onthefly import Loader, load_config
from onthefly.cli.main import main

TOY = files("onthefly") / "starter"


def toy(name, count):
    return (TOY / name).read_text("utf-8").splitlines()[:count]


class Project:
    """A working directory with a noisy config on some of the toy corpus, and the commands as a user runs them."""

    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        self.err = ""

    def write(self, name, lines):
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")

    def lines(self, name):
        return (self.folder / name).read_text("utf-8").split("\n")[:-1]

    def configure(self, **keys):
        path = self.folder / "data.yaml"
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | keys))

    def only(self, data, **keys):
        """Replace the whole config."""
        (self.folder / "data.yaml").write_text(yaml.safe_dump({"data": data, "num_workers": 0, **keys}))

    def run(self, *words, status=0):
        self._capsys.readouterr()
        returned = main([str(word) for word in words])
        out, self.err = self._capsys.readouterr()
        assert returned == status, self.err
        return out

    def debug(self, *words):
        return [json.loads(line) for line in self.run("debug_transforms", "-json", *words).splitlines()]

    def loader(self, rank=0, ranks=1, split="train", **keys):
        return Loader(load_config("data.yaml", output="numpy", **keys), rank, ranks, split)

    @staticmethod
    def rows(loader, batch):
        """(corpus, line, epoch, ids by side) for each row of a batch."""
        sides = [side for side in ("src", "tgt") if getattr(batch, side) is not None]
        return [
            (
                loader.corpus_names[batch.corpus[row]],
                int(batch.line[row]),
                int(batch.epoch[row]),
                {side: getattr(batch, side)[row, : getattr(batch, f"{side}_lengths")[row]].tolist() for side in sides},
            )
            for row in range(len(batch.line))
        ]


@pytest.fixture
def unbuilt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, capsys)
    for name, count in {"train.en": 120, "train.toy": 120, "mono.toy": 40, "valid.en": 9, "valid.toy": 9}.items():
        project.write(name, toy(name, count))
    project.only(
        {
            "pairs": {"path_src": "train.en", "path_tgt": "train.toy", "weight": 3},
            "mono": {"path_src": "mono.toy", "transforms": ["reorder", "bpe", {"prefix": {"src_prefix": "<mono>"}}]},
            "valid": {"path_src": "valid.en", "path_tgt": "valid.toy"},
        },
        transforms=["tokendrop", "bpe", "switchout", "filtertoolong"],
        src_subword_model="subwords.bpe",
        src_subword_alpha=0.2,
        src_seq_length=24,
        learn_subwords=True,
        learn_subwords_size=80,
        src_vocab="vocab.txt",
        share_vocab=True,
        batch_type="tokens",
        batch_size=200,
        seed=5,
    )
    logger = logging.getLogger("onthefly")
    monkeypatch.setattr(logger, "handlers", [])
    level = logger.level
    yield project
    logger.setLevel(level)


@pytest.fixture
def project(unbuilt):
    unbuilt.run("build_vocab")
    return unbuilt
