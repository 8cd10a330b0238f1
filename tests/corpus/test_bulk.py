"""Parsing in bulk gives each line the verdict that it gets alone, and each format gives back what was written."""

import csv
import io
import json
from xml.sax.saxutils import escape

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from onthefly.corpus.formats.format import LineBlock, Record, parse_lines
from onthefly.corpus.formats.json_lines import JsonLines
from onthefly.corpus.formats.parsers.columns import ChosenColumns
from onthefly.corpus.formats.parsers.json_scan import scan_json
from onthefly.corpus.formats.tsv import Tsv


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def block_of(lines):
    text = "".join(f"{line}\n" for line in lines).encode()
    return LineBlock(1, text, np.zeros(len(lines), bool), np.zeros(len(lines), bool))


def spelled(records):
    """With the bits of the numbers, which the hash covers."""
    return [(r.place, list(r.texts), [float(number).hex() for number in r.numbers], r.fault) for r in records]


def records_in(block):
    return [
        block.others.get(row)
        or Record(int(place), [side[row].tobytes() for side in block.sides], [column[row] for column in block.numbers])
        for row, place in enumerate(block.places)
    ]


def objects(values):
    keys = st.sampled_from(["a", "b", "n", "t", "t.a", "ab", "", r"\u0061"])
    items = st.lists(st.tuples(keys, values), max_size=4)
    return items.map(lambda pairs: "{" + ", ".join(f'"{key}":{value}' for key, value in pairs) + "}")


ESCAPES = r"\n \" \\ \/ \b \f \r \t \u00e9 \u20AC \u0000 \ud83d\udc08 \ud83d \udc08"
WORDS = '0 -0 -0.0 12 1.5 1e3 2E-2 1e999 NaN 01 1. .5 +1 - true false null "3"'
PIECES = st.sampled_from(["a", " ", "é", "🐈", "x" * 61, *ESCAPES.split()])
STRINGS = st.lists(PIECES, max_size=4).map(lambda pieces: f'"{"".join(pieces)}"')
NUMBERS = st.sampled_from([*WORDS.split(), "9" * 30])
VALUES = st.recursive(
    STRINGS | NUMBERS,
    lambda inner: objects(inner) | st.lists(inner, max_size=3).map(lambda xs: f"[{','.join(xs)}]"),
    max_leaves=5,
)
WHOLE = st.builds('{{"x": {}, "a": {}, "t": {{"a": {}, "b": "z"}}, "n": {}}}'.format, VALUES, STRINGS, STRINGS, NUMBERS)
DAMAGE = st.sampled_from(["", *'{}[],:"\\ \t\r\0e0u', ',"a":1', ',"t":{}', ',"t.a":"y"', "\ufeff"])


@st.composite
def json_lines(draw):
    line = draw(WHOLE | objects(VALUES))
    at = draw(st.integers(0, len(line)))
    return draw(st.sampled_from([line, line[:at] + draw(DAMAGE) + line[at + draw(st.integers(0, 1)) :]]))


def assert_same_verdicts(lines, **keys):
    format, block = JsonLines(path_jsonl="a", **keys), block_of(lines)
    bulk = scan_json(block, *format.plain_fields, lambda line: next(parse_lines([line], format.parse)))
    assert spelled(records_in(bulk)) == spelled(parse_lines(block.lines(), format.parse))
    return bulk


@seeded(150)
@given(st.lists(json_lines(), min_size=1, max_size=5))
@example(['{"a":"b', '"}', "", " ", "[]", '"a"', '{"a":"b"}{}', '{"a":"b","x":' + "[" * 101 + "]" * 101 + "}"])
def test_json_lines_in_bulk_get_the_verdicts_of_pythons_parser(lines):
    assert_same_verdicts(lines, src_field="a")
    assert_same_verdicts(lines, src_field="t.a", tgt_field="t.b", fields=["n"])


def test_no_single_change_to_a_json_line_gets_past_the_bulk_parser():
    line = r'{"x": [1.5e-3, {"a": null}, true, [], {}], "t": {"a": "é\n\ud83d\udc08\u20ac", "b": ""}, "n": -10}'
    signs = ["", *'{}[],:"\\ \t.-+eE0u9tZ;{=']
    changed = [line[:at] + sign + line[at + cut :] for at in range(len(line) + 1) for sign in signs for cut in (0, 1)]
    bulk = assert_same_verdicts([line, *changed], src_field="t.a", tgt_field="t.b", fields=["n"])
    assert 0 not in bulk.others and len(changed) - len(bulk.others) > 500  # so it did vouch for lines


@seeded(150)
@given(
    st.sampled_from(["\t", " ||| ", " ", "é", "||"]),
    st.lists(
        st.lists(st.lists(st.sampled_from([*'a1| \t\r"é', "-0", "nan"]), max_size=2).map("".join), max_size=4),
        min_size=1,
    ),
    st.sampled_from([([0], [], 1), ([1, 0], [], 2), ([0, 1], [2], 3)]),
)
def test_tsv_in_bulk_gets_the_verdicts_of_splitting_each_line(delimiter, rows, places):
    block, chosen = block_of([delimiter.join(row) for row in rows]), ChosenColumns(*places, "{} {}")
    alone = parse_lines(block.lines(), lambda number, line: chosen.record_of(number, line.split(delimiter.encode())))
    assert spelled(records_in(Tsv(path_tsv="a", delimiter=delimiter)._in_bulk(block, chosen))) == spelled(alone)


def written(kind, pairs):
    """A file's content, and the keys that read it."""
    values, fields = [{"t": {"a": a, "b": b}} for a, b in pairs], {"src_field": "t.a", "tgt_field": "t.b"}
    match kind.split():
        case ["csv"]:
            csv.writer(file := io.StringIO()).writerows(pairs)
            return file.getvalue(), {}
        case ["json", indent]:
            return json.dumps(values, indent=int(indent) or None, ensure_ascii=indent == "0"), fields
        case ["jsonl"]:
            return "\n".join(map(json.dumps, values)), fields
        case ["parquet"]:
            pq.write_table(pa.Table.from_pylist(values), file := io.BytesIO(), row_group_size=3)
            return file.getvalue(), fields
    unit = "<trans-unit><source>{}</source><target>{}</target></trans-unit>"
    units = (unit.format(*(escape(text, {"\r": "&#13;"}) for text in pair)) for pair in pairs)
    return f"<xliff>{''.join(units)}</xliff>", {}


TEXTS = st.lists(st.sampled_from([*"a ,\"'\n\r\t<&\\]é🐈\u2028", "\r\n", '},{"t":']), min_size=1, max_size=6).map(
    "".join
)


@pytest.mark.parametrize("kind", ["csv", "json 0", "json 2", "jsonl", "parquet", "xml"])
@seeded(25)
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=8), st.sampled_from([3, 50, 1 << 19]), st.integers(1, 9))
def test_each_format_gives_back_what_was_written(fresh_desk, monkeypatch, kind, pairs, chunk_bytes, most):
    monkeypatch.setattr("onthefly.corpus.sources.source.CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr("onthefly.corpus.sources.source._LONG_LINE", 0)
    desk, (content, keys) = fresh_desk(), written(kind, pairs)
    corpus = desk.open(**{f"path_{kind.split()[0]}": desk.write("a", content)}, **keys, max_lines=most)
    lines = corpus.read(np.arange(corpus.size), raw=True)
    assert list(zip(lines.src.strings(), lines.tgt.strings(), strict=True)) == pairs[:most]
    lists = desk.open(src=[a for a, _ in pairs], tgt=[b for _, b in pairs], max_lines=most)
    assert (corpus.digest, corpus.raw_digest) == (lists.digest, lists.raw_digest)
