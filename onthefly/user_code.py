"""Importing the functions and classes that a config names."""

import ast
import hashlib
import importlib
import importlib.util
import inspect
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from onthefly.errors import ConfigError
from onthefly.files import expand

log = logging.getLogger(__name__)
FILE_PREFIX = "_onthefly_"  # of the modules that are imported by their paths
_first_seen: dict[Path, str] = {}  # the text of each of the user's files


def name_of(function: Callable[..., Any]) -> str:
    """The reference by which another process finds this function or class."""
    name = getattr(function, "__qualname__", "<nameless>")
    if "<" in name:
        raise ValueError(f"{function!r} cannot be found by name. Define it with def, at the top level of a module")
    return f"{function.__module__}:{name}"


def import_object(reference: str) -> Any:
    """What `module:name` or `path/file.py:name` points to."""
    place, _, name = reference.rpartition(":")
    module = _module_of(reference)
    try:
        found = reduce(getattr, name.split("."), module)
    except AttributeError:
        found = None
    if not callable(found):
        advice = " Producers do not run your script: move it to a file of its own, or set num_workers: 0."
        raise ConfigError(f'{place} has no function "{name}".{advice if place == "__main__" else ""}')
    return found


def _module_of(reference: str) -> ModuleType:
    place = reference.rpartition(":")[0]
    try:
        return _import_file(expand(place)) if place.endswith(".py") else _import_module(place)
    except Exception as error:
        raise ConfigError(f'cannot import {place} for "{reference}": {type(error).__name__}: {error}') from error


def _import_module(name: str) -> ModuleType:
    """As `python -c` would import it: the working directory counts, although a command's path lacks it."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    """Named after its path and its content, so that a notebook's next config sees an edit."""
    source = path.read_bytes()
    name = f"{FILE_PREFIX}{path.stem}_{hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:12]}"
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


def files_of(value: Callable[..., Any], reference: str) -> list[str]:
    """The text of the files that define `value` and that `reference` names, and of what they import from beside them.

    A script stands alone, because what it imports is the rest of the user's program.
    """
    value = inspect.unwrap(value.func if isinstance(value, partial) else value)
    value = value if inspect.isroutine(value) or inspect.isclass(value) else type(value)
    named = _module_of(reference) if ":" in reference else None  # or else a package's entry point
    texts: dict[Path, str] = {}
    with suppress(OSError, TypeError):  # it has no source
        if value.__module__ == "__main__":
            return ["".join(inspect.findsource(value)[0])]  # which also knows a notebook's cells
        _add_with_imports(Path(inspect.getfile(value)), texts)
    if named and named.__name__ != "__main__" and (named.__file__ or "").endswith(".py"):
        _add_with_imports(Path(named.__file__ or ""), texts)
    for path, text in texts.items():
        if _first_seen.setdefault(path, text) != text and not (named and _is_read_anew(named, path)):
            _first_seen[path] = text
            log.warning(
                "%s was edited after it was imported. Producers will run the new code, but this process runs the old "
                "unless you have reloaded it. Start Python again.",
                path,
            )
    return list(texts.values())


def _is_read_anew(module: ModuleType, path: Path) -> bool:
    return module.__name__.startswith(FILE_PREFIX) and module.__file__ == str(path)


def _add_with_imports(path: Path, texts: dict[Path, str]) -> None:
    if path not in texts:
        texts[path] = importlib.util.decode_source(path.read_bytes())
        for other in _imported_beside(path, texts[path]):
            _add_with_imports(other, texts)


def _imported_beside(path: Path, text: str) -> list[Path]:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except SyntaxError:  # it is being edited, and its text differs anyway
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level <= 1:
            names += [node.module or "", *(f"{node.module or ''}.{alias.name}" for alias in node.names)]
    if path.with_name("__init__.py").exists():  # a package names its own files in full
        names += [name.partition(f"{path.parent.name}.")[2] for name in names]
    files = (path.parent / f"{name.strip('.').replace('.', '/')}.py" for name in names)
    return [file for file in files if file.is_file()]
