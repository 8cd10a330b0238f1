"""CSV, JSON arrays, files under the wrong key, and input beyond the limits."""

import gzip
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from streams import config, signatures

from onthefly import ConfigError, DataError, Loader

PAIRS = [('She said "stop", twice.', "Sie sagte „Halt“."), ("a b", "c"), ("d", "e f g")]
FRAME = pd.DataFrame(PAIRS, columns=["en", "de"])
FIELDS = {"src_field": "en", "tgt_field": "de"}
UNITS = "".join(f'<tu><tuv lang="en"><seg>{a}</seg></tuv><tuv lang="de"><seg>{b}</seg></tuv></tu>\n' for a, b in PAIRS)
FILES = {
    "path_tsv": ("".join(f"{a}\t{b}\n" for a, b in PAIRS), {}),
    "path_csv": (FRAME.to_csv(index=False), {"columns": ["en", "de"]}),
    "path_jsonl": (FRAME.to_json(orient="records", lines=True), FIELDS),
    "path_json": (FRAME.to_json(orient="records"), FIELDS),
    "path_xml": (f'<?xml version="1.0"?>\n<tmx><header srclang="en"/><body>{UNITS}</body></tmx>', {}),
    "path_sgm": ("<srcset>\n" + "".join(f"<seg>{a}</seg>\n" for a, _ in PAIRS) + "</srcset>", {}),
    "path_parquet": (FRAME.to_parquet(), FIELDS),
}


def test_the_same_corpus_gives_the_same_hashes_and_batches_in_every_format(desk):
    def outcome(keys):
        corpus = desk.open(**keys)
        with Loader(config({"a": keys}, batch_size=2)) as loader:
            return corpus.digest, corpus.raw_digest, signatures(loader, 4)

    sides = {key: desk.write(key, "\n".join(FRAME[name])) for key, name in (("path_src", "en"), ("path_tgt", "de"))}
    corpora = {key: {key: desk.write(key, content), **keys} for key, (content, keys) in FILES.items()}
    corpora["path_sgm"]["path_sgm_tgt"] = desk.write("de", "".join(f"<seg>{b}</seg>" for _, b in PAIRS))
    corpora["table"] = {"table": FRAME, **FIELDS}
    assert {key: outcome(keys) for key, keys in corpora.items()} == dict.fromkeys(corpora, outcome(sides))


@pytest.mark.parametrize("right", FILES)
def test_a_file_under_the_wrong_key_gets_the_right_one_also_from_the_cache(desk, caplog, right):
    desk.write("a", FILES[right][0])
    for key, (_, keys) in (FILES | {"path_src": ("", {}), "path_txt": ("", {})}).items():
        for _ in range(2):
            caplog.clear()
            try:
                desk.open(**{key: "a"}, **keys)
                message = caplog.text
            except DataError as error:
                message = str(error)
            assert not message if key == right else f"with {right}." in message or f"as {right}." in message, key


@pytest.mark.parametrize(
    ("content", "keys", "warning"),
    [
        ("<!DOCTYPE html>\n<p>a</p>", {"path_src": "a"}, "looks like HTML"),
        ('# note\nmsgid "a"\nmsgstr "b"', {"path_src": "a"}, "a gettext catalogue"),
        ("1\n00:00:01,000 --> 00:00:02,000\nHi", {"path_src": "a"}, "looks like subtitles"),
        ("a ||| b\n" * 3, {"path_src": "a"}, 'path_tsv and `delimiter: " ||| "`'),
        ("a\tb\n" * 3, {"path_src": ["a", "a", "a"]}, "The like holds for 2 other files"),
        ('"She said ""stop"" twice."\tb', {"path_tsv": "a"}, "use path_csv"),
        ("a;b;0,5\n" * 3, {"path_csv": "a"}, '`delimiter: ";"`'),
        ("source,target\na,b", {"path_csv": "a"}, "looks like a header"),
        ("Title,\nen,de\na,b", {"path_csv": "a", "header": True}, "Remove what stands above it"),
        ("Title,\nen,de\na,b", {"path_csv": "a"}, "Remove what stands above it"),
        ('a, "b"', {"path_csv": "a"}, "a space before a quoted field"),
        ('"a"\t"b"\n"c"\t"d"\n', {"path_tsv": "a"}, "use path_csv"),
        (",en,de\n0,a,b", {"path_csv": "a", "header": True}, "only numbers in column 1"),
        ("1.07\ta\tb\n1.05\tc\td", {"path_tsv": "a"}, "only numbers in column 1"),
        ("a\t1\n2\t0\nb\t1", {"path_tsv": "a"}, None),
        ("English,German\na,b", {"path_csv": "a"}, "looks like a header"),
        ('{"en": ["a", "b"]}', {"path_jsonl": "a", "src_field": "en"}, "the 2 strings of en make one example"),
        ('{"data": [{"en": "a"}, {"en": "b"}]}', {"path_jsonl": "a", "src_field": "data.en"}, "make one example"),
        ('[\n "a",\n "b"\n]', {"path_src": "a"}, "a JSON list of strings"),
        ('[["a", "b"], ["c", "d"]]', {"path_src": "a"}, "Read it with path_json."),
        ('"Stop," she said.\t"Halt"', {"path_tsv": "a"}, None),
        ("<b>Yes</b>, he said.\n[laughs] No, sir.\n{name}, hello", {"path_src": "a"}, None),
        ('[{"en": "a"}, {"en": "b"}]\n' * 2, {"path_jsonl": "a", "src_field": "en"}, None),
    ],
)
def test_what_would_be_trained_on_by_mistake_gets_one_warning(desk, caplog, content, keys, warning):
    desk.write("a", content)
    desk.open(**keys)
    assert [warning in message for message in caplog.messages] == [True] * bool(warning)


def test_a_published_csv_file_reads_as_in_pandas(desk, shared):
    path, names = shared / "data" / "formats" / "tico19-terms.en-de.csv", ["description", "targetString"]
    expected = pd.read_csv(path, keep_default_na=False)[names].itertuples(index=False, name=None)
    assert desk.pairs(path_csv=path, columns=names) == list(expected)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_csv_as_spreadsheets_save_it(desk, end, encoding):
    rows = ["", "EN;De ;score", '"two\nlines";"ä;""";0.5', ";;", "", "c;d;2"]
    keys = {"path_csv": desk.write("a", end.join(rows).encode(encoding)), "columns": ["en", "de"], "fields": "score"}
    assert desk.pairs(**keys, delimiter=";") == [("two lines", 'ä;"'), ("", ""), ("", ""), ("c", "d")]
    assert desk.open(**keys, delimiter=";").where(3) == "a, line 7"
    with pytest.raises(DataError, match=r"semicolons .* `delimiter: \";\"`"):
        desk.open(**keys)


@pytest.mark.parametrize(
    ("row", "message"),
    [(b"a,b,c", "3 fields instead of 2"), (b'"a"b,c', "text follows a closing"), (b"\xe4,b", "not valid UTF-8")],
)
def test_a_bad_csv_row_is_named_or_skipped(desk, row, message):
    desk.write("a", b'"w\nx",y\n' + row + b"\nx,y\n")
    with pytest.raises(DataError, match=f"a, line 3: {message}"):
        desk.open(path_csv="a")
    assert desk.src(path_csv="a", bad_lines="skip") == ["w x", "", "x"]
    assert desk.src(path_csv="a", max_lines=1) == ["w x"]


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("path_csv", 'en,de\na,b\n"c,d\ne,f\n', "line 3: a quote is never closed"),
        ("path_csv", 'en,de\n"a,b\nc,d\n"e",f\n', "line 2: a quote runs on to line 4"),
        ("path_csv", "sep=;\nen;de\na;b", "line 1: sep= is a hint for Excel"),
        ("path_csv", "My terms\n\nen,de\na,b\n", "The header seems to be line 3"),
        ("path_json", '[{"en": "a", "de": "b"}, {"en": "c"', "record 2: not valid JSON .* cut short"),
        ("path_json", '[{"en": "a", "de": "b"},]', "record 2: not valid JSON"),
        ("path_json", '[{"en": "a", "de": "b"}] [{}]', "goes on after its array"),
        ("path_json", '{\n "data": []}', "does not begin with"),
        ("path_json", b'[{"en": "\xe4", "de": "b"}]', "record 1: not valid UTF-8"),
        ("path_json", "[" * 100_000, "nested more than 100 deep"),
        ("path_json", " [ ] ", "has no lines"),
    ],
    ids=range(11),
)
def test_faults_of_a_whole_file_are_errors_even_if_bad_lines_are_skipped(desk, key, content, message):
    with pytest.raises(DataError, match=message):
        desk.open(**{key: desk.write("a", content)}, **FILES[key][1], bad_lines="skip")


def test_an_excel_file_is_called_one(desk):
    with pytest.raises(DataError, match=r"a is an Excel file\. Save it as CSV"):
        desk.open(path_csv=desk.write("a", desk.archive("zip", {"xl/workbook.xml": b"<workbook/>"})))


def test_a_column_may_hold_the_alignments(desk):
    keys = {"path_tsv": desk.write("a", "a b ||| x y ||| 0-1 1-0\nc ||| z ||| 0-0\n"), "delimiter": " ||| "}
    corpus = desk.open(**keys, align_column=3)
    assert corpus.read(np.arange(2)).links.lists() == [[0, 1, 1, 0], [0, 0]]
    apart = keys | {"path_align": desk.write("links", "0-1 1-0\n0-0\n")}
    with Loader(config({"a": keys | {"align_column": 3}})) as loader, Loader(config({"a": apart})) as expected:
        assert signatures(loader, 2) == signatures(expected, 2) and corpus.digest == desk.open(**apart).digest
    with pytest.raises(DataError, match="b, line 2: the link 0-1 is beyond"):
        desk.open(path_csv=desk.write("b", "en,de,links\na,b,0-1"), align_column="links")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"path_tsv": "a", "columns": [1, 2, 3]}, "columns: it takes a source and a target, but has 3 columns"),
        ({"path_tsv": "a", "align_column": 3, "path_align": "b"}, "both give alignments"),
        ({"path_tsv": "a", "align_column": 3, "columns": 1}, "needs a source and a target column"),
        ({"path_csv": "a", "delimiter": "|||"}, "path_tsv takes several"),
    ],
)
def test_keys_that_contradict_each_other(keys, message):
    with pytest.raises(ConfigError, match=message):
        config({"a": keys})


CAPPED = """
import json, resource, sys
from onthefly.corpus.corpus import open_corpus
from onthefly.corpus.options import CorpusFiles, ReadOptions
from onthefly.errors import DataError
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for keys in json.loads(sys.argv[1]):
    try:
        open_corpus("a", CorpusFiles(**keys), ReadOptions(cache_dir="cache", max_unpacked_bytes=100 << 20))
    except DataError as error:
        print(error)
"""


def test_endless_records_and_bombs_are_refused_under_a_cap_on_memory(desk):
    endless = gzip.compress(b"a" * (1 << 22)) * 1000  # 4 GB
    starts = {
        "path_csv": b'a,b\n"',
        "path_json": b'[{"en": "',
        "path_xml": b"<tmx><tu><tuv><seg>",
        "path_sgm": b"<seg>",
    }
    corpora = [{key: desk.write(key, gzip.compress(start) + endless), **FILES[key][1]} for key, start in starts.items()]
    corpora[0].pop("columns")
    repeats = pa.DictionaryArray.from_arrays(np.zeros(3000, np.int32), ["a" * (1 << 20)])  # 3 GB
    pq.write_table(pa.table({"x": repeats}), "repeats", store_schema=False)
    pq.write_table(pa.table({"x": repeats}), "dictionary")
    pq.write_table(pa.table({"x": pa.nulls(20_000_000, pa.string())}), "nulls", row_group_size=1 << 25)
    corpora += [{"path_parquet": name, "src_field": "x"} for name in ("repeats", "dictionary", "nulls")]
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, json.dumps(corpora)], capture_output=True, text=True, check=False
    )
    remedies = [line.lower().rpartition("raise ")[2].partition(".")[0] for line in done.stdout.splitlines()]
    assert remedies == ["max_line_bytes"] * 4 + ["max_unpacked_bytes"] * 3, done.stdout + done.stderr
