"""Importing the functions and classes that a config names."""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from functools import partial, reduce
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


def definition_of(value: Callable[..., Any]) -> str | None:
    """The source of a function or a class alone, if it can be found."""
    try:
        return inspect.getsource(value)
    except (OSError, TypeError):
        return None


def files_of(value: Callable[..., Any]) -> list[str]:
    """The text of the file that defines a function or a class, and of the files beside it that this imports.

    A script stands alone, because what it imports is the rest of the user's program.
    """
    value = inspect.unwrap(value.func if isinstance(value, partial) else value)
    value = value if inspect.isroutine(value) or inspect.isclass(value) else type(value)
    try:
        first = Path(inspect.getfile(value))
        texts = {first: "".join(inspect.findsource(value)[0])}  # which also knows a notebook's cells
    except (OSError, TypeError):
        return []
    waiting = [] if value.__module__ == "__main__" else [first]
    while waiting:
        path = waiting.pop()
        for other in _imported_beside(path, texts[path]):
            if other not in texts:
                texts[other] = importlib.util.decode_source(other.read_bytes())
                waiting.append(other)
    return list(texts.values())


def _imported_beside(path: Path, text: str) -> list[Path]:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError:  # it is being edited, and its text differs anyway
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level <= 1:
            names += [node.module or "", *(f"{node.module or ''}.{alias.name}" for alias in node.names)]
    files = (path.parent / f"{name.strip('.').replace('.', '/')}.py" for name in names)
    return [file for file in files if file.is_file()]
