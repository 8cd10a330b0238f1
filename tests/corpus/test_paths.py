"""Shards, archives and remote files."""

import functools
import gzip
import http.server
import os
import pickle
import resource
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from onthefly.errors import DataError, OnTheFlyError

MEMBERS = {
    "./wmt/b.de": b"drei\n",
    "./wmt/b.en": b"three",
    "wmt/a.en": gzip.compress(b"one\ntwo\n"),
    "wmt/a.de": b"\xef\xbb\xbfeins\r\nzwei\r\n",
}
PAIRS = [("one", "eins"), ("two", "zwei"), ("three", "drei")]


def test_lists_globs_folders_and_variables_name_the_same_shards(desk, monkeypatch):
    for name, content in {
        "10": "c\n",
        "2": gzip.compress(b"a\nb\n"),
        "3": "",
        "sub/1": "d\n",
        ".DS_Store": b"\xff",
    }.items():
        desk.write(f"en/{name}", content)
    os.symlink("..", "en/sub/circle")
    monkeypatch.setenv("HOME", os.getcwd())
    monkeypatch.setenv("SIDE", "en")
    for path in ("en", "~/$SIDE/", ["en/2", "en/1?", "en/*/1"]):
        assert desk.src(path_src=path) == ["a", "b", "c", "d"]
    assert [desk.open(path_src="en").where(row) for row in (1, 2)] == ["en/2, line 2", "en/10, line 1"]
    assert desk.src(path_src=desk.write("odd[1]::name*", "x\n")) == ["x"]


def test_both_sides_of_a_glob_sort_alike(desk):
    for name in ("news.en", "news.de", "news.dev.en", "news.dev.de"):
        desk.write(name, name)
    assert desk.pairs(path_src="*.en", path_tgt="*.de") == [("news.en", "news.de"), ("news.dev.en", "news.dev.de")]


def test_sides_are_checked_shard_by_shard(desk):
    for name, content in {"1.en": "a\nb\n", "2.en": "c\n", "1.de": "a\n", "2.de": "b\nc\n"}.items():
        desk.write(name, content)
    with pytest.raises(DataError, match=r"1\.en has 2 lines but 1\.de has 1"):
        desk.open(path_src="*.en", path_tgt="*.de")
    with pytest.raises(DataError, match=r"path_src names 2 .* path_tgt names 1"):
        desk.open(path_src="*.en", path_tgt="1.de")


def test_max_lines_leaves_later_shards_alone(desk):
    paths = [desk.write("1", "a\n"), desk.write("2", b"b\n\xff\n"), desk.write("3", b"\x1f\x8b")]
    assert desk.src(path_src=paths, max_lines=2) == ["a", "b"]


def test_hundreds_of_shards_need_few_descriptors(fresh_desk):
    desk = fresh_desk()
    for shard in range(300):
        desk.write(f"d/{shard}", f"{2 * shard}\n{2 * shard + 1}\n")
    rows, limits = np.random.default_rng(0).integers(600, size=2000), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 16, limits[1]))
    try:
        lines = pickle.loads(pickle.dumps(desk.open(path_src="d"))).read(rows)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert lines.src.strings() == [str(row) for row in rows]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("missing.en", "cannot find missing.en. Check the path. Relative paths start from /"),
        ("*.fr", r"no file in or matching \*.fr"),
        ("$NO_SUCH_VARIABLE/a", r"variable \$NO_SUCH_VARIABLE is not set"),
        ("pipe", "pipe is a pipe or a device"),
        ("dangling", "cannot read dangling"),
        ("a\0b", "cannot find"),
        ("text::member", "text is truncated, damaged, or not a tar or zip archive"),
    ],
)
def test_a_path_that_leads_to_no_text_is_explained(desk, path, message):
    os.mkfifo("pipe")
    os.symlink("nowhere", "dangling")
    desk.write("text", "a\n")
    with pytest.raises(DataError, match=message):
        desk.open(path_src=path)


@pytest.mark.parametrize("kind", ["tar", "tgz", "tzst", "zip"])
def test_members_of_archives_are_chosen_by_name_glob_or_folder(desk, kind):
    desk.write("x", desk.archive(kind, MEMBERS | {"__MACOSX/wmt/._a.en": b"\xff"}))
    assert desk.pairs(path_src="x::*.en", path_tgt=["x::wmt/a.de", "x::./wmt/b.de"]) == PAIRS
    assert desk.src(path_src="x::wmt/") == ["eins", "zwei", "one", "two", "drei", "three"]
    assert desk.open(path_src="x::*.en").where(2) == "x::wmt/b.en, line 1"
    for path in ("x", "x::train.en"):
        with pytest.raises(DataError, match=r"holds wmt/a\.de, wmt/a\.en, wmt/b\.de, wmt/b\.en\."):
            desk.open(path_src=path)


@pytest.mark.parametrize("kind", ["tar", "tgz", "zip"])
def test_a_truncated_archive_is_an_error_even_between_members(desk, kind):
    whole = desk.archive(kind, MEMBERS)
    for end in (515, 1024, 1100) if kind == "tar" else (len(whole) // 2, len(whole) - 4):
        with pytest.raises(DataError, match=r"x is (a )?truncated"):
            desk.open(path_src=desk.write("x", whole[:end]) + "::*.de")


@pytest.mark.parametrize("kind", ["tgz", "zip"])
def test_nothing_is_written_where_an_archive_says(desk, tmp_path, kind):
    desk.write("x", desk.archive(kind, {"../../escaped": b"a\n", f"{tmp_path}/absolute": b"b\n"}))
    assert desk.src(path_txt="x") == ["a", "b"]
    assert {path.name for path in tmp_path.rglob("*") if path.parent.name != "corpora"} == {
        "data",
        "x",
        "cache",
        "corpora",
    }


class Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, target):
        self.server.downloads.append(self.path)
        target.write(source.read(5 if "cut" in self.path else -1))

    def log_message(self, *arguments):
        """Stay quiet."""


@pytest.fixture
def server(desk, monkeypatch):
    monkeypatch.setattr("onthefly.corpus.sources.download.PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=os.getcwd())) as server:
        server.downloads, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_remote_file_is_fetched_once_and_again_when_it_changes(desk, server):
    desk.write("a.gz", gzip.compress(b"one\ntwo\n"))
    assert desk.src(path_src=f"{server.url}/a.gz") == desk.src(path_src=f"{server.url}/a.gz") == ["one", "two"]
    assert server.downloads == ["/a.gz"]
    for date, line in enumerate(["new", "now"]):
        os.utime(desk.write("a.gz", line), (date, date))
        assert desk.src(path_src=f"{server.url}/a.gz") == [line]


def test_a_web_page_is_not_taken_for_a_corpus(desk, server):
    desk.write("en/1", "one\n")
    desk.write("en/2", "two\n")
    with pytest.raises(DataError, match="is a web page"):
        desk.open(path_src=f"{server.url}/en/")
    assert desk.src(path_src=f"{server.url}/en/*") == ["one", "two"]


@pytest.mark.parametrize("kind", ["tgz", "zip"])
def test_a_remote_archive_serves_from_the_cache_when_its_server_is_gone(desk, server, kind, caplog):
    desk.write("x", desk.archive(kind, MEMBERS))
    keys = {"path_src": f"{server.url}/x::*.en", "path_tgt": f"{server.url}/x::*.de"}
    assert desk.pairs(**keys) == PAIRS and server.downloads == ["/x"]
    server.shutdown()
    server.server_close()
    assert desk.pairs(**keys) == PAIRS and "Using the copy in the cache" in caplog.text


def test_a_failed_download_is_an_error_that_keeps_secrets(desk, server):
    desk.write("cut", "a line\n" * 100)
    for name in ("cut", "missing"):
        with pytest.raises(DataError, match=f"cannot fetch {server.url}/{name}") as error:
            desk.open(path_src=f"{server.url.replace('//', '//me:secret@')}/{name}?token=secret")
        assert "secret" not in str(error.value)


def test_remote_globs_and_folders_are_shards(desk):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    root = f"memory://{Path.cwd().parent.name}"
    memory.pipe({f"{root}/en/10.txt": b"b\n", f"{root}/en/9.txt": b"a\n", f"{root}/en/.hidden": b"\xff"})
    assert desk.src(path_src=f"{root}/en") == desk.src(path_src=f"{root}/*/*.txt") == ["a", "b"]


def test_a_url_without_the_extra_names_it(desk, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(OnTheFlyError, match='the "remote" extra'):
        desk.open(path_src="memory://a")
