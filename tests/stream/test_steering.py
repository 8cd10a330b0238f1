import json
from collections import Counter
from fractions import Fraction

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import follow
from streams import config, numbered, rows, signatures, take, write_lines

import onthefly
from onthefly import Loader
from onthefly.vocab.planning import open_plan


def two(a=1, b=1, **keys):
    """A bucket is four batches."""
    data = {"a": numbered("a", 200, weight=a), "b": numbered("b", 200, weight=b)}
    return config(data, **{"bucket_size": 20, "batch_size": 5} | keys)


def mix(loader, batches):
    return Counter(name for name, _, _ in rows(loader, take(loader, batches)))


def resumed(source, state, *rank):
    loader = Loader(source, *rank)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


@pytest.mark.parametrize(("taken", "left"), [(0, 0), (1, 3), (4, 0), (7, 1)])
def test_weights_apply_from_the_first_bucket_that_is_not_begun(taken, left):
    loader, plain = Loader(two()), Loader(two())
    take(loader, taken), take(plain, taken)
    loader.set_weights({"a": 3})
    assert signatures(loader, left) == signatures(plain, left)
    assert [mix(loader, 4) for _ in range(2)] == [{"a": 15, "b": 5}] * 2
    loader.set_weights({"b": np.float32(12)})  # and a keeps its 3
    assert mix(loader, 4) == {"a": 4, "b": 16}


def test_a_bucket_that_another_rank_has_begun_stays():
    ranks = [Loader(two(), rank, 3) for rank in range(3)]
    for loader in ranks:
        take(loader, 3)  # batch 8, of rank 2, opens the third bucket
        loader.set_weights({"b": 0})
    assert sum((mix(loader, 1) for loader in ranks), Counter())["b"] > 0
    assert sum((mix(loader, 4) for loader in ranks), Counter()) == {"a": 60}


def test_remainders_carry_over_however_often_the_weights_change():
    loader, owed, seen = Loader(two()), Fraction(0), []
    for bucket in range(150):
        weight = 50 + bucket % 7  # b is owed less than half a line in each bucket
        loader.set_weights({"a": weight})
        seen += take_bucket(loader)
        owed += Fraction(20, weight + 1)
        assert 0 <= owed - sum(name == "b" for name, _, _ in seen) < 1
    assert len(set(seen)) == len(seen)
    assert sorted(line for name, line, epoch in seen if (name, epoch) == ("a", 3)) == [*range(1, 201)]


def take_bucket(loader):
    batches = take(loader, 1)
    while loader.state_dict()["untaken"]:
        batches += take(loader, 1)
    return rows(loader, batches)


@pytest.mark.parametrize("end", [8, {"corpus": "a", "epochs": 0.2}])
def test_the_next_stage_has_its_own_weights_unless_they_are_set_at_its_start(end):
    for at_the_start, expected in ((False, {"a": 5, "b": 15}), (True, {"a": 10, "b": 10})):
        loader = Loader(two(b=[1, 3], schedule=[end]))
        loader.set_weights({"b": 0})
        assert mix(loader, 8) == {"a": 40}
        if at_the_start:
            loader.set_weights({"a": 3})
        assert mix(loader, 4) == expected


def test_weights_in_tokens_and_under_a_mixing_function_mean_what_the_configs_would(tmp_path):
    squared = write_lines(tmp_path / "mix.py", ["def f(sources):", "    return {s.name: s.weight**2 for s in sources}"])
    for keys in ({"weight_unit": "tokens"}, {"mixing": f"{squared}:f"}, {"mixing": "temperature"}):
        data = {"a": numbered("a", 90), "b": {"src": ["b " * 20] * 50, "tgt": ["y"] * 50}}
        loader = Loader(config(data, bucket_size=20, batch_size=5, **keys))
        loader.set_weights({"b": 2.5})
        data["b"]["weight"] = 2.5
        assert signatures(loader, 30) == signatures(Loader(config(data, bucket_size=20, batch_size=5, **keys)), 30)


WEIGHTS = st.dictionaries(st.sampled_from("ab"), st.sampled_from([0.01, 0.3, 1, 7]), min_size=1)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.one_of(st.integers(1, 4), WEIGHTS), max_size=14),
    st.integers(1, 3),
    st.sampled_from(["weighted", "sequential"]),
    st.sampled_from([[], [{"corpus": "a", "epochs": 0.7}]]),
)
def test_a_steered_stream_gives_every_line_once_and_resumes_anywhere(script, world_size, mixing, schedule):
    data = {"a": numbered("a", 23), "b": numbered("b", 14)}
    plan = open_plan(config(data, epochs=2, bucket_size=9, batch_size=2, mixing=mixing, schedule=schedule))
    seen, counts = [], set()
    for rank in range(world_size):
        loader, batches = Loader(plan, rank, world_size), []
        for step in [*script, None]:
            again = resumed(plan, loader.state_dict(), rank, world_size)
            if isinstance(step, dict):
                assert follow(again, [step]) == follow(loader, [step])
            else:
                batches += (new := take(loader, step))
                assert signatures(again, step) == signatures(new)
        seen += rows(loader, batches)
        counts.add(len(batches))
    assert len(counts) == 1
    sizes = {"a": 23, "b": 14}
    assert sorted(seen) == [(name, n + 1, epoch) for name in sizes for n in range(sizes[name]) for epoch in range(2)]


@pytest.mark.parametrize(
    "keys",
    [
        {"pack_mode": "split", "bucket_size": 7},
        {"pack_mode": "concat", "bucket_size": 7, "fixed_shape": True},
        {"pack_mode": "concat"},
    ],
)
def test_steering_at_every_batch_loses_and_repeats_no_token_of_examples_that_are_cut(keys, monkeypatch):
    monkeypatch.setattr("onthefly.stream.phases.BUCKET_BYTES", 200)
    lines = {name: [" ".join(f"{name}{n}.{k}" for k in range(1 + n * 5 % 13)) for n in range(25)] for name in "ab"}
    data = {name: {"src": text} for name, text in lines.items()}
    plan = open_plan(config(data, model_task="lm", pack=6, batch_size=2, epochs=1, **keys))
    loader, seen = Loader(plan), Counter()
    while batches := take(loader, 1):
        seen.update(plan.vocabs.tgt.tokens[number] for number in batches[0].tgt.ravel())
        loader.set_weights({"a": 0.3 + batches[0].index % 4})
        if batches[0].index % 3 == 0:
            loader = resumed(plan, loader.state_dict())
    words = Counter(" ".join(lines["a"] + lines["b"]).split())
    assert {word: seen[word] for word in words} == words
    assert (loader.stats()["examples"], loader.stats()["set_aside"]) == (50, 0)


def test_producers_stay_and_what_they_read_ahead_does_not_matter():
    script = [5, {"a": 4}, 1, {"b": 9}, {"a": 0.1}, 30, {"b": 0}, 9] * 3
    with Loader(two(num_workers=2, transforms=["tokendrop"])) as loader:
        seen = follow(loader, [60])
        producers = set(psutil.Process().children())
        seen += follow(loader, script)
        assert set(psutil.Process().children()) == producers != set()
    assert seen == follow(Loader(two(transforms=["tokendrop"])), [60, *script])


def test_set_weights_outlast_other_changes_but_not_the_last_corpus_that_has_one(caplog):
    loader = Loader(two())
    take(loader, 1)
    loader.set_weights({"a": 0})
    assert mix(resumed(two(batch_size=4), loader.state_dict()), 5) == {"b": 20}
    assert "set_weights gave still apply" in caplog.text
    assert mix(resumed(config({"a": numbered("a", 200)}, batch_size=5), loader.state_dict()), 2) == {"a": 10}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"A": 1}, 'no training corpus "A". Did you mean a'),
        ({"a": 0, "b": 0}, "every corpus would have the weight 0"),
        ([1, 2], "weights by name"),
        *(({"b": 2, "a": bad}, 'weight of "a" must be') for bad in (-1, np.nan, np.inf, "2", None, True, [1, 2])),
    ],
)
def test_wrong_weights_are_refused_and_change_nothing(weights, message):
    loader = Loader(two())
    take(loader, 1)
    with pytest.raises(onthefly.ConfigError, match=message):
        loader.set_weights(weights)
    assert signatures(loader, 9) == signatures(Loader(two()), 10)[1:]
