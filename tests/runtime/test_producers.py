import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from streams import config, numbered, rows, signatures, take, write_lines

import onthefly
from onthefly import Loader
from onthefly.cli.vocab_job import build_vocab

TESTS = str(Path(__file__).parents[1])
RANKS_SCRIPT = """
import json, sys
import onthefly
from streams import signatures

settings, world_size = json.loads(sys.argv[1]), int(sys.argv[2])
shares = []
for rank in range(world_size):
    with onthefly.Loader(settings, rank, world_size) as loader:
        shares.append(signatures(loader, 60 // world_size))
assert "torch" not in sys.modules
print(json.dumps([batch for round in zip(*shares) for batch in round]))
"""
FAULTS = """
import os, time

def fault(example, rng, action: str, marker: str = ""):
    if example.line == 37 and example.epoch == 1 and not os.path.exists(marker):
        if marker:
            open(marker, "w").close()
        {"exit": lambda: os._exit(9), "hang": lambda: time.sleep(600), "raise": lambda: 1 / 0, "none": int}[action]()
    return example
"""
SHOUT = """
import os

def shout(example, rng):
    example.src = example.tgt = [os.environ["WORD"]]
    return example
"""


def producers(parent=None):
    children = psutil.Process(parent).children()
    return [child for child in children if alive(child) and "onthefly.runtime.producer" in " ".join(child.cmdline())]


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def faulty(tmp_path, action, marker="", **keys):
    path = write_lines(tmp_path / "faults.py", [FAULTS])
    transforms = [{f"{path}:fault": {"action": action, "marker": str(marker)}}]
    return config({"news": numbered("a", 60)}, transforms=transforms, bucket_size=20, batch_size=10, **keys)


@pytest.mark.parametrize(("workers", "world_size"), [(0, 2), (0, 3), (1, 2), (3, 1)])
def test_fresh_interpreters_give_the_same_batches_for_any_workers_and_ranks(noisy, tmp_path, workers, world_size):
    script = write_lines(tmp_path / "no_main_guard.py", [RANKS_SCRIPT])
    command = [sys.executable, script, json.dumps(noisy | {"num_workers": workers}), str(world_size)]
    environment = os.environ | {"PYTHONPATH": TESTS, "PYTHONHASHSEED": str(workers + world_size)}
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    assert json.loads(output) == signatures(Loader(noisy), 60)


def test_killed_producers_are_replaced_and_signalled_ones_go_on(noisy, caplog):
    settings = noisy | {"schedule": [30, 70], "queue_size": 2}
    with Loader(settings | {"num_workers": 2}) as loader:
        seen = signatures(loader, 40)
        first = producers()
        for producer in first:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                producer.send_signal(number)
        seen += signatures(loader, 60)
        assert len(first) == 2
        assert set(producers()) == set(first)
        for producer in first:
            producer.kill()
        seen += signatures(loader, 100)
    assert seen == signatures(Loader(settings), 200)
    assert "was killed" in caplog.text
    assert producers() == []


def test_a_stuck_producer_is_replaced_but_one_behind_a_full_queue_is_not(tmp_path, caplog):
    with Loader(faulty(tmp_path, "hang", tmp_path / "once", num_workers=1, producer_timeout=1, queue_size=1)) as loader:
        seen = signatures(loader, 14)
        time.sleep(1.5)
        seen += signatures(loader, 14)
    assert seen == signatures(Loader(faulty(tmp_path, "none")), 28)
    assert caplog.text.count("took more than 1 seconds") == 1


@pytest.mark.parametrize("workers", [0, 1])
def test_a_slow_first_bucket_names_its_step_and_the_remedy(tmp_path, monkeypatch, caplog, workers):
    code = ["import time", "def dawdle(example, rng):", "    time.sleep(0.05)", "    return example"]
    transforms = [f"{write_lines(tmp_path / 'slow.py', code)}:dawdle"]
    keys = {"src_vocab": write_lines(tmp_path / "vocab", ["x"]), "max_unknown_rate": 1, "num_workers": workers}
    monkeypatch.setattr("onthefly.runtime.crew.SLOW_SECONDS", 0.2)
    monkeypatch.setattr("onthefly.runtime.crew.LOOKS", 5)
    with Loader(config({"news": numbered("a", 20)}, transforms=transforms, **keys)) as loader:
        next(loader)
    assert 'mostly in the transform dawdle of corpus "news". A bucket_size below 20 ' in caplog.text


def test_a_bucket_that_kills_three_producers_stops_the_run_and_names_the_line(tmp_path):
    loader = Loader(faulty(tmp_path, "exit", num_workers=1))
    assert len(take(loader, 6)) == 6
    with pytest.raises(onthefly.OnTheFlyError, match=r'3 producers .*status 9, on corpus "news", line 37, in .* fault'):
        take(loader, 6)
    assert producers() == []


@pytest.mark.parametrize("workers", [0, 1])
def test_a_transforms_exception_names_the_transform_corpus_and_line(tmp_path, workers):
    loader = Loader(faulty(tmp_path, "raise", num_workers=workers))
    assert len(take(loader, 6)) == 6
    with pytest.raises(
        onthefly.TransformError, match=r'"news", line 37: the transform fault failed: ZeroDiv.*faults.py:'
    ):
        take(loader, 6)


def test_a_corpus_that_changes_under_a_running_job_is_an_error(tmp_path):
    path = write_lines(tmp_path / "text", [f"a {line}" for line in range(5000)])
    with Loader(config({"a": {"path_src": path}}, num_workers=1, bucket_size=64, queue_size=1)) as loader:
        take(loader, 1)
        write_lines(tmp_path / "text", ["short"])
        with pytest.raises(onthefly.DataError, match=r'corpus "a".*text.*changed'):
            take(loader, 50)


def test_a_tiny_corpus_starts_no_more_producers_than_it_needs(caplog):
    with Loader(config({"a": numbered("a", 10)}, num_workers=8, epochs=1)) as loader:
        caplog.clear()
        assert len(rows(loader, take(loader, 1))) == 10
        assert len(producers()) <= 1
        assert take(loader) == []
    assert caplog.text == ""


def test_producers_die_with_their_parent_even_if_they_are_stopped(noisy):
    script = (
        "import json, resource, sys, onthefly; resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48));"
        "loader = onthefly.Loader(json.loads(sys.argv[1]));"
        "[next(loader) for _ in range(60)]; print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, json.dumps(noisy | {"num_workers": 2})]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        children = producers(parent.pid)
        assert len(children) == 2
        assert not any("libtorch" in region.path for child in children for region in child.memory_maps())
        children[0].suspend()
        parent.kill()
    deadline = time.monotonic() + 10
    while any(map(alive, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(alive, children))


def test_a_closed_loader_keeps_its_place_and_a_dropped_one_leaves_no_process(noisy):
    loader = Loader(noisy | {"num_workers": 1})
    seen = signatures(loader, 5)
    loader.close()
    assert producers() == []
    assert seen + signatures(loader, 5) == signatures(Loader(noisy), 10)
    del loader
    assert producers() == []


def test_the_producer_that_starts_with_the_loader_makes_the_first_batch(noisy):
    with Loader(noisy | {"num_workers": 1}) as loader:
        [early] = producers()
        child = multiprocessing.get_context("fork").Process(target=loader.close)
        child.start()
        child.join()
        pickle.loads(pickle.dumps(loader)).close()
        next(loader)
        assert producers() == [early]


def test_a_loader_that_is_never_iterated_leaves_no_process(noisy):
    settings = noisy | {"num_workers": 1}
    Loader(settings)
    assert producers() == []
    (kept := Loader(settings)).close()
    assert producers() == []
    with pytest.raises(onthefly.DataError, match="missing") as caught:  # which keeps the half-made loader alive
        Loader(settings | {"data": {"a": {"path_src": "missing"}}, "schedule": []})
    assert producers() == [] and caught.traceback
    with kept:
        assert signatures(kept, 2) == signatures(Loader(noisy), 2)


def test_a_producer_that_dies_before_the_first_batch_is_replaced(noisy):
    with Loader(noisy | {"num_workers": 1}) as loader:
        producers()[0].kill()
        assert signatures(loader, 2) == signatures(Loader(noisy), 2)


def test_all_producers_get_the_environment_of_the_first_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("WORD", "old")
    keys = {"src_vocab": str(write_lines(tmp_path / "vocab", ["old", "new"])), "num_workers": 1}
    transforms = [f"{write_lines(tmp_path / 'shout.py', [SHOUT])}:shout"]
    with Loader(config({"a": numbered("a", 5)}, transforms=transforms, **keys)) as loader:
        monkeypatch.setenv("WORD", "new")
        assert set(next(loader).src.flat) == {loader.vocabs.src.ids["new"]}
        assert len(producers()) == 1


def test_build_vocab_supervises_the_users_transforms(tmp_path):
    path = write_lines(tmp_path / "faults.py", [FAULTS.replace("example.epoch == 1", "example.epoch == 0")])
    keys = {"transforms": [f"{path}:fault"], "action": "hang", "producer_timeout": 0.2, "num_threads": 2}
    with pytest.raises(onthefly.OnTheFlyError, match="line 37, in the transform"):
        build_vocab(onthefly.load_config(config({"a": numbered("a", 60)}, src_vocab=str(tmp_path / "v"), **keys)))


@pytest.mark.parametrize("line", [70, 2000])  # the command and the producer each start on one of the two orders
def test_an_error_in_any_counting_process_ends_build_vocab(tmp_path, monkeypatch, line):
    monkeypatch.setattr("onthefly.vocab.counting.LINES_PER_ORDER", 1000)
    lines = ["" if number == line else "a" for number in range(1, 2001)]
    keys = {"num_threads": 2, "src_vocab": str(tmp_path / "v"), "skip_empty_level": "error"}
    with pytest.raises(onthefly.DataError, match=f"line {line:,} has an empty side"):
        build_vocab(onthefly.load_config(config({"a": {"src": lines}}, **keys)))
    assert producers() == [] and not (tmp_path / "v").exists()
