"""Importing the functions and classes that a config names."""

import hashlib
import importlib
import os
import sys
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from onthefly.errors import ConfigError
from onthefly.files import expand


def name_of(function: Callable[..., Any]) -> str:
    """The reference by which another process finds this function or class."""
    name = getattr(function, "__qualname__", "<nameless>")
    if "<" in name:
        raise ValueError(f"{function!r} cannot be found by name. Define it with def, at the top level of a module")
    return f"{function.__module__}:{name}"


def import_object(reference: str) -> Any:
    """What `module:name` or `path/file.py:name` points to."""
    place, _, name = reference.rpartition(":")
    try:
        module = _import_file(expand(place)) if place.endswith(".py") else _import_module(place)
    except Exception as error:
        raise ConfigError(f'cannot import {place} for "{reference}": {type(error).__name__}: {error}') from error
    try:
        found = reduce(getattr, name.split("."), module)
    except AttributeError:
        found = None
    if not callable(found):
        advice = " Producers do not run your script: move it to a file of its own, or set num_workers: 0."
        raise ConfigError(f'{place} has no function "{name}".{advice if place == "__main__" else ""}')
    return found


def _import_module(name: str) -> ModuleType:
    """As `python -c` would import it: the working directory counts, although a command's path lacks it."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """Named after its path and its content, so that a notebook's next config sees an edit."""
    source = path.read_bytes()
    name = f"_onthefly_{path.stem}_{hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:12]}"
    if name not in sys.modules:
        module = ModuleType(name)
        module.__file__ = str(path.resolve())
        if (folder := str(path.resolve().parent)) not in sys.path:
            sys.path.append(folder)  # for the files beside it
        sys.modules[name] = module
        try:
            exec(compile(source, module.__file__, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
