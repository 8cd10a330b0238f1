from itertools import islice

from onthefly import load_config
from onthefly.model.checkpoint import Checkpoint
from onthefly.report.debug import replay
from onthefly.vocab.planning import open_plan


def run(project, updates, save=(), resume=None, started=1.0, **keys):
    """Take batches as the trainer does. Returns the rows of each update's batches, and the last state."""
    config = load_config("data.yaml", **keys)
    loaders = [project.loader(rank, config.world_size, **keys) for rank in range(config.world_size)]
    plan, seen = open_plan(config), {}
    for loader in loaders if resume else ():
        loader.load_state_dict(resume)
    for update in updates:
        batches = [batch for loader in loaders for batch in islice(loader, config.accumulation(update - 1))]
        seen[update] = {batch.index: project.rows(loaders[0], batch) for batch in batches}
        if update in save:
            state, trainer = loaders[0].state_dict(), {"lineage": {"started": started}}
            checkpoint = Checkpoint({}, config.to_dict(), plan.vocabs, plan.assets, update, {}, state, trainer)
            checkpoint.write(f"{config.save_model}_step_{update}.pt")
    return seen, loaders[0].state_dict()


def replayed(project, update, *words):
    return {
        batch["index"]: [(row["corpus"], row["line"], row["epoch"], row["ids"]) for row in batch["examples"]]
        for batch in project.debug("-step", update, *words)
    }


def test_the_replay_equals_the_batches_of_all_ranks(project):
    project.configure(world_size=3, accum_count=[1, 2], accum_steps=[0, 3], schedule=[4], src_subword_alpha=[0, 0.5])
    seen, _ = run(project, range(1, 9))
    for update in (1, 3, 4, 5, 8):
        assert replayed(project, update) == seen[update]


def test_producers_replay_the_same(project, monkeypatch):
    monkeypatch.setattr(replay, "FAR", 0)
    assert replayed(project, 20, "-num_workers", 2) == run(project, range(1, 21))[0][20]


def test_a_row_leads_to_its_file_line_and_steps(project):
    project.configure(schedule=[4], src_subword_alpha=[0, 0.5])
    (rows,) = run(project, range(1, 8))[0][7].values()
    name, line, _, ids = rows[0]
    assert f"({'mono.toy' if name == 'mono' else 'train.en'}, line {line})" in project.run(
        "debug_transforms", "-step", 7
    )
    assert project.debug("-step", 7, "-corpus", name, "-line", line)[0]["final"][0]["ids"] == ids


def test_packed_rows_are_taken_apart(project):
    project.configure(pack=50)
    batch = next(project.loader())
    (shown,) = project.debug("-step", 1)
    assert [[row["row"], row["line"]] for row in shown["examples"]] == batch.members[:, [0, 2]].tolist()
    assert len(shown["examples"]) > shown["rows"]
    for side, segments in {"src": batch.src_segments, "tgt": batch.tgt_segments}.items():
        assert [n for row in shown["examples"] for n in row["ids"][side]] == getattr(batch, side)[segments > 0].tolist()
    assert all(row["ids"]["tgt"].count(3) == 1 for row in shown["examples"])


def test_the_end_of_the_data(project):
    count = len(list(project.loader(epochs=1)))
    last = project.debug("-step", 2, "-epochs", 1, "-world_size", count - 1)
    assert [batch["filler"] for batch in last] == [False] + [True] * (count - 2)
    project.run("debug_transforms", "-step", count + 1, "-epochs", 1, status=2)
    assert f"ends in update {count}." in project.err


def test_a_restarted_run_is_replayed_with_the_settings_it_had(project):
    seen, state = run(project, range(1, 5), save=[2, 4], world_size=2)
    seen |= run(project, range(5, 11), save=[8], resume=state, world_size=3, batch_size=120)[0]
    for name in ("vocab.txt", "subwords.bpe"):
        (project.folder / name).unlink()
    for update, start in {1: None, 4: 2, 5: 4, 8: 4}.items():
        assert replayed(project, update) == seen[update]
        assert "not the batches" not in project.err
        assert (f"checkpoint of update {start}." in project.err) == bool(start)
    assert replayed(project, 10, "-batch_size", 120) == seen[10]
    assert "warning" not in project.err
    assert replayed(project, 10) != seen[10]
    assert "Changed since the checkpoint of update 8: the batching" in project.err
    (project.folder / "model_step_4.pt").write_bytes(b"")
    (project.folder / "model_step_2.pt").unlink()
    replayed(project, 6)
    assert "may not be the batches" in project.err


def test_a_steered_run_is_refused(project):
    loader = project.loader()
    loader.set_weights({loader.corpus_names[0]: 9})
    run(project, range(1, 5), save=[4], resume=loader.state_dict())
    for update in (3, 5):
        project.run("debug_transforms", "-step", update, status=2)
        assert "called set_weights before update 4" in project.err


def test_checkpoints_of_an_abandoned_run_are_ignored(project):
    run(project, range(1, 5), save=[4], seed=9)
    seen, _ = run(project, range(1, 7), save=[2], started=2.0)
    assert replayed(project, 3) == seen[3]
    assert replayed(project, 6) == seen[6]


def test_a_run_that_continues_another_starts_from_its_checkpoint(project):
    _, state = run(project, range(1, 4), save=[3], save_model="parent")
    project.configure(train_from="parent_step_3.pt", batch_size=90)
    assert replayed(project, 5) == run(project, range(4, 6), resume=state)[0][5]


def test_a_checkpoint_runs_no_code_that_the_config_lacks(project):
    project.write("own.py", ["open('imported', 'w').close()", "def same(example, rng): return example"])
    run(project, [1], save=[1], transforms=["own.py:same", "bpe", "filtertoolong"])
    (project.folder / "imported").unlink()
    project.write("own.py", ["open('imported', 'w').close()"])
    replayed(project, 1)
    assert "own.py:same" in project.err
    assert not (project.folder / "imported").exists()


def test_the_trainers_own_checkpoints_give_its_drawn_seed(project):
    project.configure(seed=-1, layers=1, hidden_size=8, heads=1, transformer_ff=8, train_steps=2, valid_steps=0)
    project.run("debug_transforms", "-step", 3, status=2)
    assert "-seed" in project.err
    project.run("train")
    seen, _ = run(project, range(1, 4), seed=Checkpoint.read("model_step_2.pt").config.seed)
    for update in (2, 3):
        assert replayed(project, update) == seen[update]
        assert "warning" not in project.err
