"""Line-parallel text, as people save it."""

import gzip
import io
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
import zstandard
from pydantic import ValidationError

from onthefly.corpus.options import CorpusFiles
from onthefly.corpus.sources.compression import open_text
from onthefly.errors import DataError

LINES = ["Grüße aus Köln", "", "猫 が  好き 🐈", " last\tone "]
TEXT = "".join(f"{line}\n" for line in LINES)
SAVED = {
    "no final LF": TEXT[:-1].encode(),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "BOM": TEXT.encode("utf-8-sig"),
    "UTF-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": f"\ufeff{TEXT}".encode("utf-16-be"),
    "UTF-32": TEXT.encode("utf-32"),
    "packed UTF-16": gzip.compress(TEXT.encode("utf-16")),
    "padded gzip": gzip.compress(TEXT.encode("utf-8-sig")) + bytes(100),
    "zstd after a skippable frame": b"P*M\x18\x02\0\0\0ab" + zstandard.compress(TEXT.encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_any_way_of_saving_gives_the_clean_files_lines_and_digest(desk, way):
    desk.write("saved", SAVED[way])
    assert desk.src(path_src="saved") == LINES
    assert desk.open(path_src="saved").digest == desk.open(path_src=desk.write("clean", TEXT)).digest
    with open_text("saved") as file:
        assert file.read().decode().splitlines() == LINES


@pytest.mark.parametrize("packer", range(4))
def test_compression_is_told_by_content_and_all_members_are_read(desk, packer):
    pack, content = desk.packers[packer], TEXT.encode()
    assert desk.src(path_src=desk.write("a.txt", pack(content[:3]) + pack(b"") + pack(content[3:]))) == LINES
    assert desk.src(path_src=desk.write("plain.gz", TEXT)) == LINES


@pytest.mark.parametrize("packer", range(4))
def test_a_compressed_file_cut_short_anywhere_is_an_error_that_names_it(desk, packer):
    member = desk.packers[packer](TEXT.encode())
    for end in range(1, len(member)):
        with (
            pytest.raises(DataError, match="cut is a truncated"),
            open_text(desk.write("cut", member + member[:end])) as file,
        ):
            file.read()
    with pytest.raises(DataError, match='corpus "news": cut is a truncated'):
        desk.open(path_src="cut")
    assert desk.cached() == []


def test_standard_input_is_read_like_a_file(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SAVED["packed UTF-16"])))
    with open_text("-") as file:
        assert file.read().decode() == TEXT


def test_only_lf_ends_a_line(desk):
    desk.write("src", "a\rb\nc\u2028d\x85e\x0cf\0\n")
    assert desk.pairs(path_src="src", path_tgt=desk.write("tgt", "x\ny\n")) == [
        ("a\rb", "x"),
        ("c\u2028d\x85e\x0cf\0", "y"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "a has no lines"),
        (b"\xef\xbb\xbf", "a has no lines"),
        (gzip.compress(b"", mtime=0), "a has no lines"),
        (b"one line\r" * 1000, r"a has 1,000 carriage returns \(CR\) and no line feed"),
        ("да нет\nда\nнет\n".encode("utf-16-le"), "UTF-16 without a byte order mark"),
        ("a\nb\n".encode("utf-16") + b"\x00\xd8\n\x00", "a, line 3: not valid UTF-8"),
        (b"PAR1\x15\x04\x15\xff", "Parquet"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
    ],
    ids=range(8),
)
def test_a_file_that_is_not_lines_of_text_is_refused_with_the_cause(desk, content, message):
    with pytest.raises(DataError, match=f'corpus "news": .*{message}'):
        desk.open(path_src=desk.write("a", content))


def test_unequal_sides_give_both_paths_and_counts(desk):
    with pytest.raises(DataError) as error:
        desk.open(path_src=desk.write("train.en", "a\n" * 29_000), path_tgt=desk.write("train.de", "b\n" * 28_999))
    assert str(error.value) == (
        'corpus "news": train.en has 29,000 lines but train.de has 28,999. Line-parallel files must be equally long.'
    )


def test_a_bad_byte_is_an_error_with_its_line_or_is_skipped_on_both_sides(desk, caplog):
    desk.write("tgt", b"eine Zeile\n" * 69_999 + b"K\xf6ln\n" + b"Ende\n")
    keys = {"path_src": desk.write("src", "a line\n" * 70_001), "path_tgt": "tgt"}
    for _ in range(2):  # the second time, the index is in the cache
        with pytest.raises(DataError, match=r"tgt, line 70,000: not valid UTF-8.*bad_lines: skip"):
            desk.open(**keys)
        lines = desk.open(**keys, bad_lines="skip").read(np.array([70_000, 69_999]))
        assert (lines.src.strings(), lines.tgt.strings()) == (["a line", ""], ["Ende", ""])
        assert {reason: rows.tolist() for reason, rows in lines.skipped.items()} == {"bad line": [False, True]}
    assert "1 of 70,001" in caplog.text


def test_a_corpus_without_one_usable_line_is_an_error(desk):
    with pytest.raises(DataError, match="every line is bad"):
        desk.open(path_src=desk.write("bad", b"\xff\n\xff\n"), bad_lines="skip")
    with pytest.raises(DataError, match="max_line_bytes"):
        desk.open(path_src=desk.write("long", "abcdef\n"), max_line_bytes=5)


@pytest.mark.parametrize("pack", [bytes, zstandard.compress], ids=["plain", "packed"])
def test_max_lines_does_not_look_at_the_rest(desk, pack):
    desk.write("src", pack(b"one\ntwo\n") + pack(b"\xff\n" * 99)[:-2])
    desk.write("tgt", "eins\nzwei\ndrei\n")
    assert desk.pairs(path_src="src", path_tgt="tgt", max_lines=2) == [("one", "eins"), ("two", "zwei")]
    assert desk.open(path_src="tgt", max_lines=99).size == 3


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_an_over_long_line_is_skipped_without_being_held(desk):
    keys = {"path_src": desk.write("a", b"before\n" + b"x" * 40_000_000 + b"\nafter\n"), "max_line_bytes": 1000}
    desk.src(path_src=desk.write("loads the kernels", "a\r\n"))
    assert peak_memory(lambda: desk.open(**keys)) < 5_000_000
    lines = desk.lines(**keys)
    assert lines.src.strings() == ["before", "", "after"]
    assert lines.skipped["long line"].tolist() == [False, True, False]


def test_indexing_ten_times_the_lines_takes_no_more_memory(desk):
    desk.src(path_src=desk.write("loads the kernels", "a\n"))
    desk.write("few", b"a short line\n" * 200_000)
    desk.write("many", b"a short line\n" * 2_000_000)
    assert peak_memory(lambda: desk.open(path_src="many")) < 1.2 * peak_memory(lambda: desk.open(path_src="few"))


def test_a_file_that_unpacks_beyond_the_limit_is_refused(desk):
    with pytest.raises(DataError, match=r"bomb unpacks to more than 1\.00MB.*max_unpacked_bytes"):
        desk.open(path_src=desk.write("bomb", zstandard.compress(b"text\n" * 10**6)), max_unpacked_bytes=10**6)
    assert desk.cached() == []


def test_rows_come_in_the_order_asked_for_in_writable_arrays(desk):
    corpus = desk.open(path_src=desk.write("a", "".join(f"{row}\n" for row in range(5000))))
    rows = np.random.default_rng(0).integers(5000, size=7000)
    lines = corpus.read(rows)
    assert lines.src.strings() == [str(row) for row in rows]
    assert lines.src.values.flags.writeable and lines.tgt is None and not corpus.parallel
    assert corpus.read(rows[:0]).src.strings() == []
    assert corpus.where(1233) == "a, line 1,234"
    with pytest.raises(IndexError):
        corpus.read(np.array([5000]))


def test_lines_of_a_megabyte_are_read_whole(desk):
    lines = ["a" * 1_500_000, "", "b" * 700_000, "c" * 700_000, "d"]
    assert desk.src(path_src=desk.write("a", "\n".join(lines))) == lines


def test_lists_of_strings_are_a_corpus_that_pickles_small(desk):
    src, tgt = [f"source {row}" for row in range(3000)], [f"Ziel {row}" for row in range(3000)]
    pickled = pickle.dumps(desk.open(src=src, tgt=tgt))
    corpus = pickle.loads(pickled)
    assert len(pickled) < 3000
    assert corpus.read(np.array([2999, 0])).tgt.strings() == ["Ziel 2999", "Ziel 0"]
    assert (
        corpus.digest
        == desk.open(path_src=desk.write("s", "\n".join(src)), path_tgt=desk.write("t", "\n".join(tgt))).digest
    )
    assert desk.src(src=["from readlines\n", "two\r\nlines"]) == ["from readlines", "two lines"]
    with pytest.raises(DataError, match="has no lines"):
        desk.open(src=[])


def test_real_corpora_equal_their_files(desk, shared):
    plain, packed = shared / "data/multi30k/train.de", shared / "data/multi30k/train.fr.gz"
    expected = [
        content.decode().split("\n")[:-1] for content in (plain.read_bytes(), gzip.decompress(packed.read_bytes()))
    ]
    assert desk.pairs(path_src=plain, path_tgt=packed) == list(zip(*expected, strict=True))
    windows = shared / "data/ntrex/rus.txt"
    assert desk.src(path_src=windows) == windows.read_bytes().decode().split("\r\n")[:-1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "exactly one of"),
        ({"path_src": "a", "path_tsv": "b"}, "has path_src and path_tsv"),
        ({"path_txt": "a", "path_tgt": "b"}, "path_tgt goes with path_src"),
        ({"path_src": "a", "fields": ["score"]}, "fields goes with path_tsv or path_jsonl"),
        ({"path_tsv": "a", "fields": [3]}, "name it"),
        ({"path_jsonl": "a"}, "needs src_field"),
        ({"path_src": "a", "path_align": "b"}, "source and a target"),
        ({"src": ["a"], "tgt": []}, "src has 1 line but tgt has 0"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        CorpusFiles(**keys)


def test_keys_survive_being_stored_with_their_defaults():
    files = CorpusFiles(path_tsv="a", columns=["2", 1], fields=["score"])
    assert CorpusFiles(**files.model_dump(mode="json")) == files
