"""A config's stream in Lightning's `Trainer`."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from onthefly.batch import Batch
from onthefly.config.load import ConfigSource
from onthefly.errors import ConfigError, import_extra
from onthefly.integrations.adoption import adopt, whole_validation
from onthefly.loader import Loader

__all__ = ["DataModule"]
log = logging.getLogger(__name__)

if TYPE_CHECKING:
    from lightning import LightningDataModule
else:
    LightningDataModule = import_extra("lightning", "lightning", "onthefly.integrations.lightning").LightningDataModule


class DataModule(LightningDataModule):
    """The training stream and the validation sets of a config, or of a training `Loader`, which is `self.loader`.

    Each checkpoint has the loader's state. Every rank validates on the whole of the sets, so that a logged mean is
    right however the batches would divide. Training stops when a finite stream ends.
    """

    def __init__(self, source: ConfigSource | Loader) -> None:
        super().__init__()
        self.loader = source if isinstance(source, Loader) else Loader(source)
        self._begun: tuple[int, int, dict[str, Any]] | None = None  # updates, batches and state before an update
        self._restored: Mapping[str, Any] | None = None

    def setup(self, stage: str) -> None:
        if stage == "fit":
            _check(self.trainer, self.loader)
            adopt(self.loader, self.trainer.world_size, self.trainer.accumulate_grad_batches, "accumulate_grad_batches")
            self._begun = self._restored = None

    def teardown(self, stage: str) -> None:
        if stage == "fit":
            self.loader.close()

    def train_dataloader(self) -> "TrainingBatches":
        return TrainingBatches(self)

    def val_dataloader(self) -> Loader | list[Loader]:
        return whole_validation(self.loader) if self.loader.config.names("valid") else []

    def state_dict(self) -> dict[str, Any]:
        """The place after the last whole update. A checkpoint has no gradients, so later batches must come again."""
        if self._begun is not None and self._begun[0] == self.trainer.global_step:
            return {"loader": self._begun[2], "unfinished": self._progress.total.processed - self._begun[1]}
        return {"loader": self.loader.state_dict(), "unfinished": 0}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loader.load_state_dict(state_dict["loader"])
        self._begun, self._restored = None, state_dict

    @property
    def _progress(self) -> Any:
        return self.trainer.fit_loop.epoch_loop.batch_progress

    def _start_epoch(self) -> None:
        if (fetcher := self.trainer.fit_loop._data_fetcher) is None:  # Lightning only tries whether it can iterate
            return
        fetcher.prefetch_batches = 0
        if self._restored is None and self.trainer.ckpt_path:
            log.warning("%s has no loader state, so the stream does not continue from it.", self.trainer.ckpt_path)
        elif self._restored and (unfinished := self._restored["unfinished"]):
            self._progress.increment_by(-unfinished)
        self._restored = {}

    def _take(self) -> Batch:
        trainer, progress = self.trainer, self._progress
        begins_update = progress.current.ready % trainer.accumulate_grad_batches == 0
        if begins_update and trainer.lightning_module.automatic_optimization:
            self._begun = trainer.global_step, progress.total.processed, self.loader.state_dict()
        batch = next(self.loader, None)
        if batch is None or self.loader._is_over():
            # What Lightning would learn by reading ahead: that it must finish the update, and validate.
            fetcher = trainer.fit_loop._data_fetcher
            fetcher.length, trainer.should_stop = fetcher.fetched + 1, True
            log.warning("The stream has ended, so training stops. The config's key epochs makes it longer.")
        if batch is None:
            raise StopIteration
        return batch


class TrainingBatches:
    """What Lightning iterates. It restores this object only within an epoch, but the data module always."""

    def __init__(self, module: DataModule) -> None:
        self._module = module

    def __iter__(self) -> Self:
        self._module._start_epoch()
        return self

    def __next__(self) -> Batch:
        return self._module._take()

    def state_dict(self) -> dict[str, Any]:
        return self._module.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """For a checkpoint of a run that was given the loader itself, or a data module of another class."""
        if self._module._restored is None:
            self._module.load_state_dict(state if "loader" in state else {"loader": state, "unfinished": 0})


def _check(trainer: Any, loader: Loader) -> None:
    sampling = getattr(trainer.strategy, "distributed_sampler_kwargs", None) or {}
    if sampling.get("num_replicas", trainer.world_size) != trainer.world_size:
        raise ConfigError(
            "DataModule gives every rank other batches, which tensor parallelism cannot use. Pass "
            "Loader(config, group=the data-parallel group) to fit, and set limit_train_batches."
        )
    if any(type(callback).__name__ == "GradientAccumulationScheduler" for callback in trainer.callbacks):
        raise ConfigError("the loader cannot follow a GradientAccumulationScheduler. Set accumulate_grad_batches.")
    limit, config = trainer.limit_train_batches, loader.config
    if isinstance(limit, int) and limit % trainer.accumulate_grad_batches and config.schedule:
        raise ConfigError(
            f"limit_train_batches={limit} ends each epoch with a short update, which the config's schedule would not "
            "count. Make it a multiple of accumulate_grad_batches."
        )
    if not (config.stream_ending or isinstance(limit, int)) and trainer.max_steps < 0:
        log.warning("The stream is endless, so Lightning's first epoch never ends. Set max_steps, or the key epochs.")
