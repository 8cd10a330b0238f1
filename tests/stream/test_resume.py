import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from streams import config, numbered, rows, signature, signatures, take, without_wait, write_lines

import onthefly
from onthefly import Loader
from onthefly.buckets.builder import Builder
from onthefly.stream import state as state_module
from onthefly.vocab.planning import open_plan


def resumed(source, state, *rank):
    loader = Loader(source, *rank)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def rounds(loaders, count):
    """The signatures of all ranks' batches, in the order of the stream."""
    batches = [batch for loader in loaders for batch in take(loader, count)]
    return [signature(batch) for batch in sorted(batches, key=lambda batch: batch.index)]


@st.composite
def small_configs(draw):
    schedule = draw(
        st.sampled_from([[], [2], [1, 2], [{"corpus": "a", "epochs": 1}, 6], [3, {"corpus": "a", "epochs": 0.5}]])
    )
    weights = st.lists(st.sampled_from([0, 0.3, 1, 5]), min_size=len(schedule) + 1, max_size=len(schedule) + 1)
    data = {"a": numbered("a", draw(st.integers(1, 25))), "b": numbered("b", 12, weight=draw(weights))}
    return config(
        data,
        schedule=schedule,
        transforms=["tokendrop", "filtertoolong"],
        src_seq_length=4,
        mixing=draw(st.sampled_from(["weighted", "temperature", "sequential"])),
        epochs=draw(st.integers(0, 2)),
        bucket_size=draw(st.integers(1, 20)),
        batch_size=draw(st.integers(1, 6)),
        accum_count=draw(st.integers(1, 2)),
    )


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(small_configs(), st.integers(1, 3))
def test_a_chain_of_resumes_at_every_position_equals_the_unbroken_run(settings, world_size):
    plan, ranks = open_plan(settings), [(rank, world_size) for rank in range(world_size)]
    unbroken = [Loader(plan, *rank) for rank in ranks]
    state = unbroken[0].state_dict()
    for step in range(12):
        restored = [resumed(plan, state, *rank) for rank in ranks]
        assert restored[0].state_dict() == state
        assert rounds(restored, 1) == rounds(unbroken, 1)
        states = [without_wait(loader.state_dict()) for loader in restored + unbroken]
        assert all(each == states[0] for each in states)
        state = restored[step % world_size].state_dict()


@pytest.mark.parametrize("world_size", [1, 2, 3])
def test_a_state_of_four_ranks_continues_on_any_number(noisy, world_size):
    plan = open_plan(onthefly.load_config(noisy))
    before = Loader(plan, 3, 4)
    take(before, 5)
    after = [resumed(plan, before.state_dict(), rank, world_size) for rank in range(world_size)]
    assert rounds(after, 18 // world_size) == signatures(Loader(plan), 38)[20:]
    assert [take(loader, 1)[0].index % world_size for loader in after] == [*range(world_size)]


def test_a_schedule_holds_when_ranks_are_traded_for_accumulation():
    data = {"a": numbered("a", 90, weight=[1, 0]), "b": numbered("b", 90, weight=[0, 1])}
    base = config(data, schedule=[5], batch_size=3, bucket_size=20)
    before = Loader(base, 1, 4)
    take(before, 3)
    after = [resumed(onthefly.load_config(base, accum_count=2), before.state_dict(), rank, 2) for rank in range(2)]
    assert rounds(after, 8) == rounds([Loader(base, rank, 4) for rank in range(4)], 7)[12:]


def test_resuming_builds_one_bucket_however_late(monkeypatch):
    settings = config({"a": numbered("a", 30)}, batch_size=5, bucket_size=10)
    loader = Loader(settings)
    orders, build = [], Builder.__call__
    monkeypatch.setattr(Builder, "__call__", lambda self, order: orders.append(order) or build(self, order))
    for count in (200, 1):  # at the end of a bucket, and inside one
        take(loader, count)
        orders.clear()
        take(resumed(settings, loader.state_dict()), 1)
        assert len(orders) == 1


def test_stats_survive_a_resume(noisy):
    loader = Loader(noisy)
    take(loader, 17)
    again = resumed(noisy, loader.state_dict())
    assert again.stats() == loader.stats()
    take(loader, 20), take(again, 20)
    assert without_wait(again.stats()) == without_wait(loader.stats())


def test_changes_start_a_new_phase_in_which_unchanged_corpora_keep_their_place(tmp_path, caplog):
    def corpora(folder, names):
        return {name: {"path_src": str(folder / name)} for name in names}

    old, new = tmp_path / "old", tmp_path / "new"
    old.mkdir()
    for name in ("kept", "edited", "gone", "added"):
        write_lines(old / name, [f"{name} {line}" for line in range(60)])
    keys = {
        "bucket_size": 30,
        "batch_size": 30,
        "src_vocab": write_lines(tmp_path / "vocab", ["x"]),
        "max_unknown_rate": 1,
    }
    loader = Loader(config(corpora(old, ["kept", "edited", "gone"]), **keys))
    before = rows(loader, take(loader, 3))
    state = loader.state_dict()
    shutil.move(old, new)
    resumed(config(corpora(new, ["kept", "edited", "gone"]), **keys), state)
    assert "new phase" not in caplog.text
    write_lines(new / "edited", [f"other {line}" for line in range(60)])
    again = resumed(config(corpora(new, ["kept", "edited", "added"]), **keys | {"batch_size": 15}), state)
    for change in ('"gone" is gone', '"added" is new', '"edited" has changed', "batching changed"):
        assert change in caplog.text
    batches = take(again, 12)
    after = rows(again, batches)
    assert batches[0].index == 3
    assert sorted(row for row in before + after if row[0] == "kept" and not row[2]) == [
        ("kept", n, 0) for n in range(1, 61)
    ]
    assert sorted(row for row in after if row[0] == "edited") == [("edited", n, 0) for n in range(1, 61)]


def test_adding_later_stages_changes_nothing_before_them(caplog):
    plain = config({"a": numbered("a", 60)}, batch_size=5)
    loader = Loader(plain)
    take(loader, 3)
    longer = config({"a": numbered("a", 60, weight=[1, 2])}, batch_size=5, schedule=[8])
    assert signatures(resumed(longer, loader.state_dict()), 5) == signatures(loader, 5)
    assert "new phase" not in caplog.text


def test_a_schedule_moved_into_the_past_applies_at_once():
    data = {"a": numbered("a", 60, weight=[1, 0]), "b": numbered("b", 60, weight=[0, 1])}
    loader = Loader(config(data, batch_size=5, schedule=[100]))
    take(loader, 4)
    again = resumed(config(data, batch_size=5, schedule=[2]), loader.state_dict())
    assert {name for name, _, _ in rows(again, take(again, 2))} == {"b"}


def test_a_state_from_another_version_of_the_stream_resumes_at_its_place_with_a_notice(monkeypatch, caplog):
    settings = config({"a": numbered("a", 60)}, batch_size=10, bucket_size=20)
    loader = Loader(settings)
    before, state = rows(loader, take(loader, 2)), loader.state_dict()
    monkeypatch.setattr(state_module, "STREAM_VERSION", state_module.STREAM_VERSION + 1)
    again = resumed(settings, state)
    assert sorted(before + rows(again, take(again, 4))) == [("a", line, 0) for line in range(1, 61)]
    assert "this version of onthefly" in caplog.text


def test_a_drawn_seed_is_logged_and_saved(caplog):
    settings = config({"a": numbered("a", 60)}, batch_size=5, seed=-1)
    loader = Loader(settings)
    take(loader, 1)
    state = loader.state_dict()
    assert f"Drew the seed {state['seed']}" in caplog.text
    assert signatures(resumed(settings, state), 20) == signatures(loader, 20)
    with pytest.raises(onthefly.ConfigError, match="each rank would draw another seed"):
        take(Loader(settings, 0, 2), 1)


def test_a_damaged_state_is_refused_or_works():
    plan = open_plan(config({"a": numbered("a", 9)}, batch_size=2, schedule=[3]))
    loader = Loader(plan)
    take(loader, 2)
    good, refused = loader.state_dict(), 0
    for key in good:
        for value in (None, -1, 0, 7, "x", [], [[]], {}):
            try:
                assert len(take(resumed(plan, good | {key: value}), 3)) == 3
            except onthefly.DataError:
                refused += 1
    assert refused > 5 * len(good)
    with pytest.raises(onthefly.DataError, match="newer onthefly"):
        resumed(plan, good | {"version": 3})
    with pytest.raises(onthefly.DataError, match="not a loader state"):
        resumed(plan, {"model": {}})
