import pickle
from typing import ClassVar

import pytest
from streams import config, numbered, signatures

from onthefly import Loader, Transform
from onthefly.vocab.planning import open_plan


class Counted(Transform):
    made: ClassVar[list[str]] = []

    def __init__(self, options, context):
        super().__init__(options, context)
        self.made.append(context.mode)

    def __call__(self, chunk, random):
        return chunk


@pytest.mark.parametrize("split", ["train", "valid"])
def test_a_chain_is_built_once_at_the_start(split, monkeypatch):
    monkeypatch.setattr(Counted, "made", [])
    data = {"a": numbered("a", 9), "valid": numbered("v", 3)}
    next(Loader(config(data, transforms=[Counted], weight_unit="tokens"), split=split))
    assert Counted.made.count(split) == 1


def test_a_plan_travels_without_its_pipelines():
    plan = open_plan(config({"a": numbered("a", 9)}, transforms=["tokendrop"]), keep=["train"])
    copy = pickle.loads(pickle.dumps(plan))
    assert not copy.ready
    assert signatures(Loader(copy), 5) == signatures(Loader(plan), 5)
