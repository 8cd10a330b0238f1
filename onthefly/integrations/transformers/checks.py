"""The trainer's arguments that cannot work with a loader, or that would do nothing."""

import logging
import os
from typing import Any

from onthefly.errors import ConfigError
from onthefly.loader import Loader

log = logging.getLogger(__name__)
MASKED = "The transforms chat and prompt choose the tokens that are learned."
REFUSED = {
    "auto_find_batch_size": "Set batch_size in the config.",
    "packing": "Set pack in the config.",
    "eval_packing": "Set pack in the config.",
    "padding_free": "Set pack in the config.",
    "assistant_only_loss": MASKED,
    "completion_only_loss": MASKED,
    "formatting_func": "Use the transform chat or prompt, or one of your own.",
}
IDLE = {  # with the config's key that does the job
    "per_device_train_batch_size": "batch_size",
    "per_device_eval_batch_size": "valid_batch_size",
    "dataloader_num_workers": "num_workers",
    "num_train_epochs": "epochs",
    "max_length": "src_seq_length_trunc",
    "data_seed": "seed",
}


def check_arguments(args: Any, data_collator: Any, keywords: dict[str, Any]) -> None:
    """For a trainer that trains on a loader."""
    if args is None or args.max_steps <= 0:
        raise ConfigError(
            "a Loader has no length, so set max_steps in the trainer's arguments. A finite stream may end sooner."
        )
    for name, remedy in REFUSED.items():
        if keywords.get(name) or getattr(args, name, None):
            raise ConfigError(f"{name} cannot work with a Loader, which makes the batches. Remove it. {remedy}")
    for name, key in IDLE.items():
        if getattr(args, name, None) not in (None, getattr(type(args), name, None)):
            log.warning("%s has no effect on a Loader. The config's key for that is %s.", name, key)
    if data_collator is not None:
        log.warning("data_collator has no effect on a Loader, whose batches are ready for the model.")


def check_dataset(name: str, dataset: Any) -> None:
    """Refuse a config's path, and a `DataLoader` around a loader. The trainer would fail on them far from the cause."""
    if isinstance(dataset, str | os.PathLike) or isinstance(getattr(dataset, "dataset", None), Loader):
        raise ConfigError(f"{name} must be the Loader itself, as in onthefly.Loader(config).")


def check_ids(loader: Loader, processor: Any) -> None:
    """Warn if the trainer's tokenizer numbers tokens in another way. The loss would still fall, and hide that."""
    tokenizer, ours = getattr(processor, "tokenizer", processor), loader.vocabs.src.ids
    theirs = tokenizer.get_vocab() if hasattr(tokenizer, "get_vocab") else {}
    if token := next((token for token, number in ours.items() if theirs.get(token, number) != number), None):
        log.warning(
            "The loader gives %r the id %d, but the trainer's tokenizer gives it %d. A pretrained model needs its own "
            "ids: use the transform huggingface, with the model's name as src_subword_model.",
            *(token, ours[token], theirs[token]),
        )


def check_parallelism(trainer: Any) -> None:
    if trainer.args.n_gpu > 1:
        raise ConfigError(
            "one process cannot split a Loader's batches among GPUs. Launch one for each with torchrun, or name one "
            "GPU in CUDA_VISIBLE_DEVICES."
        )
    if max(trainer.get_tp_size(), trainer.get_cp_size(), trainer.get_sp_size()) > 1:
        raise ConfigError(
            "this trainer gives every rank other batches, which tensor, context and sequence parallelism cannot use. "
            "Turn them off, or write a loop with Loader(config, group=the data-parallel group)."
        )
