"""What carries no loss in `onthefly train`: masked tokens, empty rows, and the first token after a cut."""

import math

import pytest
import torch
from masks import mask_by_id

import onthefly
from onthefly.model.checkpoint import build_model
from onthefly.model.transformer import Sequences

STILL = {"learning_rate": 1e-12, "dropout": 0, "attention_dropout": 0, "label_smoothing": 0, "transforms": []}


def by_hand(model, batches):
    """Loss and accuracy over the odd ids, from each segment alone."""
    losses, hits = [], []
    for batch in batches:
        for row, segments in enumerate(batch.tgt_segments):
            for number in range(1, int(segments.max()) + 1):
                ids = batch.tgt[row, segments == number]
                logits = model(None, Sequences(ids[None], torch.ones_like(ids[None])))[0, :-1]
                odd = ids[1:] % 2 == 1
                losses += torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")[odd].tolist()
                hits += (logits.argmax(-1) == ids[1:])[odd].tolist()
    return pytest.approx((sum(losses) / len(losses), 100 * sum(hits) / len(hits)), rel=1e-4)


def test_training_and_validation_score_what_the_mask_marks(job, monkeypatch):
    mask_by_id(monkeypatch, lambda ids: ids % 2 == 1)
    keys = STILL | {"model_task": "lm", "pack": 8, "pack_mode": "concat", "train_steps": 1, "valid_steps": 1}
    weights = job.train("run", **keys)["model"]
    loader = onthefly.Loader(job.config("run", **keys))
    model = build_model(loader.config, loader.vocabs).eval()
    model.load_state_dict(weights)
    (trained,), (validated,) = job.metrics("run", "train"), job.metrics("run", "valid")
    assert (trained["loss"], trained["accuracy"]) == by_hand(model, [next(loader)])
    assert trained["padding"] < 0.3  # masked tokens are not padding
    assert (validated["loss"], validated["accuracy"]) == by_hand(model, onthefly.Loader(loader.config, split="valid"))


def test_updates_without_a_token_to_learn_do_no_harm(job, monkeypatch):
    mask_by_id(monkeypatch, lambda ids: ids < 0)
    weights = job.train("run", train_steps=2, normalization="tokens")["model"]
    assert [record["loss"] for record in job.metrics("run", "train")] == [0, 0]
    assert all(weight.isfinite().all() for weight in weights.values())


def test_a_batch_of_one_token_that_a_cut_left_over_does_no_harm(job):
    data = {"a": {"path_src": job.write("five", ["w1 w2 w3"])}}
    job.train("run", data=data, model_task="lm", pack=4, pack_mode="concat", batch_size=1, epochs=1, transforms=[])
    losses = sorted(record["loss"] for record in job.metrics("run", "train"))
    assert losses[0] == 0 < losses[1] < math.inf


@pytest.mark.parametrize(
    "keys",
    [
        {"src_seq_length_trunc": 9, "tgt_seq_length_trunc": 9, "normalization": "sents"},
        {"src_seq_length_trunc": 9, "model_task": "lm", "max_relative_positions": -2},
        {"pack": 16},
    ],
)
def test_empty_rows_change_nothing(job, keys):
    keys = keys | STILL | {"batch_size": 50, "valid_batch_size": None, "valid_steps": 3, "train_steps": 3}
    keys |= {"optim": "sgd", "learning_rate": 0.2}
    fixed, free = job.train("fixed", fixed_shape=True, **keys), job.train("free", **keys)
    torch.testing.assert_close(fixed["model"], free["model"])
    assert job.metrics("fixed", "valid")[0]["loss"] == pytest.approx(job.metrics("free", "valid")[0]["loss"], rel=1e-5)


def test_without_a_start_token_a_prefix_must_begin_the_target(job):
    with pytest.raises(onthefly.ConfigError, match="nothing to start from"):
        job.train("bare", decoder_start_token="")
    keys = {"transforms": ["prefix"], "train_steps": 2, "default_specials": ["<unk>", "<blank>", "<s>", "</s>"]}
    job.assert_identical(job.train("own", decoder_start_token="", tgt_prefix="<s>", **keys), job.train("usual", **keys))
