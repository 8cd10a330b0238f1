"""Where a run starts: which checkpoint, and which settings and states come from it."""

import logging
import secrets
from dataclasses import dataclass, replace
from pathlib import Path

from onthefly.buckets.plan import Plan
from onthefly.chain.assets import Assets
from onthefly.config.schema import Config, Split
from onthefly.config.training import ModelOptions, OptimizerOptions
from onthefly.errors import ConfigError
from onthefly.files import expand
from onthefly.model.checkpoint import Checkpoint
from onthefly.training.optimizer import decay_method, optimizer_kind
from onthefly.training.store import Store
from onthefly.translation.codec import Codec
from onthefly.vocab.loading import differing_files
from onthefly.vocab.planning import open_plan
from onthefly.wording import counted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StartingPoint:
    config: Config
    """With the keys that the checkpoint decides."""
    checkpoint: Checkpoint | None = None
    """Without the parts that `reset_optim` forgets."""
    same_run: bool = False
    """Whether the checkpoints that it remembers are this run's to prune."""
    new_vocabulary: bool = False
    branches: bool = False
    """Whether it goes back to an earlier checkpoint, so that a resume must prefer what it writes to the later ones."""

    @staticmethod
    def find(config: Config) -> "StartingPoint":
        store = Store(config.save_model)
        if config.resume and (newest := store.newest_sound()) and not _precedes_reset(newest[1], config, store):
            log.info("Resuming from %s", newest[0])
            return StartingPoint(
                _settings(config, newest[1], architecture=True, optimizer=True), newest[1], same_run=True
            )
        if config.train_from:
            return _from_checkpoint(config, expand(config.train_from), store)
        if (steps := store.steps()) and not (config.overwrite or config.resume):
            raise ConfigError(
                f"{store.path(steps[-1])} exists. Continue that run with -resume auto, choose another save_model, "
                "or start over with -overwrite true."
            )
        return StartingPoint(config)

    def seed(self) -> int:
        if self.config.seed >= 0:
            return self.config.seed
        return self.checkpoint.config.seed if self.checkpoint and self.checkpoint.loader else secrets.randbelow(1 << 31)

    def open_plan(self, config: Config) -> Plan:
        keep: list[Split] = ["valid"] if config.num_workers or config.world_size > 1 else ["train", "valid"]
        if self.checkpoint is None or self.new_vocabulary:
            plan = open_plan(config, keep=keep)
        else:
            stored = self.checkpoint.assets.files
            plan = open_plan(config, self.checkpoint.vocabs, Assets(stored), keep)
            _compare_assets(stored, plan.assets.files)
            for path in differing_files(plan, self.checkpoint.vocabs):
                log.warning(
                    "%s, within the config's limits, is not the checkpoint's vocabulary, which is kept. "
                    "To use the file, give train_from and update_vocab",
                    path,
                )
        _check_model(config, plan)
        return plan


def _precedes_reset(newest: Checkpoint, config: Config, store: Store) -> bool:
    """Fine-tuning under the `save_model` of its base must not take the base's checkpoints for its own."""
    if not config.train_from or config.reset_optim == "none" or not store.holds(expand(config.train_from)):
        return False
    return expand(newest.config.train_from or "").name != expand(config.train_from).name


def _from_checkpoint(config: Config, path: Path, store: Store) -> StartingPoint:
    checkpoint, reset = Checkpoint.read(path), config.reset_optim
    if checkpoint.loader is None and reset != "all":
        log.warning("%s holds only weights, so training starts at update 1 as with reset_optim: all", path)
        reset = "all"
    log.info("Starting from %s (update %s, reset_optim: %s)", path, f"{checkpoint.step:,}", reset)
    if reset == "keep_states" and optimizer_kind(config) != optimizer_kind(checkpoint.config):
        raise ConfigError(
            f"reset_optim: keep_states cannot give the state of {checkpoint.config.optim} to {config.optim}. "
            "Use reset_optim: all."
        )
    config = _settings(config, checkpoint, architecture=not config.override_opts, optimizer=reset in ("none", "states"))
    same_run = store.holds(path) and reset != "all"
    later = [step for step in store.steps() if reset == "all" or step > checkpoint.step]
    if later and not config.overwrite:
        log.warning(
            "This run may replace checkpoints up to %s. Another save_model would keep them", store.path(later[-1])
        )
    if reset == "all":
        checkpoint = replace(checkpoint, step=0, optimizer=None, loader=None, trainer=None)
    elif reset == "states":
        checkpoint = replace(checkpoint, optimizer=None)
    return StartingPoint(config, checkpoint, same_run, config.update_vocab, branches=bool(later))


def _settings(config: Config, checkpoint: Checkpoint, architecture: bool, optimizer: bool) -> Config:
    stored = checkpoint.config
    if stored.model_task != config.model_task:
        raise ConfigError(f"the checkpoint has model_task: {stored.model_task}, so the config must have it too.")
    taken: dict[str, object] = {}
    for options, wanted, remedy in (
        (ModelOptions, architecture, "override_opts"),
        (OptimizerOptions, optimizer, "reset_optim: keep_states"),
    ):
        keys = [key for key in options.model_fields if wanted and getattr(config, key) != getattr(stored, key)]
        if overruled := [f"{key}: {getattr(stored, key)}" for key in keys if key in config.model_fields_set]:
            log.warning(
                "Keeping the checkpoint's %s. To use the config's, give train_from and %s", ", ".join(overruled), remedy
            )
        taken |= {key: getattr(stored, key) for key in keys}
    if "whitespace" not in (config.model_extra or {}) and (kept := (stored.model_extra or {}).get("whitespace")):
        log.warning("Keeping the checkpoint's whitespace: %s. To change it, set that key", kept)
        taken["whitespace"] = kept
    return config.model_copy(update=taken)


def _compare_assets(stored: dict[str, bytes], used: dict[str, bytes]) -> None:
    for name, content in used.items():
        if content not in stored.values():
            log.warning("%s is not among the checkpoint's files. If it is a new subword model, set update_vocab", name)
        elif name in stored and expand(name).is_file() and expand(name).read_bytes() != content:
            log.warning("%s has changed, so the checkpoint's copy is used. To use the file, set update_vocab", name)


def _check_model(config: Config, plan: Plan) -> None:
    """What the model's keys need from the rest of the config."""
    if config.has_target and config.decoder_type == "transformer_lm":
        raise ConfigError("decoder_type: transformer_lm is a language model. Add model_task: lm.")
    if config.has_target and config.share_embeddings and plan.vocabs.src.tokens != plan.vocabs.tgt.tokens:
        raise ConfigError("share_embeddings needs one vocabulary. Set share_vocab: true, and build it again.")
    if config.has_target and not config.decoder_start_token:
        name = config.names("train")[0]
        if not Codec(config, plan.vocabs, plan.assets, name, trusted=plan.code).target_prefix:
            raise ConfigError(
                f"with decoder_start_token: '' and no tgt_prefix on corpus \"{name}\", the decoder has nothing to "
                "start from. Set one of them."
            )
    if decay_method(config) in ("linear", "cosine") and not config.train_steps:
        raise ConfigError(
            f"decay_method: {config.decay_method} falls to zero at train_steps, so train_steps cannot be 0."
        )
    if config.early_stopping and not (config.names("valid") and config.valid_steps):
        log.warning("early_stopping has no effect without a validation set and valid_steps")
    if not config.has_target and {*config.valid_metrics, *config.early_stopping_criteria} - {"ppl", "accuracy"}:
        raise ConfigError("a language model has no translations to score. Remove BLEU, chrF and TER.")
    if config.lambda_align:
        if not any(config.data[name].aligned for name in config.names("train")):
            raise ConfigError("lambda_align needs alignments. Give a training corpus a path_align.")
        if not -config.decoder_layers <= config.alignment_layer < config.decoder_layers:
            raise ConfigError(
                f"alignment_layer is {config.alignment_layer}, but the decoder has "
                f"{counted(config.decoder_layers, 'layer')}. Choose one of them, such as -1 for the last."
            )
