"""Whatever goes wrong with one rank ends the others, with an error that names it."""

import os
import signal
import time
from functools import partial

import pytest
import torch.distributed as dist
from jobs import run_ranks
from streams import config, numbered, take, write_lines

import onthefly
from onthefly import Loader
from onthefly.vocab.planning import open_plan

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def settings(size=60, **keys):
    return config({"news": numbered("a", size)}, **{"bucket_size": 12, "batch_size": 3, "queue_size": 2} | keys)


@pytest.fixture(scope="module")
def plan():
    plan = open_plan(settings(rank_timeout=2))
    take(Loader(plan, 0, 2), 1)  # the forks inherit the kernels
    return plan


def error_of(action):
    with pytest.raises(onthefly.OnTheFlyError) as caught:
        action()
    return str(caught.value)


def test_a_dead_rank_is_named_on_all_others(plan):
    def work(rank):
        with Loader(plan, group=dist.group.WORLD) as loader:
            take(loader, 5)
            if rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            return error_of(lambda: take(loader))

    errors = run_ranks(4, work)
    assert errors.pop(1) is None
    assert all("has died or cannot be reached: rank 1 " in error for error in errors), errors


def test_a_rank_that_fails_in_its_loop_does_not_wait_for_the_others_to_close(plan):
    def work(rank):
        if rank:
            with pytest.raises(KeyError), Loader(plan, group=dist.group.WORLD) as loader:
                raise KeyError(next(loader))
            return dist.barrier()
        with Loader(plan, group=dist.group.WORLD) as loader:
            next(loader)
            dist.barrier()
            return error_of(lambda: take(loader))

    assert "rank 1 has left the job" in run_ranks(2, work)[0]


def test_ranks_that_differ_are_named_at_the_start(plan):
    def work(rank):
        cases = [{"size": 61}, {"batch_size": 4}, {"device": "cuda"}, {"gpu_backend": "gloo"}, {"dynamic_dict": True}]
        configs = [settings(**keys if rank == 2 else {}) for keys in cases]
        return [error_of(partial(Loader, each, group=dist.group.WORLD)) for each in configs]

    first, *others = run_ranks(3, work)
    assert others == [first, first]
    for error, named in zip(first, ['corpus "news"', "batching", "device", "gpu_backend", "dynamic_dict"], strict=True):
        assert f"ranks 0 and 2 differ in: {named}" in error


@pytest.mark.parametrize("mistake", ["other weights", "one rank steers", "one rank loads", "one rank never reads"])
def test_calls_that_are_not_collective_are_errors(plan, mistake):
    earlier = Loader(plan)
    take(earlier, 4)

    def work(rank):
        with Loader(plan, group=dist.group.WORLD) as loader:
            if mistake == "one rank never reads" and rank:
                return "not at the same place"
            if mistake == "one rank loads" and rank:
                loader.load_state_dict(earlier.state_dict())

            def loop():
                take(loader, 3)
                if mistake == "other weights" or (mistake == "one rank steers" and rank):
                    loader.set_weights({"news": 1 + rank})
                take(loader)

            return error_of(loop)

    errors = run_ranks(2, work)
    assert all("not at the same place" in error for error in errors), errors


def fail(example, rng):
    return 1 / 0 if (example.line, example.epoch) == (37, 1) else example


def test_an_error_of_the_data_reaches_all_ranks_at_its_place():
    faulty = open_plan(settings(transforms=[fail]))

    def until_the_error(loader):
        with loader:
            return [(error_of(lambda: take(loader)), loader.stats()["batches"]) for _ in range(2)]

    expected = until_the_error(Loader(faulty, 0, 3))
    assert '"news", line 37' in expected[0][0]
    assert run_ranks(3, lambda rank: until_the_error(Loader(faulty, group=dist.group.WORLD))) == [expected] * 3


MIXING = """
import os, threading, onthefly

def mix(sources):
    if sources[0].position > 40 and "FAILS" in os.environ and threading.current_thread().name == "onthefly-dealer":
        raise OSError("stale file handle")
    return onthefly.Mix({"news": 1}, lines=12)
"""


@pytest.mark.parametrize(("failing", "named"), [([1], "rank 1 cannot go on: mixing"), ([0, 1], "mixing")])
def test_an_error_between_two_turns_ends_all_ranks_though_it_strikes_only_one(plan, tmp_path, failing, named):
    mixed = open_plan(settings(mixing=f"{write_lines(tmp_path / 'mix.py', [MIXING])}:mix", rank_timeout=1.5))

    def work(rank):
        if rank in failing:
            os.environ["FAILS"] = ""
        with Loader(mixed, group=dist.group.WORLD) as loader:
            error = error_of(lambda: take(loader))
            dist.barrier()  # as a trainer waits for its checkpoint, without leaving
            return error

    assert all(error.startswith(named) and "stale file handle" in error for error in run_ranks(2, work, timeout=40))


def test_a_pause_may_outlast_the_timeout_of_the_group(plan):
    def work(rank):
        store = dist.distributed_c10d._get_process_group_store(dist.group.WORLD)
        store.set_timeout(type(store.timeout)(seconds=1.5))
        with Loader(plan, group=dist.group.WORLD) as loader:
            next(loader)
            time.sleep(2 * rank)
            return len(take(loader, 30))

    assert run_ranks(2, work) == [30, 30]
