"""One training run of a recipe in examples/, by onthefly's own commands, in a folder that outlasts interruptions."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onthefly
from harness import systems
from harness.results import note
from onthefly.files import replacing
from onthefly.locks import wait_for_lock
from onthefly.training.stopping import Standing
from onthefly.training.store import Store

Values = dict[str, Any]
CORPUS = "multi30k"  # whose tags a translation gets


def write(path: Path, text: str) -> None:
    """All of it or nothing, since a file that exists counts as finished."""
    with replacing(path) as file:
        file.write(text.encode())


def _flags(keys: Values) -> list[str]:
    return [word for key, value in keys.items() for word in (f"-{key}", str(value))]


def _onthefly(*words: object) -> None:
    systems.execute([sys.executable, "-m", "onthefly", *map(str, words)], env={"OMP_NUM_THREADS": "1"})


@dataclass(frozen=True)
class RecipeRun:
    folder: Path
    recipe: str
    variables: Values
    keys: Values

    @contextmanager
    def claimed(self, wait: bool) -> Iterator[bool]:
        """Whether this process may work on the run. Without `wait` it may not while another does."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / "lock").open("w") as lock:
            yield wait_for_lock(lock, give_up=lambda: not wait)

    def train(self) -> None:
        """Train to the end, unless that has been done, and note the validations."""
        self._require_same_config()
        if (self.folder / "valid.json").exists():
            return
        note(f"Training in {self.folder}")
        config = ["-config", self.recipe, "-set", *(f"{name}={value}" for name, value in self._variables().items())]
        if not self._store().steps():
            _onthefly("build_vocab", *config, *_flags(self.keys | {"overwrite": True}))
        _onthefly("train", *config, *_flags(self.keys), "-log_file", self.folder / "train.log")
        write(self.folder / "valid.json", json.dumps(self._validations()))

    def translate(self, source: Path, output: Path, search: Values) -> None:
        """With the checkpoint of the best validation, unless that has been done."""
        if output.exists():
            return
        note(f"Translating {source} to {output}")
        model, draft = self._store().path(self.results()["best_update"]), output.with_suffix(".draft")
        files = ["-model", model, "-src", source, "-output", draft]
        _onthefly("translate", *files, "-transforms_from", CORPUS, "-resume", *_flags(search))
        draft.rename(output)

    def results(self) -> Values:
        """Empty until training has ended."""
        path = self.folder / "valid.json"
        return json.loads(path.read_text()) if path.exists() else {}

    def _variables(self) -> Values:
        return self.variables | {"run": str(self.folder)}

    def _config(self) -> onthefly.Config:
        return onthefly.load_config(self.recipe, variables=self._variables(), **self.keys)

    def _store(self) -> Store:
        return Store(self._config().save_model)

    def _require_same_config(self) -> None:
        path, config = self.folder / "config.json", json.dumps(self._config().to_dict(), sort_keys=True)
        if not path.exists():
            write(path, config)
        elif path.read_text() != config:
            sys.exit(f"{self.recipe} has changed since the run in {self.folder} began. Delete that folder.")

    def _validations(self) -> Values:
        config, store = self._config(), self._store()
        _, last = store.newest_sound()
        standing = Standing(**last.trainer["standing"])
        if not (standing.exhausts(config.early_stopping) or last.step == config.train_steps):  # a signal stopped it
            sys.exit(f"The run in {self.folder} was interrupted at update {last.step}. Repeat the command to go on.")
        records = map(json.loads, store.file("metrics.jsonl").read_text().splitlines())
        curve = {record["step"]: record["sets"]["valid"] for record in records if record["kind"] == "valid"}
        return {
            "updates": last.step,
            "best_update": standing.best_step,
            "valid": {name: round(curve[standing.best_step][name], 2) for name in ("ppl", "BLEU", "chrF")},
            "valid_BLEU_by_update": " ".join(f"{step}:{scores['BLEU']:.1f}" for step, scores in curve.items()),
        }
