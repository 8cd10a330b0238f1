"""Nothing is dropped or made unknown in silence."""

import pytest
from streams import config, numbered, rows, take, texts, write_lines

import onthefly
from onthefly import Loader

LONG = "w " * 20
FILTER = {"transforms": ["filtertoolong"], "src_seq_length": 10}


def test_empty_sides_are_dropped_and_counted(caplog):
    loader = Loader(config({"a": {"src": ["a", "", "  ", "b", "c"], "tgt": ["a", "a", "a", "", "c"]}}, epochs=1))
    assert sorted(rows(loader, take(loader))) == [("a", 1, 0), ("a", 5, 0)]
    assert loader.stats()["corpora"]["a"]["dropped"] == {"empty": 3}
    assert "empty side" in caplog.text


def test_an_empty_side_can_be_an_error_that_names_the_line(tmp_path):
    path = write_lines(tmp_path / "text", ["a", "b", " "])
    with pytest.raises(onthefly.DataError, match="text, line 3 has an empty side"):
        take(Loader(config({"a": {"path_src": path}}, skip_empty_level="error")), 1)


def test_bad_lines_are_counted_by_reason(tmp_path):
    (tmp_path / "text").write_bytes(b"a\ncaf\xe9\nb\n")
    loader = Loader(config({"a": {"path_src": str(tmp_path / "text")}}, bad_lines="skip", epochs=1))
    assert sorted(rows(loader, take(loader))) == [("a", 1, 0), ("a", 3, 0)]
    assert loader.stats()["corpora"]["a"]["dropped"] == {"bad line": 1}


def test_dropping_most_lines_is_a_warning(caplog):
    loader = Loader(config({"a": {"src": [LONG] * 99 + ["w"]}}, bucket_size=7, **FILTER))
    assert {row[1] for row in rows(loader, take(loader, 5))} == {100}
    assert 'corpus "a"' in caplog.text
    assert "were dropped (filtertoolong:" in caplog.text


@pytest.mark.parametrize("others", [{}, {"b": numbered("b", 100)}])
@pytest.mark.parametrize("epochs", [0, 1])
def test_dropping_all_lines_is_an_error_and_not_an_endless_loop(tmp_path, others, epochs):
    keys = {"src_vocab": write_lines(tmp_path / "vocab", ["w"]), "max_unknown_rate": 1, "epochs": epochs}
    with pytest.raises(
        onthefly.DataError, match=r'corpus "a": every one of 100 lines was dropped \(filtertoolong: 100'
    ):
        take(Loader(config({"a": {"src": [LONG] * 100}} | others, **FILTER, **keys)), 5)


def test_a_tiny_finite_stream_without_any_batch_is_an_error(tmp_path):
    keys = {"src_vocab": write_lines(tmp_path / "vocab", ["w"]), "epochs": 1}
    with pytest.raises(onthefly.DataError, match="every one of 3 lines was dropped"):
        take(Loader(config({"a": {"src": [LONG] * 3}}, **FILTER, **keys)))


def test_a_vocabulary_of_another_tokenizer_stops_the_start(noisy, tmp_path):
    vocab = write_lines(tmp_path / "other.vocab", [*"abcdefghijklmnopqrstuvwxyz.", "▁", "▁the"])
    with pytest.raises(onthefly.DataError, match=r"\d\d% of the src tokens are unknown .*other.vocab, such as '"):
        take(Loader(noisy | {"src_vocab": vocab}), 1)


def test_tokens_that_a_limit_removed_are_unknown_on_purpose(tmp_path):
    vocab = write_lines(tmp_path / "vocab", ["aa\t3", "bb\t2", "cc\t1"])
    loader = Loader(config({"a": {"src": ["aa bb cc"]}}, src_vocab=vocab, src_vocab_size=5))
    assert texts(loader, take(loader, 1)) == {("a", 1, 0): ["aa", "<unk>", "<unk>"]}
    assert loader.stats()["corpora"]["a"]["unknown"] == 4


def test_noise_differs_by_line_and_by_epoch(noisy):
    corpus = {"src": ["the happy farmers followed the quiet teacher in the village near the young painters ."] * 100}
    loader = Loader(noisy | {"data": {"a": corpus}, "epochs": 2})
    assert len({tuple(tokens) for tokens in texts(loader, take(loader)).values()}) == 200


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mixing": "temprature"}, "Did you mean temperature"),
        ({"transforms": ["wb_noise"]}, "wb_noise.*tokenizer"),
        ({"transforms": ["switchout"], "src_vocab": "missing"}, "Run `onthefly build_vocab`"),
        ({"transforms": ["bpe"], "src_subword_model": "missing"}, "transform bpe: cannot read missing"),
    ],
)
def test_what_cannot_work_is_refused_when_the_loader_is_made(keys, message):
    with pytest.raises(onthefly.OnTheFlyError, match=message):
        Loader(config({"a": numbered("a", 3)}, num_workers=1, **keys))


def test_a_later_stage_that_drops_all_lines_is_an_error_too():
    keys = {"transforms": ["filtertoolong"], "src_seq_length": [30, 10], "schedule": [2]}
    with pytest.raises(onthefly.DataError, match="every one of 100 lines was dropped"):
        take(Loader(config({"a": {"src": [LONG] * 100}}, epochs=50, **keys)), 3)


def test_a_long_run_of_dropped_lines_in_file_order_is_no_error(monkeypatch):
    monkeypatch.setattr("onthefly.stream.checks.MOST_EVIDENCE", 40)
    loader = Loader(config({"a": {"src": [LONG] * 99 + ["w"], "shuffle": False}}, bucket_size=10, **FILTER))
    assert rows(loader, take(loader, 1)) == [("a", 100, 0)]


@pytest.mark.parametrize("joiner", ["merge", "docify"])
def test_bad_lines_are_counted_when_lines_are_joined(tmp_path, joiner):
    (tmp_path / "a").write_bytes(b"one\ntwo\n\xff\nthree\n\xff\n\xff\nfour\n" * 10)
    loader = Loader(config({"a": {"path_src": str(tmp_path / "a")}}, transforms=[joiner], bad_lines="skip", epochs=1))
    take(loader)
    assert loader.stats()["corpora"]["a"]["dropped"] == {"bad line": 30}


def test_fastbpes_codes_split_as_subword_nmts(noisy, tmp_path, caplog):
    with open(noisy["src_subword_model"]) as file:
        merges = file.read().splitlines()[1:]

    def pieces(path):
        keys = {"transforms": ["bpe"], "src_subword_model": path, "src_vocab": noisy["src_vocab"]}
        loader = Loader(config({"a": noisy["data"]["parallel"]}, **keys))
        return texts(loader, take(loader, 3))

    counted = write_lines(tmp_path / "codes", [f"{merge} {900 - rank}" for rank, merge in enumerate(merges)])
    assert pieces(counted) == pieces(noisy["src_subword_model"])
    assert not caplog.records
    assert pieces(write_lines(tmp_path / "headless", merges)) != pieces(counted)
    assert "lacks its first line" in caplog.text
