"""One file, so that one worker of pytest imports the libraries."""

import json
import logging
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
import torch

from onthefly import ConfigError, DataError, Loader, OnTheFlyError

accelerate, lightning, transformers, trl, _ = map(
    pytest.importorskip, ["accelerate", "lightning", "transformers", "trl", "peft"]
)
import trainer_runs  # noqa: E402
from trainer_runs import QUIET, RATE, STOP, UPDATE, Scores, arguments, settings, tiny_model, tokenizer_of  # noqa: E402

from onthefly.integrations.lightning import DataModule  # noqa: E402
from onthefly.integrations.transformers import LoaderMixin, Seq2SeqTrainer, Trainer  # noqa: E402

pytestmark = [pytest.mark.usefixtures("frozen_heap"), pytest.mark.filterwarnings("ignore:::lightning")]
WORLDS = pytest.mark.parametrize("world", [1, 2])
# Collecting garbage among the libraries' objects, and tearing them down, would cost more than the runs.
LAUNCH = """import gc, os, sys
gc.disable()
sys.path.insert(0, sys.argv[1])
import trainer_runs
os._exit(trainer_runs.main(*sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory, private_cache):
    folder = tmp_path_factory.mktemp("runs")
    for launch in ("first", "resumed"):
        command = [sys.executable, "-c", LAUNCH, Path(trainer_runs.__file__).parent, folder, launch]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    return folder


def result(folder, name, world, part, rank=0):
    return torch.load(folder / f"{name}-{world}-{part}-{rank}.pt", weights_only=False)


def stream(pairs, **keys):
    return list(Loader(settings(pairs, accum_count=UPDATE, **keys)))


def mean_loss(model, batches):
    """Over all their target tokens, from the logits of one row at a time."""
    losses = []
    for batch in batches:
        for row, length in enumerate(batch.tgt_lengths):
            ids = batch.tgt[row : row + 1, :length]
            if batch.src is None:
                logits = model(ids[:, :-1]).logits
            else:
                logits = model(batch.src[row : row + 1, : batch.src_lengths[row]], decoder_input_ids=ids[:, :-1]).logits
            losses.append(torch.nn.functional.cross_entropy(logits[0], ids[0, 1:], reduction="none"))
    return torch.cat(losses).mean()


def assert_same(one, other):
    torch.testing.assert_close(one, other, rtol=0, atol=0)


@WORLDS
@pytest.mark.parametrize("name", trainer_runs.RUNS)
def test_a_resumed_run_trains_on_each_batch_once_and_ends_like_an_unbroken_one(folder, name, world):
    pairs = name not in ("causal", "lora")
    expected = [(batch.src if pairs else batch.tgt).tolist() for batch in stream(pairs)]
    assert len(expected) == 21
    for rank in range(world):
        unbroken, stopped, resumed = (
            result(folder, name, world, part, rank) for part in ("unbroken", "stopped", "resumed")
        )
        assert len(stopped["seen"]) == STOP * UPDATE // world
        assert stopped["seen"] + resumed["seen"] == unbroken["seen"] == expected[rank::world]
        assert_same(resumed["weights"], unbroken["weights"])
        assert any(not torch.equal(value, stopped["weights"][key]) for key, value in resumed["weights"].items())
        assert resumed["shared"] == (world > 1)


@WORLDS
@pytest.mark.parametrize("name", ["causal", "seq2seq"])
def test_updates_and_losses_are_means_over_tokens(folder, name, world):
    pairs, run = name == "seq2seq", result(folder, name, world, "unbroken")
    model, batches, losses = tiny_model(pairs), stream(pairs), []
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    for first in range(0, len(batches), UPDATE):
        optimizer.zero_grad()
        losses.append(mean_loss(model, batches[first : first + UPDATE]))
        losses[-1].backward()
        optimizer.step()
    torch.testing.assert_close(run["weights"], model.state_dict(), rtol=1e-3, atol=1e-4)
    assert [entry["loss"] for entry in run["log"] if "loss" in entry] == pytest.approx(
        torch.stack(losses).tolist(), 1e-4
    )
    evaluated = {entry["step"]: entry["eval_loss"] for entry in run["log"] if "eval_loss" in entry}
    assert list(evaluated) == [4, 6]
    assert evaluated[6] == pytest.approx(mean_loss(model, Loader(settings(pairs), split="valid")).item(), 1e-4)
    assert (folder / f"{name}-{world}-unbroken/checkpoint-6/trainer_state.json").exists()


@WORLDS
@pytest.mark.parametrize("name", ["lightning", "accelerate"])
def test_every_batch_reaches_the_weights_also_in_a_short_last_update(folder, name, world):
    model, batches = Scores(), stream(True)
    optimizer = model.configure_optimizers()
    for first in range(0, len(batches), UPDATE):
        optimizer.zero_grad()
        (sum(map(model, batches[first : first + UPDATE])) / UPDATE).backward()
        optimizer.step()
    torch.testing.assert_close(result(folder, name, world, "resumed")["weights"], model.state_dict())


def test_trls_losses_are_means_over_tokens(folder):
    expected = mean_loss(tiny_model(False), stream(False)[:UPDATE]).item()  # an adapter starts without effect
    for world in (1, 2):
        assert result(folder, "lora", world, "unbroken")["log"][0]["loss"] == pytest.approx(expected, 1e-5)


@WORLDS
def test_generation_gives_each_line_once_and_in_order(folder, world):
    run, model = result(folder, "seq2seq", world, "unbroken", rank=world - 1), tiny_model(True)
    model.load_state_dict(run["weights"])
    predictions, labels, metrics = run["predicted"]
    loader = Loader(settings(), split="valid")
    ids, valid = loader.vocabs.tgt.ids, settings()["data"]["valid"]
    assert metrics["test_rows"] == 13 and len(list(loader)) % 2
    for src, tgt, predicted, label in zip(valid["src"], valid["tgt"], predictions, labels, strict=True):
        wanted = [ids[word] for word in f"{tgt} </s>".split()]
        assert label[: len(wanted)].tolist() == wanted
        alone = model.generate(torch.tensor([[ids[word] for word in src.split()]]), max_length=6)[0]
        assert predicted[: len(alone)].tolist() == alone.tolist()


@WORLDS
def test_the_logs_follow_the_mix(folder, world):
    entries = [entry for entry in result(folder, "causal", world, "resumed")["log"] if "loss" in entry]
    assert [(entry["mix/a"], entry["mix/b"]) for entry in entries] == [(1, 0)] * 3 + [(0, 1)] * 3
    assert all(0 < entry["padding"] < 1 and entry["waited_seconds"] >= 0 for entry in entries)


@WORLDS
def test_lightning_validates_on_every_line_when_the_stream_ends(folder, world):
    assert sorted(result(folder, "lightning", world, "resumed", world - 1)["validated"]) == [*range(1, 14)]


def causal(folder, config=None, callbacks=None, **keys):
    kind = type("Recorded", (trainer_runs.Recording, Trainer), {})
    loader = Loader(config or settings(False))
    return kind(tiny_model(False), arguments(folder, **keys), train_dataset=loader, callbacks=callbacks)


def test_a_checkpoint_that_a_kill_cut_short_is_passed_over(tmp_path):
    first = causal(tmp_path, max_steps=3, save_steps=1)
    first.train()
    (tmp_path / "checkpoint-3/trainer_state.json").write_text('{"global_')
    (tmp_path / "checkpoint-2/trainer_state.json").unlink()
    second = causal(tmp_path, max_steps=3, restore_callback_states_from_checkpoint=True)
    with pytest.raises(DataError, match="checkpoint-2 is not a whole checkpoint"):
        second.train(str(tmp_path / "checkpoint-2"))
    second.train(True)
    assert second.seen == first.seen[1:]
    finished = causal(tmp_path, max_steps=3)
    assert finished.train(True).global_step == 3 and not finished.seen


def test_a_checkpoint_without_the_state_needs_consent(tmp_path):
    causal(tmp_path, max_steps=1).train()
    path = tmp_path / "checkpoint-1/trainer_state.json"
    state = json.loads(path.read_text())
    del state["stateful_callbacks"]["onthefly"]
    path.write_text(json.dumps(state))
    with pytest.raises(DataError, match="ignore_data_skip"):
        causal(tmp_path, max_steps=2).train(True)
    assert causal(tmp_path, max_steps=2, ignore_data_skip=True).train(True).global_step == 2


def test_a_save_within_an_update_repeats_that_update(tmp_path):
    class AsOnSigterm(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, **others):
            if state.global_step == 1:
                first._save_checkpoint(first.model, None)

    keys = {"max_steps": 3, "gradient_accumulation_steps": 2, "save_strategy": "no"}
    first, second = causal(tmp_path, callbacks=[AsOnSigterm()], **keys), causal(tmp_path, **keys)
    first.train()
    second.train(True)
    assert second.seen == first.seen[2:]
    assert_same(second.model.state_dict(), first.model.state_dict())


def test_each_new_model_gets_the_same_batches(tmp_path):
    loader, args = Loader(settings(False)), arguments(tmp_path, max_steps=2, save_strategy="no")
    trainer = Trainer(args=args, train_dataset=loader, model_init=lambda: tiny_model(False))
    assert trainer.train().training_loss == trainer.train().training_loss


@pytest.mark.parametrize("keys", [{"pack": 16}, {"fixed_shape": True, "src_seq_length_trunc": 8}])
def test_evaluation_of_other_layouts_by_name(tmp_path, keys):
    model, plain = tiny_model(False), Loader(settings(False), split="valid")
    sets = {"other": Loader(settings(False, **keys), split="valid"), "plain": plain}
    count = {"compute_metrics": lambda found: {"tokens": (found.label_ids >= 0).sum()}}
    metrics = Trainer(model, arguments(tmp_path), eval_dataset=sets, **count).evaluate()
    assert metrics["eval_other_loss"] == pytest.approx(mean_loss(model, plain).item(), 1e-5)
    assert metrics["eval_other_tokens"] == sum(int((batch.tgt_lengths - 1).sum()) for batch in plain)


def test_metrics_batch_by_batch(tmp_path):
    calls = []

    def count(found, compute_result):
        calls.append((len(found.predictions), len(found.losses), compute_result))
        return {"rows": sum(rows for rows, *_ in calls)}

    args = arguments(tmp_path, batch_eval_metrics=True, include_for_metrics=["loss"])
    trainer = Trainer(tiny_model(False), args, compute_metrics=count)
    assert trainer.evaluate(Loader(settings(False), split="valid"))["eval_rows"] == 13
    assert [last for *_, last in calls] == [False] * (len(calls) - 1) + [True]
    assert all(rows == losses for rows, losses, _ in calls)


def test_a_loss_function_gets_the_tokens_of_the_update(tmp_path):
    def summed(outputs, labels, num_items_in_batch):
        logits = outputs.logits[:, :-1].transpose(1, 2)
        return torch.nn.functional.cross_entropy(logits, labels[:, 1:], reduction="sum") / num_items_in_batch

    args = arguments(tmp_path, max_steps=1, gradient_accumulation_steps=UPDATE, save_strategy="no")
    trainer = Trainer(tiny_model(False), args, train_dataset=Loader(settings(False)), compute_loss_func=summed)
    expected = mean_loss(tiny_model(False), stream(False)[:UPDATE]).item()
    assert trainer.train().training_loss == pytest.approx(expected, 1e-5)


def test_other_datasets_are_left_to_the_trainer(tmp_path):
    rows = [{"input_ids": [4, 5, row], "labels": [4, 5, row]} for row in range(16)]
    args = arguments(tmp_path, max_steps=-1, num_train_epochs=2, save_strategy="no")
    ours, theirs = (kind(tiny_model(False), args, None, rows, rows) for kind in (Trainer, transformers.Trainer))
    assert ours.train().training_loss == theirs.train().training_loss
    assert ours.evaluate()["eval_loss"] == theirs.evaluate()["eval_loss"]


@pytest.mark.parametrize(
    ("config", "keys", "message"),
    [
        ({}, {"max_steps": -1}, "set max_steps"),
        ({}, {"auto_find_batch_size": True}, "Set batch_size in the config"),
        ({"accum_count": 2}, {}, "accum_count: 2, but the trainer has gradient_accumulation_steps=1"),
        ({"accum_count": [1, 2], "accum_steps": [0, 5]}, {}, "accum_count that changes"),
    ],
)
def test_arguments_that_cannot_work_are_refused(tmp_path, config, keys, message):
    with pytest.raises(ConfigError, match=message):
        causal(tmp_path, settings(False, **config), **keys).train()


def test_other_mistakes_are_refused(tmp_path):
    model, train, valid = tiny_model(False), Loader(settings(False)), Loader(settings(False), split="valid")
    with pytest.raises(ConfigError, match="cannot be trained on"):
        Trainer(model, arguments(tmp_path), train_dataset=valid).train()
    with pytest.raises(ConfigError, match="cannot be evaluated on"):
        Trainer(model, arguments(tmp_path)).evaluate(train)
    with pytest.raises(ConfigError, match="Remove predict_with_generate"):
        args = arguments(tmp_path, transformers.Seq2SeqTrainingArguments, predict_with_generate=True)
        Seq2SeqTrainer(model, args).predict(valid)
    with pytest.raises(ConfigError, match="Set pack in the config"):
        args = arguments(tmp_path, trl.SFTConfig, packing=True)
        type("Tuner", (LoaderMixin, trl.SFTTrainer), {})(model, args, train_dataset=train)
    with pytest.raises(ConfigError, match="data-parallel group"):
        type("Split", (Trainer,), {"get_tp_size": lambda self: 2})(model, arguments(tmp_path), train_dataset=train)
    for mistake in ("data.yaml", torch.utils.data.DataLoader(train, batch_size=None)):
        with pytest.raises(ConfigError, match="train_dataset must be the Loader itself"):
            Trainer(model, arguments(tmp_path), train_dataset=mistake)


def test_a_trainer_that_runs_alone_refuses_one_ranks_share(tmp_path):
    half = Loader(settings(False), rank=0, world_size=2)
    with pytest.raises(ConfigError, match="one of 2 ranks"):
        Trainer(tiny_model(False), arguments(tmp_path), train_dataset=half).train()
    with pytest.raises(ConfigError, match="one of 2 ranks"):
        fit(DataModule(half), max_steps=1)


def test_ids_that_are_not_the_tokenizers_get_a_warning(tmp_path, caplog):
    loader = Loader(settings(False))
    ids = loader.vocabs.src.ids
    for theirs in (ids, ids | {"a": ids["b"], "b": ids["a"]}):
        assert "its own ids" not in caplog.text
        Trainer(tiny_model(False), arguments(tmp_path), train_dataset=loader, processing_class=tokenizer_of(theirs))
    assert "its own ids" in caplog.text


def test_a_batch_size_without_effect_gets_a_warning(tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "onthefly"):
        causal(tmp_path)
        assert "no effect" not in caplog.text
        causal(tmp_path, per_device_train_batch_size=2)
    assert "per_device_train_batch_size has no effect" in caplog.text


def test_wrappers_that_divide_again_or_read_ahead_are_refused(tmp_path):
    loader = Loader(settings(False))
    with pytest.raises(OnTheFlyError, match=r"onthefly\.integrations\.transformers"):
        transformers.Trainer(tiny_model(False), arguments(tmp_path), train_dataset=loader).train()
    for dispatch in (True, False):
        wrapped = torch.utils.data.DataLoader(loader, collate_fn=list)
        with pytest.raises(OnTheFlyError, match="register_for_checkpointing"):
            next(iter(accelerate.data_loader.prepare_data_loader(wrapped, None, 2, 0, False, True, None, dispatch)))
    with pytest.raises(OnTheFlyError, match=r"lightning\.DataModule"):
        lightning.Trainer(max_steps=1, enable_checkpointing=False, **QUIET).fit(Scores(), loader)
    assert loader.stats()["batches"] == 0


def fit(data, callbacks=(), checkpoint=None, **keys):
    model = Scores()
    trainer = lightning.Trainer(callbacks=[*callbacks], enable_checkpointing=bool(callbacks), **QUIET | keys)
    trainer.fit(model, data, ckpt_path=checkpoint)
    return model


class SavingEverywhere(lightning.pytorch.callbacks.Checkpoint):
    def __init__(self, folder):
        self.folder, self.saved = folder, []

    def save(self, trainer, *others):
        if not trainer.sanity_checking:
            self.saved.append(self.folder / f"{len(self.saved)}.ckpt")
            trainer.save_checkpoint(self.saved[-1])

    on_train_batch_start = on_train_batch_end = on_validation_end = on_train_epoch_end = save


@pytest.mark.parametrize(
    "keys",
    [
        {"max_steps": 3, "val_check_interval": 3},
        {"max_epochs": 2, "limit_train_batches": 4},
        {"max_steps": 3, "limit_train_batches": 4},
    ],
    ids=str,
)
def test_lightning_resumes_from_a_checkpoint_saved_anywhere(tmp_path, keys):
    config, saving = settings(schedule=[2]), SavingEverywhere(tmp_path)
    unbroken = fit(DataModule(config), [saving], accumulate_grad_batches=2, **keys)
    assert len(saving.saved) > 12
    for path in saving.saved:
        resumed = fit(DataModule(config), checkpoint=path, accumulate_grad_batches=2, **keys)
        assert resumed.seen == unbroken.seen[2 * torch.load(path)["global_step"] :], path.name
        assert_same(resumed.state_dict(), unbroken.state_dict())


def test_lightning_finishes_the_last_update_and_stays_at_the_end(tmp_path):
    saving = SavingEverywhere(tmp_path)
    keys = {"max_epochs": -1, "accumulate_grad_batches": UPDATE}
    fit(DataModule(settings()), [saving], **keys)
    assert torch.load(saving.saved[-1])["global_step"] == 6
    assert fit(DataModule(settings()), checkpoint=saving.saved[-1], **keys).seen == []


def test_lightning_goes_on_from_a_run_that_was_given_the_loader_itself(tmp_path):
    saving, config = SavingEverywhere(tmp_path), settings()
    del config["data"]["valid"]
    first = fit(Loader(config), [saving], max_steps=2, limit_train_batches=100)
    second = fit(DataModule(config), checkpoint=saving.saved[-1], max_steps=5)
    assert first.seen + second.seen == [batch.src.tolist() for batch in islice(Loader(config), 5)]


def test_lightning_refuses_updates_that_the_schedule_would_miscount():
    with pytest.raises(ConfigError, match="multiple of accumulate_grad_batches"):
        fit(DataModule(settings()), max_steps=1, limit_train_batches=3, accumulate_grad_batches=2)
    with pytest.raises(ConfigError, match="accumulate_grad_batches=1"):
        fit(DataModule(settings(accum_count=2)), max_steps=1)
