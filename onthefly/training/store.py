"""The files of one run, which all start with `save_model`."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from onthefly.config.yaml_file import as_yaml
from onthefly.errors import ConfigError, DataError
from onthefly.files import expand, read_bytes, replacing
from onthefly.locks import wait_for_lock
from onthefly.model.checkpoint import Checkpoint, DamagedCheckpoint, run_started

log = logging.getLogger(__name__)
LOCK_SECONDS = 12
"""Longer than the processes of a killed run take to go."""
CONFIG_HEADER = b"# Written by onthefly train, which replaces this file at each start.\n"


@dataclass
class Lineage:
    """The checkpoints that a run has written, as opposed to those of earlier runs with the same `save_model`."""

    started: float = field(default_factory=time.time)
    regular: list[int] = field(default_factory=list)
    only_as_best: list[int] = field(default_factory=list)

    def surplus(self, keep: int, best: int | None) -> list[int]:
        newest = max([*self.regular, *self.only_as_best], default=None)
        old = self.regular[:-keep] if keep > 0 else []
        return [step for step in [*old, *self.only_as_best] if step not in (best, newest)]


class Store:
    def __init__(self, save_model: str) -> None:
        prefix = expand(f"{save_model}_")
        self.folder, self.stem = prefix.parent, prefix.name

    def file(self, name: str) -> Path:
        return self.folder / f"{self.stem}{name}"

    def path(self, step: int) -> Path:
        return self.file(f"step_{step}.pt")

    def steps(self) -> list[int]:
        pattern = re.escape(self.stem) + r"step_(0|[1-9][0-9]*)\.pt"
        return sorted(int(found[1]) for name in self._names() if (found := re.fullmatch(pattern, name)))

    def holds(self, path: Path) -> bool:
        return path.resolve() in (self.path(step).resolve() for step in self.steps())

    def newest_sound(self) -> tuple[Path, Checkpoint] | None:
        """The latest step of the latest run: one that was started over may lie beside later steps of the old one."""
        for step in sorted(self.steps(), key=lambda step: (run_started(self.path(step)), step), reverse=True):
            try:
                return self.path(step), Checkpoint.read(self.path(step))
            except DamagedCheckpoint as error:
                log.warning("Skipping a checkpoint: %s", error)
        return None

    def prune(self, lineage: Lineage, keep: int, best: int | None) -> None:
        for step in lineage.surplus(keep, best):
            self.path(step).unlink(missing_ok=True)
            (lineage.regular if step in lineage.regular else lineage.only_as_best).remove(step)

    def save_config(self, settings: dict[str, Any]) -> None:
        """The user's own config may well have this file's name."""
        path = self.file("config.yaml")
        if path.exists() and not read_bytes(path).startswith(CONFIG_HEADER):
            log.warning("%s is not the work of train, so it is left as it is. Each checkpoint has the config", path)
            return
        with replacing(path) as file:
            file.write(CONFIG_HEADER + as_yaml(settings).encode())

    @contextmanager
    def claim(self) -> Iterator[TextIO]:
        """Become the one writer, clear what a killed one left, and open the metrics file.

        The lock is on that file and ends with the process, so it cannot go stale.
        """
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            metrics = self.file("metrics.jsonl").open("a", encoding="utf-8", buffering=1)
        except OSError as error:
            raise DataError(f"cannot write to {self.folder}: {error.strerror}. Choose another save_model.") from error
        with metrics:
            self._lock(metrics)
            for name in self._names():
                if re.fullmatch(rf"\.{re.escape(self.stem)}step_[0-9]+\.pt\.partial", name):
                    (self.folder / name).unlink(missing_ok=True)
            yield metrics

    def _lock(self, file: TextIO) -> None:
        deadline = time.monotonic() + LOCK_SECONDS
        if not wait_for_lock(file, give_up=lambda: time.monotonic() > deadline, best_effort=True):
            raise ConfigError(
                f"another job is writing {self.file('step_N.pt')}. Stop it, or choose another save_model."
            )

    def _names(self) -> list[str]:
        return [path.name for path in self.folder.glob("*")]
