"""Handing kernels to Numba, and keeping their machine code on disk."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any, Literal

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.errors import NumbaError
from numba.extending import intrinsic

from onthefly.errors import OnTheFlyError

log = logging.getLogger(__name__)
Role = Literal["kernel", "helper", "instruction"]
_ALWAYS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER: dict[str, Any] = _ALWAYS | {"forceinline": True, "no_cpython_wrapper": True}
# What Numba says when code needs the runtime that `_nrt` turns off. Its errors have no class for that.
_SIGNS_OF_ALLOCATION = ("NRT required", "Only accept returning of array passed into the function")


def compile_function(original: Callable[..., Any], role: Role, called: dict[str, Any], fingerprint: str) -> Any:
    """Numba's object for a function. It compiles, or loads, when it first meets some types of arguments.

    `called` has Numba's objects for the functions that it calls, and `fingerprint` changes whenever its code may have.
    """
    if role == "instruction":
        return intrinsic(original)
    function = update_wrapper(FunctionType(original.__code__, original.__globals__ | called), original)
    if role == "helper":
        return numba.njit(**_HELPER)(function)
    dispatcher: Any = numba.njit(nogil=True, **_ALWAYS)(function)
    with suppress(RuntimeError):  # neither the package nor the home folder is writable
        dispatcher._cache = _KernelCache(function, fingerprint)
    dispatcher.compile = partial(_compile, dispatcher.compile, original)  # which a call with known types never reaches
    return dispatcher


def _compile(numba_compile: Callable[[Any], Any], function: Callable[..., Any], signature: Any) -> Any:
    """Compile a kernel for some types of arguments, and explain a failure that comes from allocating."""
    try:
        return numba_compile(signature)
    except NumbaError as error:
        if not any(sign in str(error) for sign in _SIGNS_OF_ALLOCATION):
            raise
        code = function.__code__
        raise OnTheFlyError(
            f"{code.co_filename}, line {code.co_firstlineno}: the kernel {function.__name__}, or a helper that it "
            "calls, makes a new array, list, dict, set or string. Kernels cannot allocate, because they are compiled "
            "without reference counts for speed. Make outputs and scratch space in the caller and pass them in, "
            "and write a loop in place of np.zeros, a.copy(), a + 1, a[mask] or a[1:] = b. Or use numba.njit."
        ) from error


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
