"""Finding a transform by the name that a config gives it."""

import importlib
import pkgutil
from collections.abc import Iterable
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from onthefly.chain.function import as_transform
from onthefly.chain.transform import Transform
from onthefly.errors import ConfigError
from onthefly.user_code import import_object
from onthefly.wording import closest

ENTRY_POINT_GROUP = "onthefly.transforms"
PACKAGES = ("onthefly.transforms", "onthefly.subwords")  # found as plug-ins are, so nothing here depends on them


@cache
def built_in() -> dict[str, type[Transform]]:
    """Every named `Transform` in `PACKAGES`, so a new one needs only its class."""
    found: dict[str, type[Transform]] = {}
    for package in PACKAGES:
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            for value in vars(importlib.import_module(module.name)).values():
                if isinstance(value, type) and issubclass(value, Transform) and "name" in vars(value):
                    other = found.setdefault(value.name, value)
                    if other is not value:
                        places = " and ".join(f"{kind.__module__}.{kind.__qualname__}" for kind in (other, value))
                        raise ConfigError(f'two transforms are named "{value.name}": {places}. Rename one.')
    return dict(sorted(found.items()))


def installed() -> dict[str, str]:
    """The names that other packages offer, each with its `module:object`."""
    return {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}


def find(name: str) -> type[Transform]:
    """A built-in or installed transform, or the function or class that `module:name` or `file.py:name` points to."""
    if name in built_in():
        return built_in()[name]
    reference = name if ":" in name else installed().get(name)
    if reference is None:
        close = closest(name, [*built_in(), *installed()])
        advice = f"Did you mean {close}?" if close else "`onthefly transforms` lists them."
        raise ConfigError(f'there is no transform "{name}". {advice}')
    return _adopt(import_object(reference))


@cache
def _adopt(value: Any) -> type[Transform]:
    return value if isinstance(value, type) and issubclass(value, Transform) else as_transform(value)


def options_of(transforms: Iterable[str]) -> set[str]:
    """The keys that any of these transforms takes."""
    keys: set[str] = set()
    for name in transforms:
        try:
            keys |= find(name).Options.model_fields.keys()
        except ConfigError:  # checking the chain reports it
            continue
    return keys
