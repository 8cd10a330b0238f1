"""Handing kernels to Numba, and keeping their machine code on disk."""

import hashlib
import logging
from contextlib import suppress
from functools import cache, update_wrapper
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

from onthefly.tokens.kernel import Deferred

log = logging.getLogger(__name__)
_ALWAYS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER: dict[str, Any] = _ALWAYS | {"forceinline": True, "no_cpython_wrapper": True}


def compile_deferred(deferred: Deferred) -> Any:
    """Numba's object for a function. It compiles, or loads, when it first meets some types of arguments."""
    original = deferred.function
    if deferred.role == "instruction":
        return intrinsic(original)
    called = {name: value.compiled for name, value in _used_globals(deferred).items() if isinstance(value, Deferred)}
    function = update_wrapper(FunctionType(original.__code__, original.__globals__ | called), original)
    if deferred.role == "helper":
        return numba.njit(**_HELPER)(function)
    dispatcher: Any = numba.njit(nogil=True, **_ALWAYS)(function)
    with suppress(RuntimeError):  # neither the package nor the home folder is writable
        dispatcher._cache = _KernelCache(function, _fingerprint(deferred))
    return dispatcher


class _KernelCache(FunctionCache):
    """Numba's cache, with two changes."""

    def __init__(self, function: Any, fingerprint: str) -> None:
        super().__init__(function)
        self._fingerprint = fingerprint

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Without first setting up the whole compiler, which takes a third of a start and which no kernel needs."""
        return self._load_overload(signature, context)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba alone would not notice a change to a helper or a constant in another file."""
        return super()._index_key(signature, codegen), self._fingerprint


def _used_globals(deferred: Deferred) -> dict[str, Any]:
    known = deferred.function.__globals__
    return {name: known[name] for name in deferred.function.__code__.co_names if name in known}


@cache
def _fingerprint(deferred: Deferred) -> str:
    """A digest of the function's file, and of the numbers and the compiled functions that it uses."""
    digest = hashlib.sha256()
    with suppress(OSError):  # an installation without sources, which nobody edits
        digest.update(Path(deferred.function.__code__.co_filename).read_bytes())
    for value in _used_globals(deferred).values():
        if isinstance(value, Deferred):
            digest.update(_fingerprint(value).encode())
        elif isinstance(value, int | float | np.generic):
            digest.update(repr(value).encode())
    return digest.hexdigest()


class _Announcer(event.Listener):
    """Explains the pause of a first start, once."""

    announced = False

    def on_start(self, started: Any) -> None:
        if not self.announced and started.data["dispatcher"].py_func.__module__.startswith("onthefly."):
            self.announced = True
            log.warning("Compiling kernels. This takes some seconds, once: later starts reuse them.")

    def on_end(self, ended: Any) -> None:
        """Nothing to add."""


event.register("numba:compile", _Announcer())
