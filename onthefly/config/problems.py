"""Collecting all that is wrong with a config, each with its place."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from onthefly.errors import ConfigError
from onthefly.wording import closest

KeyPath = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)
MOST_SHOWN = 50


@dataclass
class Problems:
    places: dict[KeyPath, str] = field(default_factory=dict)  # such as ("data", "news"): "data.yaml, line 3"
    found: dict[str, None] = field(default_factory=dict)  # an ordered set
    stages_unknown: bool = False  # if `schedule` is invalid, no list can be said to have the wrong length
    written: dict[KeyPath, KeyPath] = field(default_factory=dict)  # the user's names for keys that were moved

    def as_written(self, path: KeyPath) -> KeyPath:
        moved = next((n for n in range(len(path), 0, -1) if path[:n] in self.written), 0)
        return self.written.get(path[:moved], ()) + path[moved:]

    def add(self, path: KeyPath, message: str) -> None:
        path = self.as_written(path)
        place = next((self.places[path[:n]] for n in range(len(path), 0, -1) if path[:n] in self.places), None)
        key = ".".join(str(part) for part in path if isinstance(part, str))
        self.found[": ".join(part for part in (place, key, message) if part)] = None

    def add_invalid(self, error: ValidationError, known: Iterable[str] = (), within: KeyPath = ()) -> None:
        """Add pydantic's findings. It reports each member of a union, of which the first that got furthest will do."""
        details = [((*within, *(p for p in each["loc"] if not _is_type_name(p))), each) for each in error.errors()]
        seen = {path[:length] for path, _ in details for length in range(len(path))}
        for path, detail in details:
            message = detail["msg"].removeprefix("Value error, ").rstrip(".")
            if detail["type"] == "missing":
                message = "this key is required"
            elif detail["type"] == "extra_forbidden":
                self.add(path, f"unknown key.{suggest(str(path[-1]), known)}")
                continue
            elif detail["type"] != "value_error":
                message = f"{message[0].lower()}{message[1:]}, not {detail['input']!r:.80}"
            elif place := self._place_of_check(path, message):
                self.found[f"{place}: {message}."] = None
                continue
            if path not in seen or not path:
                seen.add(path)
                self.add(path, f"{message}.")

    def _place_of_check(self, path: KeyPath, message: str) -> str | None:
        """A check of several keys names them. Within a corpus, whose name says more, only a first word counts."""
        words = [word.strip("`:,.") for word in message.split()][: 1 if path else None]
        paths = (self.as_written((*path, word)) for word in words)
        return next((self.places[each] for each in paths if each in self.places), None)

    def checked(self, kind: type[Model], values: Mapping[str, Any]) -> Model:
        """The options, or one error that lists every problem."""
        try:
            options = kind.model_validate(values)
        except ValidationError as error:
            self.add_invalid(error, kind.model_fields)
        self.raise_any()
        return options

    def raise_any(self) -> None:
        found = list(self.found)
        if len(found) == 1:
            raise ConfigError(found[0])
        if found:
            raise ConfigError("\n  ".join([f"the config has {len(found)} problems:", *found[:MOST_SHOWN]]))


def _is_type_name(part: str | int) -> bool:
    return isinstance(part, str) and ("[" in part or part in ("str", "int", "constrained-int", "UntilEpochs"))


def suggest(word: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known word, or nothing."""
    close = closest(word, known)
    return f" Did you mean {close}?" if close else ""
