from pathlib import Path

import pytest
import torch

from onthefly import load_config
from onthefly.errors import DataError
from onthefly.model.checkpoint import Checkpoint
from onthefly.training.starting_point import StartingPoint

BY_TOKEN = ("encoder.embeddings.weight", "decoder.embeddings.weight", "generator.weight", "generator.bias")


@pytest.mark.parametrize(
    ("reset", "first_step", "rate", "adam_steps"),
    [("none", 7, 0.01, 8), ("states", 7, 0.01, 2), ("keep_states", 7, 0.02, 8), ("all", 1, 0.02, 8)],
)
def test_reset_optim_forgets_what_it_names(job, reset, first_step, rate, adam_steps):
    job.train("base", learning_rate=0.01)
    tuned = job.train(
        "tuned", train_from=job.path("base"), reset_optim=reset, learning_rate=0.02, train_steps=8, heads=4
    )
    records = job.metrics("tuned", "train")
    assert (records[0]["step"], records[0]["learning_rate"]) == (first_step, rate)
    assert tuned["optimizer"]["moments"][0]["step"] == adam_steps
    assert records[-1]["epoch"]["toy"] == pytest.approx(64 / 300)  # 8 batches, whether 6 of them were before or not
    assert tuned["config"]["heads"] == 2


def test_a_requeued_job_resets_only_once(job):
    job.train("base")
    job.keys |= {"train_from": job.path("base"), "reset_optim": "all", "resume": "auto"}
    job.train("tuned", train_steps=2)
    job.assert_identical(job.train("tuned"), job.train("unbroken"))


def test_update_vocab_carries_rows_over_by_token(job):
    job.train("base")
    vocab = job.write("new.vocab", ["new", *reversed(Path(job.keys["src_vocab"]).read_text().split()[1:])])
    job.train(
        "tuned", train_from=job.path("base"), update_vocab=True, reset_optim="all", src_vocab=vocab, learning_rate=0
    )
    old, new = (Checkpoint.read(job.path(name)) for name in ("base", "tuned"))
    assert "new" in new.vocabs.tgt.ids and "w0" not in new.vocabs.tgt.ids
    for name in BY_TOKEN:
        for token in ("w1", "W5", "</s>"):
            assert torch.equal(
                old.weights[name][old.vocabs.tgt.ids[token]], new.weights[name][new.vocabs.tgt.ids[token]]
            )


def test_a_new_tag_is_appended_and_the_optimizer_goes_on(job):
    job.train("base", average_decay=0.1)
    Path(job.keys["src_vocab"]).unlink()
    tagged = {"transforms": ["prefix"], "src_prefix": "<news>", "average_decay": 0.1, "train_steps": 8}
    tuned = job.train("tuned", train_from=job.path("base"), **tagged)
    assert tuned["vocabs"]["tgt"]["tokens"] == [*job.load("base")["vocabs"]["tgt"]["tokens"], "<news>"]
    assert tuned["optimizer"]["moments"][0]["step"] == 8


def test_only_a_vocabulary_that_differs_from_the_checkpoints_is_a_warning(job, caplog):
    job.keys |= {"src_vocab_size": 40, "train_steps": 1}
    job.train("base")
    tagged = {"transforms": ["prefix"], "src_prefix": "<news>"}
    job.train("tagged", train_from=job.path("base"), reset_optim="all", **tagged)
    words = Path(job.keys["src_vocab"]).read_text().split()
    other = job.write("other", reversed(words))
    for keys, warned in (({}, False), ({"src_vocab": other}, True), ({"src_vocab_size": 0}, True)):
        start = StartingPoint.find(load_config(job.config("next", train_from=job.path("tagged"), **tagged, **keys)))
        start.open_plan(start.config)
        assert ("is not the checkpoint's vocabulary" in caplog.text) == warned
        caplog.clear()


def test_the_checkpoints_subword_model_outlives_the_file(job, caplog):
    job.keys |= {"transforms": ["bpe"], "src_vocab": None}
    job.keys["src_subword_model"] = job.write("merges", ["#version: 0.2", "w 1", "W 1"])
    unbroken = job.train("unbroken", save_checkpoint_steps=3)
    job.write("merges", ["#version: 0.2", "w 2</w>"])
    job.assert_identical(job.train("changed", train_from=job.path("unbroken", 3)), unbroken)
    assert "merges has changed" in caplog.text


@pytest.mark.parametrize(
    ("key", "frozen"),
    [
        ("freeze_encoder", "encoder."),
        ("freeze_decoder", "decoder."),
        ("freeze_word_vecs_enc", "encoder.embeddings"),
        ("freeze_word_vecs_dec", "decoder.embeddings"),
    ],
)
def test_frozen_weights_stay_and_the_others_move(job, key, frozen):
    before = job.train("base")["model"]
    after = job.train("tuned", train_from=job.path("base"), train_steps=8, **{key: True})["model"]
    assert all(torch.equal(before[name], after[name]) == name.startswith(frozen) for name in before)


@pytest.mark.parametrize("header", [[], ["3 16"]], ids=["GloVe", "word2vec"])
def test_pretrained_vectors_become_embeddings(job, header):
    rows = {"w3": 0.5, "absent": 1, "w3 w4": 2, "W9": -0.25}
    path = job.write("vectors", [*header, *(f"{token} {f'{value} ' * 16}\r" for token, value in rows.items())])
    job.train("run", both_embeddings=path, freeze_word_vecs_enc=True, freeze_word_vecs_dec=True)
    checkpoint = Checkpoint.read(job.path("run"))
    for name in BY_TOKEN[:2]:
        table = checkpoint.weights[name][[checkpoint.vocabs.tgt.ids[token] for token in ("w3", "W9")]]
        assert table.tolist() == [[0.5] * 16, [-0.25] * 16]
    with pytest.raises(DataError, match=r"vectors, line \d: the vector has 16 numbers"):
        job.train("wider", both_embeddings=path, hidden_size=32)


def test_a_ready_made_matrix_becomes_the_embeddings(job):
    matrix, path = torch.arange(48 * 16.0).view(48, 16).cos(), str(job.folder / "matrix.pt")
    torch.save(matrix, path)
    assert torch.equal(
        job.train("run", pre_word_vecs_dec=path, freeze_word_vecs_dec=True)["model"][BY_TOKEN[1]], matrix
    )
    with pytest.raises(DataError, match="shape"):
        job.train("wider", pre_word_vecs_dec=path, hidden_size=32)


def test_a_requeued_job_that_shares_the_save_model_of_its_base_resets_once(job):
    job.train("run")
    job.keys |= {"train_from": job.path("run"), "reset_optim": "all", "resume": "auto"}
    for last in (2, 4):
        job.train("run", train_steps=last)
    assert [record["step"] for record in job.metrics("run", "start")] == [0, 0, 2]
    job.assert_identical(job.load("run", 4), job.train("unbroken", train_steps=4))
