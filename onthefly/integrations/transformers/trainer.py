"""`LoaderMixin`, and the trainers that are made of it."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch
import transformers

from onthefly.errors import import_extra
from onthefly.integrations.adoption import adopt
from onthefly.integrations.transformers.checkpoints import ENTRY, newest_checkpoint, restore_loader
from onthefly.integrations.transformers.checks import check_arguments, check_dataset, check_ids, check_parallelism
from onthefly.integrations.transformers.evaluation import evaluate, learned_tokens
from onthefly.integrations.transformers.logs import DataLog
from onthefly.loader import Loader

if TYPE_CHECKING:
    from transformers import Trainer as Base
else:
    Base = object


class LoaderMixin(Base):
    """Lets a trainer take loaders. Name it first, as in `class Tuner(LoaderMixin, trl.SFTTrainer)`.

    The loss is the mean over the learned tokens of a whole update. Other datasets are left to the trainer.
    """

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        data_collator: Any = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        *others: Any,
        **keywords: Any,
    ) -> None:
        if isinstance(train_dataset, Loader):
            check_arguments(args, data_collator, keywords)
        self._data_log: DataLog | None = None
        self._first_state: dict[str, Any] | None = None
        self._before_update: tuple[int, dict[str, Any]] | None = None  # the updates done, and the loader's state
        given = {"train_dataset": train_dataset, "eval_dataset": eval_dataset}
        for name, dataset in given.items():
            check_dataset(name, dataset)
        loaders = {name: dataset for name, dataset in given.items() if _has_loader(dataset)}
        if loaders and any(parent.__module__.startswith("trl.") for parent in type(self).__mro__):
            given |= dict.fromkeys(loaders, _stand_in())
        super().__init__(model, args, data_collator, *given.values(), *others, **keywords)
        for name, loader in loaders.items():
            setattr(self, name, loader)
        if loaders:
            check_parallelism(self)
        if self._loader is not None:
            check_ids(self._loader, self.processing_class)

    @property
    def _loader(self) -> Loader | None:
        return self.train_dataset if isinstance(self.train_dataset, Loader) else None

    def train(self, resume_from_checkpoint: Any = None, *others: Any, **keywords: Any) -> Any:
        if (loader := self._loader) is None:
            return super().train(resume_from_checkpoint, *others, **keywords)
        if resume_from_checkpoint is True:
            resume_from_checkpoint = newest_checkpoint(self.args.output_dir)
        with loader:
            adopt(loader, self.args.world_size, self.args.gradient_accumulation_steps, "gradient_accumulation_steps")
            if resume_from_checkpoint:
                restore_loader(loader, resume_from_checkpoint, may_lack_state=self.args.ignore_data_skip)
            elif self.model_init is not None:  # each new model, as in a search, gets the same batches
                self._first_state = self._first_state or loader.state_dict()
                loader.load_state_dict(self._first_state)
            self._data_log, self._before_update = DataLog(loader), None
            return super().train(resume_from_checkpoint, *others, **keywords)

    def get_train_dataloader(self) -> Any:
        return self._loader or super().get_train_dataloader()

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return self._loader or super().get_resumed_dataloader(dataloader, num_batches)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple[Any, ...]:
        """The stream is one epoch. With more, resuming a run that has reached `max_steps` would make another update."""
        epochs, *others = super().set_initial_training_values(args, dataloader)
        return (1 if self._loader else epochs, *others)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> tuple[list[Any], Any]:
        """One update's inputs, and their learned tokens."""
        if self._loader is None:
            return super().get_batch_samples(epoch_iterator, num_batches, device)
        self._before_update = self.state.global_step, self._loader.state_dict()
        samples = [batch.model_inputs(self.model) for batch in islice(epoch_iterator, num_batches)]
        if not samples:
            self._end_with_the_stream()
            return [], None
        tokens = torch.stack([learned_tokens(inputs) for inputs in samples]).sum().to(device)
        if self.args.average_tokens_across_devices:
            tokens = self.accelerator.reduce(tokens, "sum")
        return samples, tokens.clamp(min=1)

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Any:
        """Weigh a batch by its tokens. The trainer leaves that to the model, but T5 and many others do not do it."""
        if self._loader is None:
            return super().training_step(model, inputs, num_items_in_batch)
        tokens = int(learned_tokens(inputs))
        if not (self.loss_is_scaled_for_ga or self.compute_loss_func):
            # Without a count, the trainer takes the batch's mean loss and divides it by this.
            ranks = self.args.world_size if self.args.average_tokens_across_devices else 1
            self.current_gradient_accumulation_steps = num_items_in_batch / (tokens * ranks)
            num_items_in_batch = None
        loss = super().training_step(model, inputs, num_items_in_batch)
        return loss if tokens else torch.zeros_like(loss)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if self._data_log and "loss" in logs:
            logs.update(self._data_log.entry())
        if self._data_log and logs.get("train_runtime"):  # the trainer assumes per_device_train_batch_size
            logs["train_samples_per_second"] = round(self._data_log.examples() / logs["train_runtime"], 3)
        super().log(logs, start_time)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        return dataset if isinstance(dataset, Loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return test_dataset if isinstance(test_dataset, Loader) else super().get_test_dataloader(test_dataset)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        options = description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(dataloader, Loader):
            return super().evaluation_loop(dataloader, *options)
        check_parallelism(self)
        prepared = super().evaluation_loop([], *options)  # which readies the model
        self.callback_handler.eval_dataloader = dataloader
        loss_only = self.args.prediction_loss_only if prediction_loss_only is None else prediction_loss_only
        output = evaluate(self, dataloader, loss_only, ignore_keys, keep=description == "Prediction")
        prefix = f"{metric_key_prefix}_"
        metrics = {prefix + name.removeprefix(prefix): value for name, value in output.metrics.items()}
        return output._replace(metrics=metrics | prepared.metrics)

    def save_state(self) -> None:
        self._note_loader_state()
        super().save_state()

    def _save_checkpoint(self, *arguments: Any, **keywords: Any) -> None:
        self._note_loader_state()
        super()._save_checkpoint(*arguments, **keywords)

    def _load_callback_state(self) -> None:
        self.state.stateful_callbacks.pop(ENTRY, None)  # the trainer would warn that it ignores it
        super()._load_callback_state()

    def _prepare_dataset(self, dataset: Any, *others: Any, **keywords: Any) -> Any:
        """Keep TRL from tokenizing a loader that `evaluate` is given, or from reporting its work on the stand-in."""
        if isinstance(dataset, Loader) or dataset is _stand_in():
            return dataset
        return super()._prepare_dataset(dataset, *others, **keywords)

    def _note_loader_state(self) -> None:
        """A save within an update, as on SIGTERM, has none of that update, so its batches must come again."""
        if self._loader is not None:
            step, state = self._before_update or (None, None)
            is_within = step == self.state.global_step
            self.state.stateful_callbacks[ENTRY] = state if is_within else self._loader.state_dict()

    def _end_with_the_stream(self) -> None:
        """Evaluate and save as at `max_steps`, unless the last update did."""
        args, state, control = self.args, self.state, self.control
        control.should_training_stop = True
        if state.global_step > self._initial_global_step:
            control.should_evaluate = args.eval_strategy == "steps" and state.global_step % state.eval_steps != 0
            was_saved = state.save_steps > 0 and state.global_step % state.save_steps == 0
            control.should_save = args.save_strategy == "steps" and not was_saved


class Trainer(LoaderMixin, transformers.Trainer):
    """`transformers.Trainer`, which also takes loaders."""


class Seq2SeqTrainer(LoaderMixin, transformers.Seq2SeqTrainer):
    """`transformers.Seq2SeqTrainer`, which also takes loaders."""


def _has_loader(dataset: Any) -> bool:
    return any(isinstance(each, Loader) for each in (dataset.values() if isinstance(dataset, dict) else [dataset]))


@cache
def _stand_in() -> Any:
    """TRL insists on a dataset of this library, and reads its first example."""
    datasets = import_extra("datasets", "trl", "A trainer of TRL")
    return datasets.Dataset.from_dict({"input_ids": [[0, 0]], "labels": [[0, 0]]})
