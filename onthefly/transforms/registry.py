"""Finding a transform by the name that a config gives it."""

import importlib
import pkgutil
from functools import cache
from importlib.metadata import entry_points

from onthefly import transforms
from onthefly.transforms.base import Transform

ENTRY_POINT_GROUP = "onthefly.transforms"


@cache
def built_in() -> dict[str, type[Transform]]:
    """Every named `Transform` in this package, so a new one needs only its class."""
    found = {}
    for module in pkgutil.walk_packages(transforms.__path__, f"{transforms.__name__}."):
        for value in vars(importlib.import_module(module.name)).values():
            if isinstance(value, type) and issubclass(value, Transform) and "name" in vars(value):
                found[value.name] = value
    return dict(sorted(found.items()))


def installed() -> list[str]:
    """The names that other packages offer."""
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)
