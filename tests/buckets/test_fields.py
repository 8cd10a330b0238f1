"""The table of batch fields."""

import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch
from streams import config, numbered, take, write_lines

from onthefly import Batch, ConfigError, Loader, OnTheFlyError
from onthefly.buckets.rows.fields import FIELDS, BatchField

ROOT = Path(__file__).parents[2]
TOY_FIELDS = """
import numpy as np

from onthefly.buckets.rows.fields import FIELDS, BatchField


def halves(part):
    tgt = part.ids["tgt"]
    return tgt.with_values(tgt.values / 2) if part.corpus == 0 else None


FIELDS["halves"] = BatchField("halves", "token", "join", halves, "Half of each id.", dtype=np.float32, fill=-0.5)
FIELDS["quarters"] = BatchField("quarters", "row", "sum", lambda part: part.chunk.line / 4, "", dtype=np.float64)


def unchanged(example, rng):
    return example
"""


@pytest.fixture
def toy_fields(tmp_path):
    """A transform whose file adds two fields, so that producers import them too."""
    (tmp_path / "toy.py").write_text(TOY_FIELDS)
    before = dict(FIELDS)
    yield f"{tmp_path}/toy.py:unchanged"
    FIELDS.clear()
    FIELDS.update(before)


@pytest.mark.parametrize(("pack", "num_workers"), [(0, 0), (16, 0), (16, 1)])
def test_a_field_of_floats_is_added_from_outside(toy_fields, pack, num_workers):
    data = {"a": numbered("a", 30), "b": numbered("b", 30) | {"transforms": []}}  # so that they share no chunk
    keys = {"pack": pack, "num_workers": num_workers, "epochs": 1, "batch_size": 4, "output": "torch"}
    with Loader(config(data, transforms=[toy_fields], **keys)) as loader:
        batches = take(loader)
    for batch in batches:
        halves, quarters = torch.full(batch.tgt.shape, -0.5), torch.zeros(len(batch.line), dtype=torch.float64)
        alone = torch.stack([torch.arange(len(batch.line)), batch.corpus, batch.line, batch.epoch], 1)
        for number, (row, corpus, line, _) in enumerate(members := batch.members if pack else alone):
            segment = int((members[: number + 1, 0] == row).sum())
            own = batch.tgt_segments[row] == segment if pack else batch.tgt[row] != loader.vocabs.tgt.pad
            if corpus == 0:
                halves[row, own] = batch.tgt[row, own] / 2
            quarters[row] += line / 4
        torch.testing.assert_close((batch.halves, batch.quarters), (halves, quarters))
        assert batch.to("meta").halves.is_meta
    assert sum(batch.quarters.sum() for batch in batches) == 2 * sum(range(31)) / 4


def test_a_field_says_what_packing_does_with_it(monkeypatch):
    with pytest.raises(ValueError, match="packed by one of"):
        BatchField("toy", "row", "join", None, "")
    monkeypatch.setitem(FIELDS, "toy", BatchField("toy", "row", "refuse", lambda part: part.chunk.line, ""))
    with pytest.raises(ConfigError, match=r"batch\.toy needs one example in each row"):
        next(Loader(config({"a": numbered("a", 5)}, pack=32)))


def test_a_field_of_tokens_must_have_the_shape_of_its_side(monkeypatch):
    monkeypatch.setitem(FIELDS, "bare", BatchField("bare", "token", "join", lambda part: part.chunk.tgt, ""))
    with pytest.raises(ValueError, match="bare must have a value for each token"):
        next(Loader(config({"a": numbered("a", 3)})))


def test_packed_rows_keep_the_numbers_of_every_example(tmp_path):
    path = write_lines(tmp_path / "a.tsv", ["a\tb\t0.1", "a a\tb b\t0.5", "a\tb\t0.9"])
    data = {"a": {"path_tsv": path, "fields": {"score": 3}}, "b": {"src": ["c"] * 3}}
    (batch,) = Loader(config(data, pack=64, epochs=1))
    expected = [np.nan if corpus else [0.1, 0.5, 0.9][line - 1] for _, corpus, line, _ in batch.members]
    np.testing.assert_array_equal(batch.member_extra["score"], expected)
    assert (len(expected), batch.extra["score"].tolist()) == (6, [0.5])


@pytest.mark.parametrize("call", [lambda batch: batch.to("cpu"), Batch.pin_memory])
def test_numpy_batches_say_why_they_cannot_move(call):
    with pytest.raises(OnTheFlyError, match="Remove output: numpy"):
        call(next(Loader(config({"a": numbered("a", 5)}))))


def test_the_class_and_the_reference_page_have_the_fields_of_the_table():
    assert {field.name for field in fields(Batch)} == {"index", "filler", "loss_mask", *FIELDS}
    page = subprocess.run([sys.executable, ROOT / "tools/batch_reference.py"], capture_output=True, check=True).stdout
    assert page == (ROOT / "docs/reference/batch.md").read_bytes(), "run `make docs`"
