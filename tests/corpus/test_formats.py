"""TSV, JSON lines, running text and alignments."""

import gzip
import json

import numpy as np
import pytest

from onthefly.errors import DataError


def jsonl(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def test_tsv_gives_the_chosen_columns_and_numbers_without_quoting(desk):
    desk.write("a.tsv", '0.5\t"open\tzu"\r\n\r\n-2e3\tb\t\r\n')
    keys = {"path_tsv": "a.tsv", "columns": [3, 2], "fields": {"score": 1}}
    assert desk.pairs(**keys) == [('zu"', '"open'), ("", ""), ("", "b")]
    assert desk.open(**keys).read(np.array([2, 0])).fields["score"].tolist() == [-2000, 0.5]
    assert desk.lines(path_tsv="a.tsv", columns=2).tgt is None


def test_each_tsv_shard_has_its_own_header(desk):
    desk.write("1.tsv", "\ufeffen\tde\tscore\none\teins\t1\n")
    desk.write("2.tsv", "Score\tDE \ten\n2\tzwei\ttwo\n3\tdrei\tthree\n")
    keys = {"path_tsv": "*.tsv", "columns": ["en", "de"], "fields": ["score"], "max_lines": 2}
    assert desk.pairs(**keys) == [("one", "eins"), ("two", "zwei")]
    assert desk.lines(**keys).fields["score"].tolist() == [1, 2]
    assert desk.open(**keys).where(1) == "2.tsv, line 2"
    assert desk.pairs(path_tsv="1.tsv", header=True) == [("one", "eins")]
    with pytest.raises(DataError, match=r"1\.tsv, line 1: no column 'fr' among \['en', 'de', 'score'\]"):
        desk.open(path_tsv="1.tsv", columns=["en", "fr"])


@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"a\tb", "2 tab-separated fields instead of 3"),
        (b"a\tb\t1\t1", "4 tab-separated fields instead of 3"),
        (b"a\tb\t0,5", "column 3 is '0,5'. It must be a number"),
        (b"a\tb\tnan", "column 3 is 'nan'"),
        (b"\xe4\tb\t1", "not valid UTF-8"),
    ],
)
def test_a_bad_tsv_line_is_named_or_skipped(desk, row, line, message):
    lines = [b"x\ty\t1"] * 2
    lines.insert(row, line)
    keys = {"path_tsv": desk.write("a", b"\n".join(lines)), "fields": {"score": 3}}
    with pytest.raises(DataError, match=f"a, line {row + 1}: {message}"):
        desk.open(**keys)
    assert np.flatnonzero(desk.lines(**keys, bad_lines="skip").skipped["bad line"]).tolist() == [row]


def test_json_fields_may_be_nested_lists_or_hold_line_breaks(desk):
    value = {
        "translation": {"en": "two\r\nlines\n", "de": "🐈"},
        "turns": ["hi", "ho"],
        "messages": [{"content": "ask"}, {"content": "tell"}],
        "a.b": "dotted",
        "meta": {"score": 0.25, "good": True, "label": "3"},
    }
    path = desk.write("a", gzip.compress(jsonl(value).encode()))
    assert desk.pairs(path_jsonl=path, src_field="translation.en", tgt_field="translation.de") == [("two lines", "🐈")]
    keys = {"path_jsonl": path, "src_field": "turns", "tgt_field": "messages.content", "separator": " <sep> "}
    assert desk.pairs(**keys) == [("hi <sep> ho", "ask <sep> tell")]
    assert desk.pairs(path_jsonl=path, src_field="a.b", tgt_field="messages.1.content") == [("dotted", "tell")]
    fields = desk.lines(**keys, fields={"s": "meta.score", "g": "meta.good", "l": "meta.label"}).fields
    assert {name: values.tolist() for name, values in fields.items()} == {"s": [0.25], "g": [1], "l": [3]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "a"', "not valid JSON"),
        ('{"txt": "a"}', r"no field text \(only \['txt'\]\)"),
        ('{"text": null}', "the field text is None"),
        ('{"text": ["a", 1]}', "It must be a string or a list of strings"),
        (r'{"text": "\ud83d"}', "half of a surrogate pair"),
        ('{"text": "a", "x": ' + "[" * 100 + "]" * 100 + "}", "nested more than 100 deep"),
        ("[" * 100_000, "nested more than 100 deep"),
        ('{"text": "a", "x": ' + "1" * 100_000 + "}", "not valid JSON"),
    ],
    ids=range(8),
)
def test_a_bad_json_line_is_named_or_skipped(desk, line, message):
    keys = {"path_jsonl": desk.write("a", jsonl({"text": "[" * 200}) + line), "src_field": "text"}
    with pytest.raises(DataError, match=f"a, line 2: .*{message}"):
        desk.open(**keys)
    assert desk.src(**keys, bad_lines="skip") == ["[" * 200, ""]


def test_the_digest_covers_what_is_read_and_nothing_else(desk):
    def digest(content):
        return desk.open(path_tsv=desk.write("a", content), fields={"score": 3}).digest

    assert digest("a\tb\t1\tunused\n") == digest("a\tb\t1.0\tother\n")
    assert len({digest(line) for line in ("a\tb\t1", "a\tb\t2", "b\ta\t1", "ab\t\t1", "a\tc\t1")}) == 5


@pytest.mark.parametrize("kind", ["folder", "tgz", "zip"])
def test_running_text_is_cut_between_words_and_never_across_documents(desk, kind):
    documents = {
        "d/2.txt": b"one two\r\nthree\r\n\r\nfour five six\r\n",
        "d/10.txt": gzip.compress(b"\nabcdefghijklm n"),
        "d/e": b"",
    }
    if kind == "folder":
        for name, content in documents.items():
            desk.write(f"all/{name}", content)
    else:
        desk.write("all", desk.archive(kind, documents))
    corpus, inside = desk.open(path_txt="all", txt_block_size=10), "all/" if kind == "folder" else "all::"
    assert corpus.read(np.arange(corpus.size)).src.strings() == [
        "one two",
        "three",
        "four five",
        "six",
        "abcdefghij",
        "klm n",
    ]
    assert [corpus.where(row) for row in (2, 4)] == [f"{inside}d/2.txt, line 4", f"{inside}d/10.txt, line 2"]
    assert desk.src(path_txt="all", txt_block_size=10, max_lines=2) == ["one two", "three"]


def test_running_text_needs_no_line_breaks_and_notices_a_new_document(desk):
    desk.write("d/a", "word " * 200_000)
    blocks = desk.src(path_txt="d", max_line_bytes=10_000)
    assert {len(block) for block in blocks[:-1]} == {8189} and " ".join(blocks) == ("word " * 200_000).strip()
    desk.write("d/b", b"good\nb\xe4d")
    with pytest.raises(DataError, match="d/b, line 2: not valid UTF-8"):
        desk.open(path_txt="d")
    assert desk.lines(path_txt="d", bad_lines="skip").skipped["bad line"].tolist() == [False] * len(blocks) + [True]


def test_alignments_come_as_pairs(desk):
    desk.write("align", "0-0 1-11\r\n\n 1-0\t0-0 \n")
    for keys in (
        {"src": ["a b", "c", " d  e"], "tgt": ["x " * 12, "y", "z"]},
        {"path_tsv": desk.write("tsv", f"a b\t{'x ' * 12}\nc\ty\n d  e\tz\n")},
    ):
        links = desk.open(**keys, path_align="align").read(np.array([2, 1, 0])).links
        assert links.lists() == [[1, 0, 0, 0], [], [0, 0, 1, 11]] and links.values.dtype == np.int32


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0-0 2-0", "the link 2-0 is beyond the 2 source and 1 target words"),
        ("0-1", "the link 0-1 is beyond"),
        ("0-0 1", "'0-0 1' is not a list of links"),
        ("0-4294967296", "is not a list of links"),
    ],
)
def test_alignments_are_checked_against_the_words_before_training(desk, line, message):
    keys = {"path_src": desk.write("s", "a b\n" * 9000), "path_tgt": desk.write("t", "x\n" * 9000)}
    keys["path_align"] = desk.write("align", "1-0\n" * 8999 + line)
    for _ in range(2):  # the second time, the result of the check is in the cache
        with pytest.raises(DataError, match=f'^corpus "news": align, line 9,000: .*{message}'):
            desk.open(**keys)
        lines = desk.open(**keys, bad_lines="skip").read(np.array([8999, 0]))
        assert (lines.src.strings(), lines.links.lists()) == (["", "a b"], [[], [1, 0]])
        assert lines.skipped["bad line"].tolist() == [True, False]


def test_alignments_must_be_as_long_as_the_corpus(desk):
    with pytest.raises(DataError, match="has 2 lines but align has 1"):
        desk.open(src=["a", "b"], tgt=["c", "d"], path_align=desk.write("align", "0-0\n"))
