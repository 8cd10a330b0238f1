"""Thousands of files: maps, helpers, and a cache that is touched, damaged or without locks."""

import errno
import fcntl
import gzip
import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from streams import config, signatures

import onthefly
from onthefly.cli.main import main
from onthefly.corpus.cache import mapping, names
from onthefly.corpus.cache.folder import Cache
from onthefly.corpus.cache.room import CacheFull
from onthefly.corpus.corpus import open_corpora
from onthefly.corpus.index import helpers, shard_set
from onthefly.corpus.index.indexer import Indexer
from onthefly.corpus.options import CorpusFiles, ReadOptions
from onthefly.errors import DataError


def write_shards(desk, count, folder="d", pack=bytes):
    """Returns all lines."""
    shards = [[f"{folder} {number} {line}" for line in range(3)] for number in range(count)]
    for number, lines in enumerate(shards):
        desk.write(f"{folder}/{number}", pack("\n".join(lines).encode()))
    return [line for lines in shards for line in lines]


def maps_below(folder):
    return Path("/proc/self/maps").read_text().count(str(folder))


def test_more_shards_than_maps_are_read_even_after_the_cache_is_cleaned(fresh_desk, monkeypatch, tmp_path):
    desk, before = fresh_desk(), mapping.maps_in_use()
    monkeypatch.setattr(mapping, "MOST_PINS", before + 10)
    monkeypatch.setattr(mapping, "MOST_MAPS", before + 40)
    monkeypatch.setattr(shard_set, "MOST_AT_ONCE", 8)
    lines = write_shards(desk, 100)
    corpus, rows = desk.open(path_src="d"), np.random.default_rng(0).integers(300, size=500)
    for reader in (corpus, pickle.loads(pickle.dumps(corpus))):
        assert reader.read(rows).src.strings() == [lines[row] for row in rows]
        assert 0 < maps_below(tmp_path) <= 40
        assert sum(map(names.remove_unused, Cache(str(desk.cache)).files())) > 50


def test_the_cache_is_not_listed_for_each_file(fresh_desk, monkeypatch):
    desk, listings = fresh_desk(), []
    write_shards(desk, 50)
    monkeypatch.setattr(names, "_REST", 10**9)
    monkeypatch.setattr(names, "names_in", lambda folder: listings.append(folder) or [])
    desk.open(path_src="d")
    assert len(listings) == 1


@pytest.fixture
def helped(monkeypatch):
    """One helper starts at once, and this process indexes nothing until the helper has taken all it can."""
    monkeypatch.setattr(helpers, "ALONE_SECONDS", 0)
    monkeypatch.setattr(helpers, "LEAST_BYTES", 0)
    monkeypatch.setattr(helpers, "spare_cores", lambda: 1)
    supply, shard, ended = helpers.Indexing._supply, helpers.Indexing.shard, threading.Event()
    monkeypatch.setattr(helpers.Indexing, "_supply", lambda *arguments: (supply(*arguments), ended.set()))
    monkeypatch.setattr(helpers.Indexing, "shard", lambda *arguments: ended.wait(120) and shard(*arguments))
    written, write = [], Cache._write
    monkeypatch.setattr(Cache, "_write", lambda *arguments: (written.append(arguments[2]), write(*arguments)))
    return written


def test_helpers_index_all_corpora_and_leave_errors_and_strange_formats_to_their_parent(desk, helped, monkeypatch):
    from toy_format import Cards

    from onthefly.corpus.formats import table

    class LocalCards(Cards):
        key = "path_cards"

    monkeypatch.setitem(table.formats(), "path_cards", LocalCards)
    table.owners.cache_clear()
    write_shards(desk, 3, pack=gzip.compress)
    desk.write("z", desk.archive("zip", {"a": "x\ty\n", "b": "z\tw\n"}))
    data = {"d": {"path_src": "d"}, "zip": {"path_tsv": "z::*"}, "cards": {"path_cards": desk.write("c", "a\nb\n1\n")}}
    data["bad"] = {"path_src": [desk.write("bad1", b"\n\xff\n"), desk.write("bad2", b"\xff\n")]}
    try:
        with pytest.raises(DataError, match='corpus "bad": bad1, line 2'):
            open_corpora({name: CorpusFiles(**keys) for name, keys in data.items()}, ReadOptions(cache_dir=desk.cache))
    finally:
        table.formats().pop("path_cards")
        table.owners.cache_clear()
    assert helped == ["c", "bad1"] and len(desk.cached()) == 6


def test_helpers_that_hold_the_caches_room_are_stopped(desk, monkeypatch):
    lines, started, index = write_shards(desk, 3), threading.Event(), Indexer.index
    monkeypatch.setattr(helpers, "ALONE_SECONDS", 0)
    monkeypatch.setattr(helpers, "LEAST_BYTES", 0)
    monkeypatch.setattr(helpers, "spare_cores", lambda: 1)
    running = []
    monkeypatch.setattr(helpers.Indexing, "_supply", lambda _, helper: (running.append(helper), started.set()))

    def crowded(indexer, part):
        if not indexer._only_cached and started.wait(60) and running[0].poll() is None:
            raise CacheFull("no room")
        return index(indexer, part)

    monkeypatch.setattr(Indexer, "index", crowded)
    assert desk.src(path_src="d") == lines
    running[0].communicate()


def test_a_small_or_a_warm_start_has_no_helpers(desk, monkeypatch):
    write_shards(desk, 3)
    monkeypatch.setattr(threading, "Timer", None)
    assert desk.open(path_src="d").size == 9
    monkeypatch.setattr(helpers, "LEAST_BYTES", 0)
    assert desk.open(path_src="d").size == 9


def test_the_parts_of_an_array_job_index_each_file_once(desk, capsys):
    write_shards(desk, 4, "a")
    write_shards(desk, 3, "b")
    desk.write("data.yaml", "cache_dir: ../cache\ndata: {a: {path_src: a}, b: {path_src: b}}")
    counts = []
    for part in ("2/3", "1/3", "3/3"):
        main(["cache", "build", "-shard", part])
        counts.append(len(desk.cached()))
    main(["cache", "build"])
    assert counts == [2, 4, 7] and len(desk.cached()) == 7 and "a: 12 lines" in capsys.readouterr().out


@pytest.mark.parametrize("keys", ["", ", shuffle_shards: 1"])
def test_cache_build_repairs_zeroed_bytes(desk, keys, capfd, caplog):
    lines = [f"line number {row}" for row in range(2000)]
    desk.write("a.gz", gzip.compress("\n".join(lines).encode()))
    desk.write("data.yaml", f"cache_dir: ../cache\ndata: {{a: {{path_src: a.gz{keys}}}}}")
    main(["cache", "build"])
    (entry,) = (desk.cache / "corpora").glob("*.v2")
    with entry.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(4096), 8192)
    assert desk.src(path_src="a.gz") != lines
    main(["cache", "build"])
    assert desk.src(path_src="a.gz") == lines
    assert "a.gz is damaged" in capfd.readouterr().err + caplog.text


FILES = {
    "plain": ({"path_src": "a"}, lambda desk: b"one\ntwo\n"),
    "packed": ({"path_tsv": "a"}, lambda desk: gzip.compress(b"one\t1\ntwo\t2\n")),
    "tar": ({"path_src": "a::m"}, lambda desk: desk.archive("tar", {"m": b"one\ntwo\n"})),
    "zip": ({"path_src": "a::m"}, lambda desk: desk.archive("zip", {"m": b"one\ntwo\n"})),
    "documents": ({"path_txt": "a"}, lambda desk: desk.archive("tgz", {"m": b"one", "n": b"two"})),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_that_is_touched_or_copied_over_is_read_on(desk, kind, monkeypatch):
    keys, content = FILES[kind]
    desk.write("a", content(desk))
    corpus = desk.open(**keys)
    late_producer, file = pickle.loads(pickle.dumps(corpus)), Path("a").absolute()
    os.chdir("..")
    for change in (file.touch, lambda: os.replace(shutil.copy(file, "copy"), file)):
        change()
        for reader in (corpus, late_producer):
            assert reader.read(np.array([1, 0])).src.strings() == ["two", "one"]
    monkeypatch.setattr(Indexer, "again", None)
    assert corpus.read(np.array([1])).src.strings() == ["two"]


def test_among_many_files_a_touch_changes_no_batch_and_an_edit_reaches_none(fresh_desk):
    desk = fresh_desk()
    write_shards(desk, 40)
    job = config({"d": {"path_src": "d"}}, batch_size=120, cache_dir=str(desk.cache))
    expected, loader = signatures(onthefly.Loader(job), 2), onthefly.Loader(job)
    first = signatures(loader, 1)
    os.utime("d/7", (1, 1))
    assert first + signatures(loader, 1) == expected
    desk.write("d/9", Path("d/9").read_text().replace("9", "8"))
    with pytest.raises(DataError, match='corpus "d": d/9 was changed'):
        next(loader)


def only_own(file, operation, flock=fcntl.flock):
    """Each thread plays a machine, on which only its own files are seen to be locked."""
    if names._host() in str(file.name):
        flock(file, operation)


def refuse(file, operation):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.mark.parametrize("flock", [only_own, refuse], ids=["one machine's", "none"])
def test_machines_that_cannot_see_each_others_locks_both_succeed(desk, monkeypatch, flock):
    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr("socket.gethostname", lambda: threading.current_thread().name)
    monkeypatch.setattr(names, "_REST", 0)
    together, writes = threading.Barrier(3), []

    def write(writer):
        writes.append(writer.append("content", b"who"))
        together.wait(10)
        Cache(str(desk.cache)).latest("which sweeps the folder")
        together.wait(10)
        writer.append("content", b"le")

    with ThreadPoolExecutor(3) as pool:
        entries = list(pool.map(lambda _: Cache(str(desk.cache)).get("subject", "state", "a test", write), range(3)))
    assert [entry.array("content").tobytes() for entry in entries] == [b"whole"] * 3
    assert len(writes) == 3 and len(desk.cached()) == 1
