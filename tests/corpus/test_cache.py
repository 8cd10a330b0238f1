"""The cache among changing files, other jobs, kills and full disks."""

import gc
import gzip
import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from onthefly.corpus.cache.folder import Cache, remove_unused
from onthefly.corpus.index.gathering import gather
from onthefly.errors import DataError

TEXT = "".join(f"line number {row} of a corpus that fills some pages\n" for row in range(5000))


def clean(desk):
    gc.collect()
    return [remove_unused(path) for path in Cache(str(desk.cache)).files()]


def test_a_shared_plain_file_is_indexed_once_and_not_copied(desk):
    desk.write("eng", TEXT)
    os.symlink("eng", "link")
    desk.open(path_src="eng")
    (entry,) = desk.cached()
    before = entry.stat()
    desk.open("other", path_src="link", path_tgt=Path("eng").absolute(), bad_lines="skip")
    assert desk.cached() == [entry] and entry.stat().st_mtime_ns == before.st_mtime_ns
    assert before.st_size < 8 * 5000 + 1000
    assert sorted(os.listdir()) == ["eng", "link"]


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "packed"])
def test_an_edit_is_noticed_even_with_the_same_size_and_date(desk, pack):
    digests = set()
    for lines in (["ab", "c"], ["a", "bc"], ["a", "bd"]):
        os.utime(desk.write("a", pack("\n".join(lines).encode())), (1e9, 1e9))
        assert desk.src(path_src="a") == lines
        digests.add(desk.open(path_src="a").digest)
    assert len(digests) == 3 and len(desk.cached()) == 1


def test_a_moved_and_recompressed_folder_keeps_its_digest(desk):
    for name in "12":
        desk.write(f"old/{name}", name + TEXT)
        desk.write(f"new/{name}.gz", gzip.compress((name + TEXT).encode()))
    assert desk.open(path_src="old").digest == desk.open(path_src="new").digest


CHANGES = {
    "edit": lambda: Path("a").write_text(TEXT.upper()),
    "truncation": lambda: os.truncate("a", 10),
    "replacement": lambda: os.replace(shutil.copy2("a", "b"), "a"),
    "removal": lambda: os.remove("a"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_under_a_running_job_is_an_error(desk, change):
    corpus = desk.open(path_src=desk.write("a", TEXT))
    corpus.read(np.array([0]))
    CHANGES[change]()
    for reader in (corpus, pickle.loads(pickle.dumps(corpus))):
        with pytest.raises(DataError, match='corpus "news": a was changed, moved or removed while it was in use'):
            reader.read(np.array([4999]))


def test_a_truncation_in_the_middle_of_a_read_is_no_sigbus(desk, monkeypatch):
    corpus = desk.open(path_src=desk.write("a", TEXT))
    monkeypatch.setattr(
        "onthefly.corpus.index.column.gather", lambda *arguments: os.truncate("a", 0) or gather(*arguments)
    )
    with pytest.raises(DataError, match="a was changed"):
        corpus.read(np.arange(5000))


def test_a_chmod_or_another_working_folder_disturbs_nothing(desk):
    pickled = pickle.dumps(desk.open(path_src=desk.write("a", "one\n")))
    os.chmod("a", 0o444)
    os.chdir("..")
    assert pickle.loads(pickled).read(np.array([0])).src.strings() == ["one"]


def test_cleaning_spares_what_a_job_uses_and_what_is_not_ours(desk):
    desk.open(path_src=desk.write("unused", "a\n"))
    corpus = desk.open(path_src=desk.write("x", desk.archive("tgz", {"a": b"one\n"})) + "::a")
    corpus.table("numbers", lambda: [np.arange(3)])
    foreign = Path(desk.write(desk.cache / "corpora" / "notes.txt", "mine"))
    assert any(clean(desk))
    late_producer = pickle.loads(pickle.dumps(corpus))
    assert late_producer.read(np.array([0])).src.strings() == ["one"]
    assert late_producer.table("numbers", None).tolist() == [0, 1, 2]
    del corpus, late_producer
    assert all(clean(desk)) and desk.cached() == [foreign]


def test_a_table_is_worked_out_once_for_each_content(desk):
    desk.write("a", "one\n")
    assert desk.open(path_src="a").table("t", lambda: [np.arange(2), np.array([7], np.int32)]).tolist() == [0, 1, 7]
    assert desk.open(path_src="a").table("t", None).tolist() == [0, 1, 7]
    assert desk.open(path_src=desk.write("a", "two\n")).table("t", list).tolist() == []


@pytest.mark.parametrize("keep", [0, 100, -1])
def test_an_entry_that_is_not_whole_is_made_again(desk, keep):
    desk.open(path_src=desk.write("a", TEXT))
    (entry,) = desk.cached()
    entry.write_bytes(entry.read_bytes()[:keep])
    assert desk.src(path_src="a") == TEXT.splitlines()


def test_a_damaged_index_never_reads_outside_its_file(desk):
    desk.open(path_src=desk.write("a", TEXT))
    (entry,) = desk.cached()
    entry.write_bytes(bytes(8) + (10**12).to_bytes(8, "little") + entry.read_bytes()[16:])
    with pytest.raises(DataError, match="index of a is damaged"):
        desk.src(path_src="a")


def test_jobs_that_start_together_build_an_entry_once(desk):
    writes, together = [], threading.Barrier(4)

    def write(writer):
        writes.append(writer.append("content", b"whole"))
        time.sleep(0.1)

    def job(_):
        together.wait()
        return Cache(str(desk.cache)).get("subject", "state", "a test", write)

    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(job, range(4)))
    assert [entry.array("content").tobytes() for entry in entries] == [b"whole"] * 4
    assert len(writes) == 1 and len(desk.cached()) == 1


STALLED_WRITER = """
import sys, time
from onthefly.corpus.cache.folder import Cache
def write(writer):
    writer.append("content", bytes(100_000))
    writer.append("more", bytes(100_000))
    print("writing", flush=True)
    time.sleep(60)
Cache(sys.argv[1]).get("subject", "state", "a test", write)
"""


def test_a_waiting_job_takes_over_from_a_killed_one(desk):
    with subprocess.Popen([sys.executable, "-c", STALLED_WRITER, desk.cache], stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == b"writing\n"
        assert clean(desk) == [False]
        threading.Timer(0.1, writer.kill).start()
        entry = Cache(str(desk.cache)).get("subject", "state", "a test", lambda to: to.append("content", b"whole"))
    assert entry.array("content").tobytes() == b"whole" and desk.cached() == [Path(entry.path)]


def test_what_a_killed_job_left_goes_when_anything_is_next_built(desk):
    desk.write(desk.cache / "corpora" / f"{'0' * 32}-{'1' * 32}.v1.partial", "half")
    desk.open(src=["a"])
    assert [path.suffix for path in desk.cached()] == [".v2"]


def test_free_space_is_checked_before_unpacking(desk, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5000))
    with pytest.raises(DataError, match=r"a\.gz needs at least .* but 5\.00kB are free\. Set cache_dir"):
        desk.open(path_src=desk.write("a.gz", gzip.compress(TEXT.encode())))
    assert desk.cached() == []


def test_an_unusable_cache_folder_names_the_key(desk):
    desk.cache.write_text("a file")
    with pytest.raises(DataError, match="Set cache_dir to a writable folder"):
        desk.open(src=["a"])
