"""`pack_mode`, `fixed_shape`, and the corpus of each token."""

import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from streams import config, numbered, signatures, take, write_lines

from onthefly import ConfigError, Loader, OnTheFlyError
from onthefly.buckets.rows.fields import FIELDS, BatchField
from onthefly.report.debug.replay import replay

CUTTING = ["split", "concat"]


def documents(name, count=40, longest=70):
    rng = random.Random(name)
    return [" ".join(f"{name}{rng.randrange(50)}" for _ in range(rng.randint(1, longest))) for _ in range(count)]


TEXTS = {"a": documents("a"), "b": documents("b"), "valid": documents("a", 9)}


def settings(**keys):
    data = {name: {"src": lines} for name, lines in TEXTS.items()}
    return config(data, **{"model_task": "lm", "pack": 16, "batch_size": 3, "bucket_size": 20, "epochs": 1} | keys)


def segments(batch):
    """The corpus and line of each segment, and its place in the batch."""
    seen = Counter()
    for row, corpus, line, _ in batch.members.tolist():
        seen[row] += 1
        yield corpus, line, (row, batch.tgt_segments[row] == seen[row])


@pytest.fixture
def numbered_tokens(monkeypatch):
    """A field with each token's position in its whole example, by which the parts can be put together again."""

    def places(part):
        return part.ids["tgt"].with_values(part.ids["tgt"].positions())

    monkeypatch.setitem(FIELDS, "place", BatchField("place", "token", "join", places, "", fill=-1))


@pytest.mark.parametrize("split", ["train", "valid"])
@pytest.mark.parametrize("fixed_shape", [False, True])
@pytest.mark.parametrize("mode", CUTTING)
def test_cutting_neither_loses_nor_repeats_a_token(numbered_tokens, mode, fixed_shape, split):
    loader, parts = Loader(settings(pack_mode=mode, fixed_shape=fixed_shape), split=split), defaultdict(list)
    for batch in loader:
        assert batch.tgt.shape[1] <= 16
        padding = np.arange(batch.tgt.shape[1]) >= batch.tgt_lengths[:, None]
        for found in (batch.tgt == loader.vocabs.tgt.pad, batch.tgt_segments == 0, batch.place == -1):
            assert np.array_equal(found, padding)
        for corpus, line, own in segments(batch):
            assert batch.tgt_positions[own].tolist() == [*range(own[1].sum())]
            parts[loader.corpus_names[corpus], line].append((batch.place[own][0], batch.tgt[own].tolist()))
    tokens = loader.vocabs.tgt.tokens
    assert {key: [tokens[n] for _, ids in sorted(found) for n in ids] for key, found in parts.items()} == {
        (name, line): ["<s>", *text.split(), "</s>"]
        for name in loader.corpus_names
        for line, text in enumerate(TEXTS[name], 1)
    }
    if mode == "split":
        for (name, line), found in parts.items():
            assert len(found) == -(-(len(TEXTS[name][line - 1].split()) + 2) // 16)


def test_concat_pads_only_the_last_row_of_a_bucket():
    lengths = np.concatenate([batch.tgt_lengths for batch in Loader(settings(pack_mode="concat"))])
    assert 0 < (lengths < 16).sum() <= 80 / 20


@pytest.mark.parametrize("mode", CUTTING)
def test_stats_count_the_tokens_that_were_taken_and_a_cut_example_once(mode):
    loader, taken = Loader(settings(pack_mode=mode, fixed_shape=True)), Counter()
    for number, batch in enumerate(loader, 1):
        for corpus, line, (_, inside) in segments(batch):
            taken[loader.corpus_names[corpus], line] += inside.sum()
        stats = loader.stats()
        assert stats["padding"] == pytest.approx(1 - taken.total() / (number * 3 * 16))
        for name, counts in stats["corpora"].items():
            own = [(taken[name, line], len(text.split()) + 2) for line, text in enumerate(TEXTS[name], 1)]
            assert counts["tokens"] == sum(count for count, _ in own)
            assert counts["examples"] == sum(count == whole for count, whole in own)
    assert stats["examples"] == 80


@pytest.mark.parametrize("mode", CUTTING)
def test_a_state_resumes_at_every_batch_of_one_long_document(mode):
    keys = {"model_task": "lm", "pack": 8, "pack_mode": mode, "batch_size": 1, "epochs": 2}
    made = config({"a": {"src": [" ".join(map(str, range(50)))]}}, **keys)
    unbroken, loader = signatures(Loader(made)), Loader(made)
    assert len(unbroken) == 14
    for number in range(1, 14):
        next(loader)
        resumed = Loader(made)
        resumed.load_state_dict(loader.state_dict())
        assert signatures(resumed) == unbroken[number:]


def test_producers_give_the_same_rows():
    keys = {"pack_mode": "concat", "fixed_shape": True}
    with Loader(settings(num_workers=1, **keys), 1, 2) as loader:
        assert signatures(loader) == signatures(Loader(settings(**keys), 1, 2))


@pytest.mark.parametrize("keys", [{"pack_mode": "split"}, {"fixed_shape": True}])
def test_a_state_notices_the_keys(keys):
    assert Loader(settings(**keys)).state_dict() != Loader(settings()).state_dict()


@pytest.mark.parametrize("mode", CUTTING)
def test_the_numbers_of_a_cut_example_go_with_each_part_and_are_summed_once(tmp_path, monkeypatch, mode):
    monkeypatch.setitem(FIELDS, "lines", BatchField("lines", "row", "sum", lambda part: part.chunk.line, ""))
    path = write_lines(tmp_path / "a.jsonl", [f'{{"t": "{text}", "n": {n}}}' for n, text in enumerate(TEXTS["a"], 1)])
    data = {"a": {"path_jsonl": path, "src_field": "t", "fields": {"score": "n"}}}
    batches = take(Loader(config(data, model_task="lm", pack=16, pack_mode=mode, epochs=1, fixed_shape=True)))
    for batch in batches:
        assert batch.member_extra["score"].tolist() == batch.members[:, 2].tolist()
        assert batch.extra["score"].tolist() == batch.line.tolist()  # and so not NaN in an empty row
    assert sum(batch.lines.sum() for batch in batches) == sum(range(41))


def test_windows_are_examples_that_may_be_cut():
    loader = Loader(settings(pack_mode="concat", transforms=[{"window": {"size": 16, "stride": 16}}]))
    words = [len(text.split()) for name in "ab" for text in TEXTS[name]]
    windows = sum(-(-count // 16) for count in words)
    assert sum(batch.tgt_lengths.sum() for batch in loader) == sum(words) + 2 * windows
    assert loader.stats()["examples"] == windows


@pytest.mark.parametrize(
    ("keys", "src", "tgt"),
    [
        ({"pack": 16, "batch_size": 5}, (5, 16), (5, 16)),
        ({"pack": 16, "batch_type": "tokens", "batch_size": 120, "batch_size_multiple": 2}, (6, 16), (6, 16)),
        ({"src_seq_length_trunc": 9, "tgt_seq_length_trunc": 3, "batch_type": "tokens"}, (7, 9), (7, 5)),
        ({"src_seq_length_trunc": 4, "model_task": "lm", "batch_size": 8}, None, (8, 6)),
    ],
)
def test_a_fixed_shape_holds_for_both_splits_and_fillers(keys, src, tgt):
    data = {"a": numbered("a", 53), "valid": numbered("a", 3)}
    made = config(data, fixed_shape=True, epochs=1, bucket_size=20, **keys)
    batches = [batch for rank in range(7) for batch in Loader(made, rank, 7)]
    assert any(batch.filler for batch in batches)
    lines = []
    for batch in [*batches, *Loader(made, split="valid")]:
        for name, field in FIELDS.items():
            if field.layout in ("token", "row") and hasattr(value := getattr(batch, name), "shape"):
                assert value.shape == (tgt[:1] if field.layout == "row" else src if field.side == "src" else tgt)
        assert np.array_equal(batch.row_mask, batch.tgt_lengths > 0)
        if not batch.filler:
            lines += (batch.line[batch.row_mask == 1] if batch.members is None else batch.members[:, 2]).tolist()
    assert sorted(lines) == sorted([*range(1, 54), 1, 2, 3])


def test_validation_says_what_does_not_fit_a_fixed_shape(caplog):
    loader = Loader(settings(fixed_shape=True, pack=40), split="valid")
    assert {batch.tgt.shape for batch in loader} == {(3, 40)}
    too_long = sum(len(text.split()) > 38 for text in TEXTS["valid"])
    assert loader.stats()["corpora"]["valid"]["dropped"] == {"longer than pack": too_long}
    assert f"leaves out what is longer than pack: {too_long}" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"pack_mode": "split", "model_task": "lm"}, "needs the length of a row"),
        ({"pack_mode": "concat", "pack": 8}, "a pair has no known place to cut"),
        ({"fixed_shape": True, "src_seq_length_trunc": 5}, "Set pack, or src_seq_length_trunc and tgt_seq"),
        ({"fixed_shape": True, "pack": 8, "valid_batch_size": 2}, "Remove valid_batch_size"),
        ({"fixed_shape": True, "model_task": "lm", "src_seq_length_trunc": 63, "batch_type": "tokens"}, "not fit"),
    ],
)
def test_keys_that_do_not_go_together_are_named(keys, message):
    with pytest.raises(ConfigError, match=message):
        config({"a": numbered("a", 3)}, **keys)


@pytest.mark.parametrize("output", ["numpy", "torch"])
@pytest.mark.parametrize("keys", [{"pack_mode": "concat", "fixed_shape": True}, {"pack": 0}, {"model_task": "seq2seq"}])
def test_each_token_names_its_corpus(keys, output):
    loader = Loader(settings(output=output, **keys))
    by_id = np.array([{"a": 0, "b": 1}.get(token[0], -1) for token in loader.vocabs.tgt.tokens])
    for batch in loader:
        for side in ("src", "tgt")[batch.src is None :]:
            ids, found = np.asarray(getattr(batch, side)), np.asarray(batch.token_corpus(side))
            words = by_id[ids] >= 0
            assert np.array_equal(found[words], by_id[ids][words])
            assert np.array_equal(found == -1, ids == loader.vocabs.tgt.pad)
    with pytest.raises(OnTheFlyError, match="no side 'source'"):
        batch.token_corpus("source")


@pytest.mark.parametrize("keys", [{"pack_mode": "concat"}, {"pack": 0, "src_seq_length_trunc": 9, "batch_size": 32}])
def test_replay_shows_the_parts_and_no_empty_row(keys):
    made = settings(fixed_shape=True, **keys)
    batch, (_, (shown,)) = next(Loader(made)), replay(made, 1)
    assert [n for member in shown.examples for n in member.ids["tgt"]] == batch.tgt[batch.token_corpus() >= 0].tolist()
    assert all(len(member.tokens["src"]) == len(member.ids["tgt"]) - 2 * (not made.pack) for member in shown.examples)


@pytest.mark.parametrize(("mode", "most"), [("concat", 0.002), ("split", 0.01)])
def test_real_documents_need_little_padding(shared, mode, most):
    data = {path.name: {"path_jsonl": str(path), "src_field": "text"} for path in shared.glob("data/documents/*.zst")}
    keys = {"pack": 2048, "pack_mode": mode, "batch_size": 8, "epochs": 1, "mixing": "sequential"}
    loader = Loader(config(data, model_task="lm", max_unknown_rate=1, **keys))
    take(loader)
    assert loader.stats()["padding"] < most
