"""Every format with every place for its files, and with the keys that all formats share."""

import gzip
import io
import json
import os
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from shard_stores import web_store

from onthefly.corpus.cache import names
from onthefly.corpus.cache.folder import Cache
from onthefly.errors import DataError

SHARDS, ROWS, BAD_ROW = 3, 4, 5
FIELDS = {"src_field": "en", "tgt_field": "de", "fields": "score"}
COLUMNS = {"columns": ["en", "de"], "fields": "score", "align_column": "links"}
UNIT = (
    '<tu><prop type="score">{score}</prop><tuv lang="de"><seg>{de}</seg></tuv><tuv lang="en"><seg>{en}</seg></tuv></tu>'
)


def columns(delimiter):
    return lambda rows: "".join(delimiter.join(cells) + "\n" for cells in [rows[0], *map(dict.values, rows)]).encode()


def parquet(rows):
    pq.write_table(pa.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


def sgml(rows):
    """It has no numbers, so its bad row is one that is not UTF-8."""
    return "".join(f"<seg>{row['en']}{'ä' * (row['score'] == 'none')}</seg>\n" for row in rows).encode("latin-1")


FORMATS = {
    "path_tsv": (columns("\t"), COLUMNS),
    "path_csv": (columns(","), COLUMNS),
    "path_jsonl": (lambda rows: "\n".join(map(json.dumps, rows)).encode(), FIELDS),
    "path_json": (lambda rows: json.dumps(rows).encode(), FIELDS),
    "path_parquet": (parquet, FIELDS),
    "path_xml": (
        lambda rows: f"<tmx>{''.join(map(UNIT.format_map, rows))}</tmx>".encode(),
        {"src_lang": "en", "fields": "score"},
    ),
    "path_sgm": (sgml, {}),
}


def shard(key, number, word="one"):
    rows = [
        {"en": f"{word} {row}", "de": f"eins {row}", "score": "none" if row == BAD_ROW else str(row), "links": "0-1"}
        for row in range(number * ROWS, (number + 1) * ROWS)
    ]
    return FORMATS[key][0](rows)


def keys_for(key, paths):
    return {key: paths, **FORMATS[key][1]} | ({"path_sgm_tgt": paths} if key == "path_sgm" else {})


def assert_reads_right(corpus, key, size):
    lines, good = corpus.read(np.arange(corpus.size)), [row != BAD_ROW for row in range(size)]
    assert lines.src.strings() == [f"one {row}" * fine for row, fine in enumerate(good)]
    assert lines.tgt.strings() == [f"{'one' if key == 'path_sgm' else 'eins'} {r}" * ok for r, ok in enumerate(good)]
    assert lines.skipped["bad line"].tolist() == [not fine for fine in good]
    if key != "path_sgm":
        assert lines.fields["score"].tolist() == [row * fine for row, fine in enumerate(good)]
    if "align_column" in FORMATS[key][1]:
        assert lines.links.lists() == [[0, 1] * fine for fine in good]


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    with web_store(tmp_path_factory.mktemp("web") / "served") as store:
        yield store


@pytest.mark.parametrize("key", FORMATS)
def test_shards_from_a_server_and_an_archive_are_read_again_by_a_producer_with_a_bounded_cache(fresh_desk, web, key):
    desk = fresh_desk()
    web.put(f"{key}/0", shard(key, 0))
    web.put(f"{key}/1", gzip.compress(shard(key, 1)))
    paths = [f"{web.url}/{key}/*", desk.write("a.zip", desk.archive("zip", {"2": shard(key, 2)})) + "::2"]
    keys = keys_for(key, paths) | {"shuffle_shards": 2, "max_cache_bytes": 10**6}
    with pytest.raises(DataError, match=rf"{key}/1, (line|row|record) \d: .* `bad_lines: skip`"):
        desk.open(**keys)
    for most in (None, SHARDS * ROWS - 1):
        sent = pickle.dumps(desk.open(**keys, bad_lines="skip", max_lines=most))
        texts = [path for path in Cache(str(desk.cache)).files() if path.parent.name != names.COUNTS]
        assert sum(map(names.remove_unused, texts))
        assert_reads_right(pickle.loads(sent), key, most or SHARDS * ROWS)


@pytest.mark.parametrize("key", FORMATS)
def test_a_touched_file_is_read_on_and_a_changed_one_is_named(fresh_desk, key):
    desk = fresh_desk()
    paths = [desk.write(str(number), shard(key, number)) for number in range(SHARDS)]
    corpus = pickle.loads(pickle.dumps(desk.open(**keys_for(key, paths), bad_lines="skip")))
    os.utime("1", (1, 1))
    assert_reads_right(corpus, key, SHARDS * ROWS)
    desk.write("1", shard(key, 1, "two"))
    with pytest.raises(DataError, match=r"1 .*changed"):
        corpus.read(np.arange(corpus.size))
