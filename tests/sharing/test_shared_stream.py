"""Ranks that share the work get what each would get alone."""

import os
import time

import psutil
import pytest
import torch
import torch.distributed as dist
from jobs import follow, run_ranks
from shard_stores import web_store
from streams import config, numbered, signatures, take, write_lines

import onthefly
from onthefly import Loader
from onthefly.buckets.builder import Builder
from onthefly.vocab.planning import open_plan

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def plan_of(**keys):
    data = {"a": numbered("a", 70, weight=keys.pop("a", 1)), "b": numbered("b", 45, weight=keys.pop("b", 2))}
    base = {"transforms": ["tokendrop", "filtertoolong"], "src_seq_length": 5, "bucket_size": 30, "batch_size": 3}
    plan = open_plan(config(data, **{key: value for key, value in (base | keys).items() if value is not None}))
    if not plan.config.num_workers and plan.config.seed >= 0:
        take(Loader(plan, 0, 2), 1)  # the forks inherit the kernels
    return plan


STEERED = [3, {"a": 5}, 1, {"b": 0.01}, {"a": 1}, 9, {"b": 4}, 2, {"a": 0}, 12]
LM = {"model_task": "lm", "pack": 5, "batch_size": 2, "src_seq_length": 9, "epochs": 2, "schedule": [4]}
CASES = {
    "cut into rows": (LM | {"pack_mode": "split"}, [*STEERED, 30]),
    "joined and cut, in one shape": (LM | {"pack_mode": "concat", "fixed_shape": True}, [*STEERED, 30]),
    "buckets bounded by bytes": ({"bucket_size": None, "epochs": 2}, STEERED),
    "endless": ({}, [25]),
    "finite": ({"epochs": 1}, [20]),
    "fewer batches in a bucket than ranks": ({"epochs": 1, "bucket_size": 2, "queue_size": 1}, [25]),
    "stages": ({"schedule": [2, {"corpus": "a", "epochs": 0.6}, 9], "a": [1, 3, 0, 1], "accum_count": 2}, [30]),
    "packed": ({"pack": 24, "batch_type": "tokens", "batch_size": 48}, [12]),
    "steered": ({"weight_unit": "tokens", "schedule": [14]}, STEERED),
    "steered to its end": ({"epochs": 1}, [step for count in range(14) for step in (1, {"a": 1 + count})]),
}


def test_batches_states_and_counts_are_those_of_a_rank_alone(monkeypatch):
    monkeypatch.setattr("onthefly.runtime.sharing.link.HEAD_BYTES", 2048)  # some messages are longer
    monkeypatch.setattr("onthefly.stream.phases.BUCKET_BYTES", 400)
    plans = {name: (plan_of(**keys), script) for name, (keys, script) in CASES.items()}

    def work(rank):
        for name, (plan, script) in plans.items():
            with Loader(plan, group=dist.group.WORLD) as loader:
                assert follow(loader, script) == follow(Loader(plan, rank, 3), script), name
        return True

    assert run_ranks(3, work) == [True] * 3


def test_ranks_with_a_bounded_cache_each_get_every_remote_line_once_however_they_steer(tmp_path):
    with web_store(tmp_path / "served") as store:
        for shard in range(8):
            store.put(f"a/{shard}", "".join(f"a {line} {'x' * 400}\n" for line in range(30)).encode())
        data = {"a": {"path_src": f"{store.url}/a/*", "shuffle_shards": 2}, "b": {"src": ["b"] * 45}}
        keys = {"model_task": "lm", "src_vocab": write_lines(tmp_path / "vocab", "ab"), "max_unknown_rate": 1}
        keys |= {"epochs": 1, "bucket_size": 30, "batch_size": 4}
        alone = open_plan(config(data, **keys))
        expected = [follow(Loader(alone, rank, 2), [*STEERED, {"a": 1}, 20]) for rank in range(2)]

        def work(rank):
            bounded = config(data, **keys, cache_dir=str(tmp_path / f"cache{rank}"), max_cache_bytes=70_000)
            with Loader(bounded, group=dist.group.WORLD) as loader:
                return follow(loader, [*STEERED, {"a": 1}, 20])

        assert run_ranks(2, work) == expected
    assert expected[0][-1][2]["examples"] == 8 * 30 + 45


def test_the_first_look_warns_and_stops_on_every_rank_as_it_would_alone(caplog):
    wrapped = open_plan(config({"a": {"src": ["<s> a </s>"] * 9, "tgt": ["b"] * 9}}))
    hopeless = {"src": ["x x x x x x x"] * 40, "tgt": ["y"] * 40, "weight": 1e-4}
    keys = {"transforms": ["filtertoolong"], "src_seq_length": 5, "bucket_size": 30}
    lossy = open_plan(config({"a": numbered("a", 70), "light": hopeless}, **keys))

    def told(**keys):
        caplog.clear()
        with Loader(wrapped, **keys) as loader:
            follow(loader, [2, {"a": 2}, 2])
        with pytest.raises(onthefly.DataError) as caught, Loader(lossy, **keys) as loader:
            next(loader)
        return caplog.text.count("<s> or </s> around them"), str(caught.value)

    warnings, error = told(rank=0, world_size=2)
    assert warnings == 1 and '"light": every one of 40 lines' in error
    assert run_ranks(2, lambda rank: told(group=dist.group.WORLD)) == [(1, error)] * 2


def test_each_bucket_is_built_once_beside_the_loops_own_collectives(monkeypatch):
    plan, built, build = plan_of(epochs=3), [], Builder.__call__
    monkeypatch.setattr(Builder, "__call__", lambda self, order: built.append(order.spans) or build(self, order))

    def work(rank):
        with Loader(plan, group=dist.group.WORLD) as loader:
            for batch in loader:
                dist.all_reduce(total := torch.tensor(batch.index))
                assert total == 4 * (batch.index - rank) + 6
        return built

    shares = run_ranks(4, work)
    take(Loader(plan))
    assert shares == [built[rank::4] for rank in range(4)]


def test_a_state_resumes_on_groups_of_other_sizes_that_are_parts_of_the_world():
    plan = plan_of(schedule=[6], b=[2, 0.5], accum_count=2)

    def work(rank):
        groups = [dist.new_group(ranks) for ranks in ([0, 1, 2, 3], [1, 2, 4], [0, 3])]
        state = [None]
        if rank < 4:
            with Loader(plan, group=groups[0]) as loader:
                follow(loader, [3, {"a": 3}])
                state = [loader.state_dict()]
        else:
            with pytest.raises(onthefly.ConfigError, match="with this rank in it"):
                Loader(plan, group=groups[0])
        dist.broadcast_object_list(state, src=2)
        group = groups[2 if rank in (0, 3) else 1]
        alone = Loader(plan, dist.get_rank(group), dist.get_world_size(group))
        with Loader(plan, group=group) as loader:
            for _ in range(2):  # before the first batch, and with batches read ahead
                loader.load_state_dict(state[0]), alone.load_state_dict(state[0])
                assert follow(loader, [14]) == follow(alone, [14])
        return True

    assert run_ranks(5, work) == [True] * 5


def test_a_rank_that_has_closed_builds_for_a_slower_one_and_can_start_again():
    plan = plan_of(queue_size=1, rank_timeout=2)

    def work(rank):
        loader, alone = Loader(plan, group=dist.group.WORLD), Loader(plan, rank, 2)
        assert signatures(loader, 2) == signatures(alone, 2)
        state = loader.state_dict()
        if rank:
            time.sleep(3)  # as in a long validation
            assert signatures(loader, 60) == signatures(alone, 60)
        loader.close()
        loader.load_state_dict(state), alone.load_state_dict(state)
        with loader:
            return signatures(loader, 10) == signatures(alone, 10)

    assert run_ranks(2, work) == [True] * 2


def test_a_rank_that_drops_its_loader_stays_until_a_slower_one_has_got_as_far(monkeypatch):
    plan = plan_of(queue_size=1, rank_timeout=2, bucket_size=9)
    monkeypatch.setattr("onthefly.runtime.supply.PARTING_SECONDS", 0.2)
    monkeypatch.delattr("sys.last_value", raising=False)  # pytest sets it when any test fails

    def work(rank):
        loader = Loader(plan, group=dist.group.WORLD)
        seen = signatures(loader, 1)
        time.sleep(1.5 * (rank == 3))
        seen += signatures(loader, 2)
        if rank != 3:
            del loader
        dist.barrier()  # the others have left, though the slow one never closes
        return seen

    assert run_ranks(4, work) == [signatures(Loader(plan, rank, 4), 3) for rank in range(4)]


def test_a_loader_made_before_the_world_switches_to_sharing_with_one_seed():
    plan = plan_of(seed=-1)
    loaders = []

    def prepare(rank):
        loaders.append(Loader(plan))
        loaders[0].state_dict()  # draws a seed of its own

    def work(rank):
        with loaders[0] as loader:
            for _ in range(2):
                loader._share(dist.group.WORLD)
            batches = signatures(loader, 8)
            return batches, None if rank else loader.state_dict()["seed"]

    (first, seed), (second, _) = run_ranks(2, work, prepare)
    assert [first, second] == [signatures(Loader(plan_of(seed=seed), rank, 2), 8) for rank in range(2)]


def test_each_rank_has_producers_that_outlive_steering_and_are_replaced_when_killed():
    plan, script = plan_of(num_workers=1, queue_size=2), [6, {"a": 5}, 6, {"b": 7}, 6]

    def work(rank):
        with Loader(plan, group=dist.group.WORLD) as loader:
            seen = follow(loader, [12])
            (producer,) = psutil.Process().children()
            seen += follow(loader, script)
            assert psutil.Process().children() == [producer]
            if rank:
                os.kill(producer.pid, 9)
            seen += follow(loader, [40])
        assert psutil.Process().children() == []
        return seen

    assert run_ranks(2, work) == [follow(Loader(plan_of(), rank, 2), [12, *script, 40]) for rank in range(2)]
