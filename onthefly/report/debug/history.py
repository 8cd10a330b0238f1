"""What a run's checkpoints tell of one of its updates: the settings in force, and a place to start from."""

import glob
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from onthefly.buckets.plan import Plan
from onthefly.chain.assets import Assets
from onthefly.config.chains import listed
from onthefly.config.load import load_config
from onthefly.config.schema import Config
from onthefly.errors import ConfigError, DataError, OnTheFlyError
from onthefly.files import expand
from onthefly.report.preview import preview_plan
from onthefly.stream.phases import Phases
from onthefly.stream.state import State, restore
from onthefly.stream.steering import was_steered
from onthefly.urls import with_hidden_urls
from onthefly.vocab.planning import open_plan

if TYPE_CHECKING:
    from onthefly.model.checkpoint import Checkpoint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class History:
    """A config can change only where a run is restarted. So the next checkpoint has the config of an update."""

    step: int
    earlier: "Checkpoint | None" = None  # the last before the update
    later: "Checkpoint | None" = None  # the first that includes it
    parent: "Checkpoint | None" = None  # that of `train_from`, if the run took its vocabulary

    @staticmethod
    def of(config: Config, step: int) -> "History":
        paths = _latest_run(config.save_model)
        earlier = _first_sound(paths[saved] for saved in sorted(paths, reverse=True) if saved < step)
        later = _first_sound(paths[saved] for saved in sorted(paths) if saved >= step)
        ran = later.config if later else config
        if earlier or not ran.train_from or not (parent := _first_sound([expand(ran.train_from)])):
            return History(step, earlier, later)
        if parent.loader and ran.reset_optim != "all":  # the run went on with its stream and its count of updates
            earlier, later = (parent, later) if parent.step < step else (None, parent)
        return History(step, earlier, later, None if ran.update_vocab else parent)

    def plan(self, given: Config) -> Plan:
        source = self.later or self.earlier or self.parent
        if source is None:
            if given.seed < 0:
                raise ConfigError("seed is -1, and no checkpoint tells what was drawn. Pass -seed as in the run's log.")
            return preview_plan(given)
        if self.later:
            try:
                return open_plan(_trusted(self.later, given), source.vocabs, Assets(source.assets.files))
            except OnTheFlyError as error:
                log.warning("Using the given config, as that of update %d cannot be used: %s", source.step, error)
        decided = {}  # when the run was launched
        if witness := self.later or self.earlier:
            decided["seed"] = witness.config.seed if given.seed < 0 else given.seed
            decided["world_size"] = (given if "world_size" in given.model_fields_set else witness.config).world_size
        return open_plan(given.model_copy(update=decided), source.vocabs, Assets(source.assets.files))

    def start(self, phases: Phases) -> State:
        config = phases.plan.config
        for checkpoint in filter(None, (self.earlier, self.later)):
            if checkpoint.loader and was_steered(checkpoint.loader):
                raise ConfigError(
                    f"the run called set_weights before update {checkpoint.step}, and the calls are not recorded, so "
                    "its updates cannot be replayed. Show a row of a batch with -corpus, -line and -epoch instead."
                )
        self._compare(phases)
        if self.earlier is None or self.earlier.loader is None:
            return State.fresh(phases, max(config.seed, 0), config.world_size)
        log.info("Starting from the checkpoint of update %s.", f"{self.earlier.step:,}")
        return restore(self.earlier.loader, phases, config.world_size)

    def check(self, reached: State) -> None:
        """Warn if the stream, having come to the update, would not go on to the place in the next checkpoint."""
        if self.later is None or (stored := self.later.loader) is None:
            return
        phase = reached.place.phase
        is_same_phase = stored["stage"] == phase.stage and phase.length is None
        if stored["update_index"] != reached.updates.index_after(stored["update"]) or (
            is_same_phase and stored["phase"] != phase.number
        ):
            log.warning(
                "These may not be the batches that the run saw: it was restarted with other settings before update "
                "%d, from a checkpoint that is gone.",
                self.later.step,
            )

    def _compare(self, phases: Phases) -> None:
        witness = self.later or self.earlier
        if witness is None or not (changed := _changed_since(witness, phases)):
            return
        if self.later:
            advice = "so these are not the batches that the run saw"
        else:
            advice = (
                "so these are the batches of a restart from there. If the run went on unbroken, give the config and "
                "flags that it had, which `onthefly checkpoint info -with_config` shows"
            )
        log.warning("Changed since the checkpoint of update %d: %s; %s.", witness.step, ", ".join(changed), advice)


def _changed_since(checkpoint: "Checkpoint", phases: Phases) -> list[str]:
    if (stored := checkpoint.loader) is None:
        return []
    config, corpora = phases.plan.config, phases.plan.corpora
    keys = ("seed", "world_size", "accum_count", "accum_steps", "schedule")
    changed = [key for key in keys if getattr(config, key) != getattr(checkpoint.config, key)]
    groups = phases.settings.changed(min(stored["stage"], config.stages - 1), dict(stored["settings"]))
    changed += [f"the {group}" for group in groups]
    hashes = {corpus["name"]: corpus["hash"] for corpus in map(dict, stored["corpora"])}
    return changed + [f'corpus "{name}"' for name in phases.names if hashes.get(name) != corpora[name].digest]


def _trusted(checkpoint: "Checkpoint", given: Config) -> Config:
    """The checkpoint's config. It may run only such code of the user's as the given one runs."""

    def code(config: Config) -> set[str]:
        names = {name for corpus in config.data for name, _, _ in listed(config, corpus)} | {config.mixing}
        return {name for name in names if ":" in name}

    if foreign := sorted(code(checkpoint.config) - code(given)):
        raise ConfigError(f"it would run {', '.join(foreign)}. To allow that, name it in the config too.")
    whole = given.to_dict()["data"]  # a checkpoint does not keep the secrets of URLs
    stored = checkpoint.settings["data"]
    data = stored | {name: keys for name, keys in whole.items() if with_hidden_urls(keys) == stored.get(name)}
    tests = [
        next((keys for keys in given.to_dict().get("path_test", []) if with_hidden_urls(keys) == entry), entry)
        for entry in checkpoint.settings.get("path_test", [])
    ]
    return load_config(
        checkpoint.settings | {"data": data, "path_test": tests},
        cache_dir=given.cache_dir,
        num_workers=given.num_workers,
    )


def _latest_run(save_model: str) -> dict[int, Path]:
    """Checkpoints by update. Those of a run that was started over may lie beside them, and are left out."""
    if not glob.glob(glob.escape(str(expand(f"{save_model}_"))) + "step_*.pt"):
        return {}  # without importing torch
    from onthefly.model.checkpoint import run_started
    from onthefly.training.store import Store

    store = Store(save_model)
    started = {step: run_started(store.path(step)) for step in store.steps()}
    latest = max(filter(math.isfinite, started.values()), default=math.inf)
    return {step: store.path(step) for step, time in started.items() if time >= latest}


def _first_sound(paths: Iterable[Path]) -> "Checkpoint | None":
    for path in paths:
        from onthefly.model.checkpoint import Checkpoint

        try:
            return Checkpoint.read(path)
        except DataError as error:
            log.warning("Skipping a checkpoint: %s", error)
    return None
