"""Evaluating on a loader. The trainer's own loop needs batches of one size, and takes the mean of their means."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from accelerate.utils import gather_object, recursively_apply
from transformers import EvalPrediction
from transformers.trainer_pt_utils import EvalLoopContainer
from transformers.trainer_utils import EvalLoopOutput, denumpify_detensorize

from onthefly.batch import Batch
from onthefly.errors import ConfigError
from onthefly.integrations.adoption import whole_validation
from onthefly.loader import Loader
from onthefly.model_inputs.arguments import IGNORED


@dataclass
class Outcome:
    """Of one batch."""

    loss: float  # summed over its tokens
    tokens: int
    rows: dict[str, Any]  # the arguments of an `EvalPrediction`


def learned_tokens(inputs: dict[str, Any]) -> Any:
    return (inputs["labels"] != IGNORED).sum()


def evaluate(trainer: Any, loader: Loader, loss_only: bool, ignore_keys: list[str] | None, keep: bool) -> Any:
    """Each example counts once, and each token alike. With `keep`, rows are kept even if metrics go batch by batch."""
    _check(trainer, loader, loss_only)
    args, whole = trainer.args, whole_validation(loader)
    batches, metrics, loss, tokens = list(whole), {}, 0.0, 0
    kept: dict[str, Any] = {}
    with _means_of_batches(args):
        for number, outcome in enumerate(_outcomes(trainer, batches, loss_only, ignore_keys), 1):
            loss, tokens = loss + outcome.loss, tokens + outcome.tokens
            if outcome.rows and args.batch_eval_metrics and trainer.compute_metrics:
                metrics = trainer.compute_metrics(EvalPrediction(**outcome.rows), compute_result=number == len(batches))
            for name, rows in outcome.rows.items() if keep or not args.batch_eval_metrics else ():
                kept.setdefault(name, EvalLoopContainer(args.eval_do_concat_batches, IGNORED)).add(rows)
    kept = {name: container.get_arrays() for name, container in kept.items()}
    if kept and args.eval_do_concat_batches:
        kept = _in_order_of_lines(kept, batches)
    if kept and trainer.compute_metrics and not args.batch_eval_metrics:
        metrics = trainer.compute_metrics(EvalPrediction(**kept))
    metrics = denumpify_detensorize(metrics) | ({"loss": loss / tokens} if tokens else {})
    return EvalLoopOutput(kept.get("predictions"), kept.get("label_ids"), metrics, whole.stats()["examples"])


def _check(trainer: Any, loader: Loader, loss_only: bool) -> None:
    if loader._phases.split != "valid":
        raise ConfigError('a training loader cannot be evaluated on. Pass Loader(config, split="valid").')
    if getattr(trainer.args, "predict_with_generate", False) and not (loss_only or loader.config.has_target):
        raise ConfigError("with model_task: lm each row holds its own answer. Remove predict_with_generate.")


@contextmanager
def _means_of_batches(args: Any) -> Iterator[None]:
    """Otherwise the trainer scales a batch's loss by the other ranks' tokens, for some models and not for others."""
    before, args.average_tokens_across_devices = args.average_tokens_across_devices, False
    try:
        yield
    finally:
        args.average_tokens_across_devices = before


def _outcomes(trainer: Any, batches: list[Batch], loss_only: bool, ignore_keys: list[str] | None) -> Iterator[Outcome]:
    """Those of all ranks. A rank without a batch in the last round runs a filler, as sharded models need all ranks."""
    args, model = trainer.args, trainer._wrap_model(trainer.model, training=False)
    for first in range(0, len(batches), args.world_size):
        batch = copy(batches[min(first + args.process_index, len(batches) - 1)])
        batch.filler = first + args.process_index >= len(batches)
        outcome = _outcome(trainer, model, batch, loss_only, ignore_keys)
        trainer.control = trainer.callback_handler.on_prediction_step(args, trainer.state, trainer.control)
        yield from gather_object([] if batch.filler else [outcome])


def _outcome(trainer: Any, model: Any, batch: Batch, loss_only: bool, ignore_keys: list[str] | None) -> Outcome:
    inputs = batch.model_inputs(trainer.model)
    tokens, ids = int(learned_tokens(inputs)), inputs["input_ids"]
    loss, logits, labels = trainer.prediction_step(model, inputs, loss_only, ignore_keys=ignore_keys)
    if loss is None:
        tokens = 0
    rows = {}
    if logits is not None:
        if trainer.preprocess_logits_for_metrics is not None:
            logits = trainer.preprocess_logits_for_metrics(logits, labels)
        rows = {"predictions": logits, "label_ids": labels}
        if "inputs" in trainer.args.include_for_metrics:
            rows["inputs"] = ids
        if "loss" in trainer.args.include_for_metrics:
            rows["losses"] = loss.repeat(len(ids))
    rows = recursively_apply(lambda tensor: tensor.cpu()[_real_rows(batch)], rows)
    return Outcome(float(loss) * tokens if tokens else 0.0, tokens, rows)


def _real_rows(batch: Batch) -> Any:
    return ... if batch.row_mask is None else batch.row_mask.bool()


def _in_order_of_lines(kept: dict[str, Any], batches: list[Batch]) -> dict[str, Any]:
    """Batches are sorted by length, but users set predictions beside the lines of their files."""
    corpus = np.concatenate([batch.corpus[_real_rows(batch)] for batch in batches])
    order = np.lexsort((np.concatenate([batch.line[_real_rows(batch)] for batch in batches]), corpus))
    return recursively_apply(
        lambda rows: rows[order], kept, test_type=lambda rows: getattr(rows, "shape", ())[:1] == order.shape
    )
