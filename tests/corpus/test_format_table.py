"""The table of formats: one from outside the package works as the built-in ones do."""

import gzip
import subprocess
import sys

import pytest
from streams import config, signatures
from toy_format import Cards

from onthefly import ConfigError, DataError, Loader, load_config
from onthefly.config.reference import key_sections
from onthefly.corpus.formats import table


@pytest.fixture
def cards(desk):
    """The keys of a corpus of six cards in two shards, of which one is packed. The fifth card is bad."""
    table.register(Cards)
    desk.write("cards/1", "a\nA\n1\n==\nb|b\nB\n2\n==\nc\nC\n3\n")
    desk.write("cards/2", gzip.compress(b"d\nD\n4\n==\ne\n==\nf\nF\n6\n"))
    yield {"path_cards": "cards", "card_rule": "==", "fields": ["score"]}
    table.formats.cache_clear()
    table.owners.cache_clear()


@pytest.mark.parametrize(("keys", "lines", "num_workers"), [({"max_lines": 4}, 4, 0), ({"bad_lines": "skip"}, 6, 1)])
def test_a_new_format_gives_the_batches_of_the_same_corpus_as_tsv(desk, cards, keys, lines, num_workers):
    desk.write("same.tsv", "".join(["a\tA\t1\n", "b b\tB\t2\n", "c\tC\t3\n", "d\tD\t4\n", "e\n", "f\tF\t6\n"][:lines]))
    same = {"path_tsv": "same.tsv", "fields": {"score": 3}, "bad_lines": "skip"}
    settings = {"batch_type": "sents", "batch_size": 2, "bucket_size": 8, "reverse": True}
    with (
        Loader(config({"a": cards | keys}, num_workers=num_workers, **settings)) as loader,
        Loader(config({"a": same}, **settings)) as expected,
    ):
        assert signatures(loader, 10) == signatures(expected, 10)
        assert loader.vocabs.src.tokens == expected.vocabs.src.tokens


def test_messages_name_the_file_and_the_record(desk, cards):
    with pytest.raises(DataError, match=r"cards/2, card 2: 1 lines instead of 3\. Complete it, or set `bad_lines"):
        Loader(config({"a": cards}))
    corpus = desk.open(**cards, bad_lines="skip")
    assert [corpus.where(row) for row in (2, 3, 5)] == ["cards/1, card 3", "cards/2, card 1", "cards/2, card 3"]


def test_a_new_revision_of_a_format_reads_the_file_again(desk, cards, monkeypatch):
    keys, records = cards | {"max_lines": 1}, Cards.records
    assert desk.src(**keys) == ["a"]
    monkeypatch.setattr(Cards, "records", lambda *given: (r._replace(texts=r.texts[::-1]) for r in records(*given)))
    monkeypatch.setattr(Cards, "revision", 1)
    assert desk.src(**keys) == ["A"]


def test_a_formats_keys_act_as_fields_of_the_corpus():
    loaded = load_config({"data": {"a": {"path_src": "a", "path_tgt": "b"}}})
    assert not loaded.data["a"].model_copy(update={"path_tgt": None}).parallel
    dumped = loaded.model_dump()["data"]["a"]
    assert dumped["path_tsv"] is None and dumped["path_tgt"] == ["b"]


def test_the_cache_tells_options_apart_but_not_the_names_in_the_code(desk, cards):
    desk.write("a", "a\nA\n1\n--\nb\n==\nc\nC\n3\n")
    assert desk.src(path_cards="a", bad_lines="skip") == ["a", ""]
    assert desk.src(path_cards="a", bad_lines="skip", card_rule="==") == ["", "c"]

    class Renamed(Cards):
        key = "path_cards"

        def records(self, file):
            raise AssertionError("it is in the cache")

    with pytest.raises(ValueError, match="path_cards already"):
        table.register(Renamed)
    table.formats.cache_clear()
    table.register(Renamed)
    assert desk.src(path_cards="a", bad_lines="skip") == ["a", ""]


def test_the_keys_of_a_format_are_attributes_and_no_options_of_transforms(cards):
    loaded = config({"a": cards | {"src_prefix": "x"}, "b": {"src": ["hidden"]}}, transforms=["prefix"])
    a, b = loaded.data.values()
    assert (a.path_cards, a.card_rule, a.fields, a.path_src) == (["cards"], "==", {"score": "score"}, None)
    assert (b.path_cards, b.card_rule, b.fields, b.columns) == (None, "--", {}, [1, 2])
    assert a.model_extra == {"src_prefix": "x"} and "hidden" not in repr(loaded)
    assert load_config(loaded.to_dict()) == loaded
    keys = next(key_sections()).fields
    assert (keys["card_rule"].default, keys["card_rule"].about) == ('"--"', "The line between two cards.")


@pytest.mark.parametrize(
    ("corpus", "top", "message"),
    [
        ({}, {}, "exactly one of path_src, path_tsv, path_jsonl, path_txt, src, .*path_cards, but has none"),
        ({"path_src": "a", "card_rule": "="}, {}, "card_rule goes with path_cards, not with path_src"),
        ({"path_src": "a", "fields": "x"}, {}, "fields goes with path_tsv or path_jsonl or .*path_cards"),
        ({"path_cards": "a", "header": True}, {}, "header goes with path_tsv or path_csv, not with path_cards"),
        ({"path_cards": "a", "card_rul": "="}, {}, "Did you mean card_rule"),
        ({"path_cards": "a"}, {"card_rule": "="}, "belongs on a corpus"),
        ({"path_cards": "a", "card_rule": "", "weight": -1}, {}, r"2 problems:\s+data.a.card_rule: .*\s+data.a.weight"),
    ],
)
def test_the_keys_of_a_new_format_are_checked(cards, corpus, top, message):
    with pytest.raises(ConfigError, match=message):
        config({"a": corpus}, **top)


def test_the_options_of_other_formats_may_be_given_at_their_defaults():
    assert not config({"a": {"path_src": "a", "header": "false", "fields": [], "columns": (1, 2)}}).data["a"].header


def test_formats_import_nothing_heavy():
    program = (
        "import sys; from onthefly.corpus.formats.table import formats; formats(); "
        "print(*{'numpy', 'zstandard', 'tqdm', 'pyarrow'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.split() == []
