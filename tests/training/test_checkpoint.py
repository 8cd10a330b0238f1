import os
import random
import resource
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from onthefly.chain.assets import Assets
from onthefly.errors import ConfigError, DataError
from onthefly.model.checkpoint import Checkpoint
from onthefly.training import store


def test_a_checkpoint_gives_back_the_model_the_vocabulary_and_the_files(job):
    stored = job.train("run", share_embeddings=True)
    files = {"model.bpe": bytes(range(256)), "empty": b""}
    replace(Checkpoint.read(job.path("run")), assets=Assets(files)).write(job.folder / "copy.pt")
    checkpoint = Checkpoint.read(job.folder / "copy.pt")
    assert checkpoint.assets.files == files
    assert checkpoint.vocabs.src is checkpoint.vocabs.tgt and "W7" in checkpoint.vocabs.tgt.tokens
    assert (checkpoint.step, checkpoint.config.hidden_size) == (6, 16)
    job.assert_identical({"model": checkpoint.model().state_dict()}, stored)


def test_damage_is_a_clear_error_or_harmless(job):
    stored, path, rng = job.train("run"), job.folder / "damaged.pt", random.Random(0)
    sound = Path(job.path("run")).read_bytes()
    cut = [sound[:size] for size in (0, 1, len(sound) // 2, len(sound) - 30)]
    flipped = [sound[:at] + bytes([sound[at] ^ 4]) + sound[at + 1 :] for at in rng.sample(range(len(sound)), 40)]
    refused = 0
    for content in cut + flipped:
        path.write_bytes(content)
        try:
            job.assert_identical({"model": Checkpoint.read(path).weights}, stored)
        except DataError as error:
            assert "damaged.pt" in str(error)
            refused += 1
    assert refused > 25


def test_reading_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"format": "onthefly", "model": Trap()}, tmp_path / "model.pt")
    with pytest.raises(DataError, match="not an onthefly checkpoint"):
        Checkpoint.read(tmp_path / "model.pt")
    assert not (tmp_path / "sprung").exists()


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    torch.save({"format": "onthefly", "version": 99}, tmp_path / "model.pt")
    with pytest.raises(DataError, match="Upgrade"):
        Checkpoint.read(tmp_path / "model.pt")


def test_a_failed_save_leaves_the_last_checkpoint(job):
    stored, checkpoint = job.train("run"), Checkpoint.read(job.path("run"))
    before, limits = sorted(job.folder.iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        with pytest.raises(DataError, match="free space"):
            checkpoint.write(job.path("run"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert sorted(job.folder.iterdir()) == before
    job.assert_identical(job.load("run"), stored)


def test_resuming_skips_torn_checkpoints_and_clears_partial_ones(job, caplog):
    unbroken = job.train("run", save_checkpoint_steps=2)
    Path(job.path("run", 6)).write_bytes(b"")
    os.truncate(job.path("run", 4), 5000)
    (job.folder / ".run_step_5.pt.partial").write_bytes(b"PK")
    job.assert_identical(job.train("run", resume="auto"), unbroken)
    assert [record["step"] for record in job.metrics("run", "start")] == [0, 2]
    assert "run_step_4.pt is damaged" in caplog.text
    assert not list(job.folder.glob(".*"))


def test_checkpoints_are_replaced_only_when_asked_and_a_new_run_is_told_from_the_old(job):
    job.train("run", train_steps=9)
    with pytest.raises(ConfigError, match=r"run_step_9\.pt exists.*-resume auto"):
        job.train("run")
    job.train("run", overwrite=True, seed=2, train_steps=3)
    job.train("run", resume="auto", seed=2, keep_checkpoint=1)
    assert job.steps("run") == [6, 9]
    job.assert_identical(job.load("run", 6), job.train("unbroken", seed=2))


def test_two_jobs_cannot_write_the_same_checkpoints(job, monkeypatch):
    monkeypatch.setattr(store, "LOCK_SECONDS", 0)
    with store.Store(str(job.folder / "run")).claim(), pytest.raises(ConfigError, match="another job"):
        job.train("run")


def test_resuming_follows_the_branch_from_an_earlier_checkpoint(job, caplog):
    job.train("run", save_checkpoint_steps=3, train_steps=9)
    job.train("run", train_from=job.path("run", 3), train_steps=4, label_smoothing=0)
    assert "may replace checkpoints up to" in caplog.text
    job.train("run", resume="auto", train_steps=5, label_smoothing=0)
    assert [record["step"] for record in job.metrics("run", "start")] == [0, 3, 4]


def test_a_config_with_the_name_of_the_saved_one_is_left_alone(job):
    job.train("run", train_steps=1)
    job.train("run", train_steps=2, resume="auto")
    assert "train_steps: 2" in (job.folder / "run_config.yaml").read_text()
    mine = Path(job.write("mine_config.yaml", ["# my notes", "train_steps: 1"]))
    job.train("mine", train_steps=1)
    assert mine.read_text() == "# my notes\ntrain_steps: 1\n"
