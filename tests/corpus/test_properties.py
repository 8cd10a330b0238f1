"""The readers against slow, obvious twins, and against rubbish. FUZZ=50 in the environment runs 50 times as long."""

import codecs
import json
import os
import re
from contextlib import suppress
from itertools import pairwise, product
from types import SimpleNamespace

import numpy as np
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from onthefly.corpus.formats.parsers.utf8 import is_utf8
from onthefly.corpus.formats.running_text import RunningText
from onthefly.corpus.index.flattening import flattened
from onthefly.corpus.index.links import misaligned, parse_links
from onthefly.corpus.index.scan import BAD, LONG, scan
from onthefly.errors import OnTheFlyError
from onthefly.tokens.ragged import Ragged

FUZZ = int(os.environ.get("FUZZ", "1"))
seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=100 * FUZZ, suppress_health_check=list(HealthCheck)
)

VALID = [
    b"\n",
    b"\n",
    b"\r\n",
    b"\r",
    b" ",
    b"\t",
    b"a",
    b"word",
    b"w" * 70,
    "ä".encode(),
    "\u2028".encode(),
    "🐈".encode(),
    codecs.BOM_UTF8,
]
contents = st.lists(st.sampled_from([*VALID, b"\xc3", b"\x80", b"\xed\xa0\x80"]), max_size=30).map(b"".join)
cuts = st.lists(st.integers(0, 200), max_size=8)


def in_chunks(content, cuts):
    return iter([content[start:end] for start, end in pairwise([0, *sorted(cuts), None])])


def obvious_lines(content, longest):
    """Each line's text and flag."""
    found = []
    for line in content.removesuffix(b"\n").split(b"\n") if content else []:
        line = line.removesuffix(b"\r")
        flag = LONG if len(line) > longest else BAD if "\ufffd" in line.decode(errors="replace") else 0
        found.append(("" if flag else line.decode(), flag))
    return found


def is_old_mac(content):
    return b"\n" not in content and content.count(b"\r") > 1


def test_the_utf8_check_equals_pythons_at_every_boundary_between_byte_classes():
    edges = bytes.fromhex("41 80 8f 90 9f a0 bf c1 c2 df e0 e1 ed ef f0 f3 f4 f5")
    for number, sequence in enumerate(product(edges, edges, edges, b"\x41\x80\xbf\xc2")):
        text = b"a" * (number % 7) ** 3 + bytes(sequence) + b"\n" * (number % 5) ** 3
        assert is_utf8(np.frombuffer(text, np.uint8)) == (text.decode(errors="ignore").encode() == text), text


@seeded
@given(contents, cuts, st.integers(1, 100), st.none() | st.integers(1, 5))
def test_scanning_equals_splitting_however_the_bytes_arrive(content, cuts, longest, most):
    assume(content and not is_old_mac(content))
    blocks, expected = list(scan(in_chunks(content, cuts), "a", longest, most)), obvious_lines(content, longest)[:most]
    assert b"".join(block.text for block in blocks).decode() == "".join(f"{text}\n" for text, _ in expected)
    assert [flag & (BAD | LONG) for block in blocks for flag in block.flags] == [flag for _, flag in expected]
    ends = [match.end() for match in re.finditer(b"\n", content + b"\n")]
    assert [end for block in blocks for end in block.ends] == ends[: len(expected)]


@seeded
@given(
    st.lists(st.tuples(contents, st.integers(0, 7)), min_size=1, max_size=3),
    st.integers(4, 100),
    st.none() | st.integers(1, 9),
)
def test_any_rows_of_any_shards_equal_the_split_files(fresh_desk, shards, longest, most):
    desk, expected = fresh_desk(), []
    for number, (content, packer) in enumerate(shards):
        assume(not is_old_mac(content))
        desk.write(str(number), desk.packers[packer](content) if packer < 4 else content)
        lines = obvious_lines(content.removeprefix(codecs.BOM_UTF8), longest)
        expected += [(text, flag, f"{number}, line {line}") for line, (text, flag) in enumerate(lines, 1)]
    expected = expected[:most]
    assume(any(flag == 0 for _, flag, _ in expected))
    paths = [str(number) for number in range(len(shards))]
    corpus = desk.open(path_src=paths, bad_lines="skip", max_line_bytes=longest, max_lines=most)
    rows = np.random.default_rng(0).integers(len(expected), size=40)
    lines = corpus.read(rows)
    flags = lines.skipped.get("bad line", 0) * BAD + lines.skipped.get("long line", 0) * LONG + 0 * rows
    assert corpus.size == len(expected)
    assert list(zip(lines.src.strings(), flags, map(corpus.where, rows), strict=True)) == [
        expected[row] for row in rows
    ]


cells = st.text(st.characters(codec="utf-8", exclude_characters="\t\n\r\0\ufeff"), max_size=8)


@seeded
@given(
    st.lists(st.tuples(cells, cells, st.floats(allow_nan=False, allow_infinity=False)), min_size=1, max_size=5),
    st.booleans(),
)
def test_what_is_written_as_tsv_or_json_is_read_back(fresh_desk, rows, escaped):
    desk = fresh_desk()
    desk.write("tsv", "".join(f"{score!r}\t{src}\t{tgt}\n" for src, tgt, score in rows))
    desk.write("json", "\n".join(json.dumps({"a": {"b": row}}, ensure_ascii=escaped) for row in rows))
    for lines in (
        desk.lines(path_tsv="tsv", columns=[2, 3], fields={"score": 1}),
        desk.lines(path_jsonl="json", src_field="a.b.0", tgt_field="a.b.1", fields={"score": "a.b.2"}),
    ):
        assert list(zip(lines.src.strings(), lines.tgt.strings(), lines.fields["score"], strict=True)) == rows


@seeded
@given(st.lists(st.sampled_from(VALID), max_size=30).map(b"".join), cuts, st.integers(1, 40))
def test_blocks_hold_as_many_whole_words_as_fit(content, cuts, size):
    text, expected = content.decode().replace("\r\n", "\n").removesuffix("\r"), []
    for match in re.finditer(rf"[^ \n](?:.{{0,{size - 1}}}(?=[ \n]|\Z)|.{{{size - 1}}})", text, re.DOTALL):
        expected.append((match[0].replace("\n", " ").rstrip(" "), 1 + text.count("\n", 0, match.start())))
    records = RunningText(txt_block_size=size).records(SimpleNamespace(chunks=lambda: in_chunks(content, cuts)))
    blocks = [(record.texts[0].decode(), record.place) for record in records]
    assert [(block.strip(" \n").replace("\n", " "), place) for block, place in blocks] == expected
    assert not expected or "".join(block for block, _ in blocks) == text


link_lines = st.lists(st.sampled_from(["0-0 ", "1-0 ", "0-2", " ", "\t", "-", "1", "9" * 9, "p", "٣"]), max_size=6).map(
    "".join
)


@seeded
@given(st.lists(st.tuples(link_lines, st.text("a ", max_size=7), st.text("b ", max_size=7)), max_size=6))
def test_links_equal_a_regular_expression(rows):
    links, wrong = [], []
    for line, src, tgt in rows:
        matches = [re.fullmatch(r"0*([0-9]{1,9})-0*([0-9]{1,9})", word) for word in line.split()]
        pairs = [(int(match[1]), int(match[2])) for match in matches] if all(matches) else []
        links.append([number for pair in pairs for number in pair])
        wrong.append(not all(matches) or any(i >= len(src.split()) or j >= len(tgt.split()) for i, j in pairs))
    sides = [Ragged.from_strings(row[side] for row in rows) for side in range(3)]
    assert parse_links(sides[0])[0].lists() == links
    assert misaligned(*sides).tolist() == wrong


def damaged(content, random):
    content = bytearray(content)
    for _ in range(random.integers(1, 4)):
        at = random.integers(min(len(content), 2100) + 1)
        splice = [b"", random.bytes(1), random.bytes(4), b"\xff" * 4, b"\0" * 4, b"\n", b"\t", b"[", b'"', b"-"][
            random.integers(10)
        ]
        content[at : at + [0, len(splice), len(splice), 7, 10**6][random.integers(5)]] = splice
    return bytes(content)


def test_every_damaged_file_gives_valid_lines_or_an_error_for_the_user(fresh_desk):
    desk, random, text = fresh_desk(), np.random.default_rng(1), "one zwei\ndrei ßä\n"
    members = {"d/a.en": text.encode(), "d/" + "long" * 30: desk.packers[0](text.encode())}
    value = json.dumps({"t": {"en": "a\\🐈", "de": [{"x": "b"}, {"x": "c"}]}, "n": 1.5e3})
    samples = [
        *((pack(text.encode()), {"path_src": "a"}) for pack in desk.packers),
        *(
            (text.encode(encoding), {key: "a"})
            for encoding in ("utf-8-sig", "utf-16", "utf-32")
            for key in ("path_src", "path_txt")
        ),
        *(
            (desk.archive(kind, members), keys)
            for kind in ("tar", "tzst", "zip")
            for keys in ({"path_src": "a::d"}, {"path_txt": "a"})
        ),
        (b"en\tde\tn\na\tb\t1\nc\td\t2\n", {"path_tsv": "a", "columns": ["en", 2], "fields": ["n"]}),
        (b"a\tb\t1\nc\td\t2\n", {"path_tsv": "a", "fields": {"n": 3}}),
        (
            f"{value}\n{value}\n".encode(),
            {"path_jsonl": "a", "src_field": "t.en", "tgt_field": "t.de.x", "fields": ["n"]},
        ),
        (b"0-0 1-1\n0-0\n", {"src": ["a b", "c"], "tgt": ["d e", "f"], "path_align": "a"}),
    ]
    results = 0
    for attempt, (content, keys) in product(range(30 * FUZZ), samples):
        fresh_desk().write("a", damaged(content, random))
        with suppress(OnTheFlyError):
            lines = desk.lines(**keys, bad_lines=["error", "skip"][attempt % 2])
            assert not any("\n" in line for line in lines.src.strings())
            results += 1
    assert 0 < results < 30 * FUZZ * len(samples)


@seeded
@given(
    st.lists(
        st.sampled_from(["a", "x", "::", "/", "*", "**", "[", "]", "?", "$", "{", "}", "\0", "\ud800", "z" * 300]),
        max_size=6,
    )
)
def test_every_path_gives_lines_or_an_error_for_the_user(fresh_desk, parts):
    desk = fresh_desk()
    desk.write("a/a", "line\n")
    desk.write("x", desk.archive("zip", {"a/x": b"line\n"}))
    with suppress(OnTheFlyError, ValidationError):
        assert set(desk.src(path_src="./" + "".join(parts))) == {"line"}


@given(st.lists(st.text("a \r\n"), min_size=1), st.booleans())
def test_flattening_equals_its_rule_on_strings(texts, running):
    def rule(text):
        return (text.strip(" \n") if running else text.replace("\r\n", "\n").rstrip("\n")).replace("\n", " ")

    assert flattened(Ragged.from_strings(texts), running).strings() == [*map(rule, texts)]


def test_the_cache_keeps_white_space_and_hashes_it_apart(desk):
    text = "\n  def f():\n\treturn  1\n\n"
    blocks = desk.open(path_txt=desk.write("a", text), txt_block_size=7)
    assert "".join(blocks.read(np.arange(blocks.size), raw=True).src.strings()) == text
    broken, spaced = desk.open(src=["a\nb"]), desk.open(src=["a b"])
    assert broken.read(np.array([0]), raw=True).src.strings() == ["a\nb"]
    assert broken.digest == spaced.digest == spaced.raw_digest != broken.raw_digest
