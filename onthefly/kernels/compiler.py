"""Handing kernels to Numba."""

import logging
import os
from collections.abc import Callable
from functools import cache, partial, update_wrapper
from operator import attrgetter
from types import FunctionType
from typing import Any, Literal

import numba
from numba.core import event
from numba.core.errors import NumbaError
from numba.extending import intrinsic

from onthefly.errors import OnTheFlyError

log = logging.getLogger(__name__)
Role = Literal["kernel", "helper", "instruction"]
_PLAIN: dict[str, Any] = {"error_model": "numpy"}
_TUNED: dict[str, Any] = _PLAIN | {"_nrt": False, "no_cfunc_wrapper": True}
_HELPER: dict[str, Any] = _TUNED | {"forceinline": True, "no_cpython_wrapper": True}
# What Numba says when code needs the runtime that `_nrt` turns off. Its errors have no class for that.
_SIGNS_OF_ALLOCATION = ("NRT required", "Only accept returning of array passed into the function")


def compile_function(original: Callable[..., Any], role: Role, called: dict[str, Any], fingerprint: str) -> Any:
    """Numba's object for a function. It compiles, or loads, when it first meets some types of arguments.

    `called` has Numba's objects for the functions that it calls, and `fingerprint` changes whenever its code may have.
    """
    if role == "instruction":
        return intrinsic(original)
    function = update_wrapper(FunctionType(original.__code__, original.__globals__ | called), original)
    if not (cache_class := _cache_class()):
        return numba.njit(nogil=True, **_PLAIN)(function)  # Numba's own cache would miss a change to a helper
    if role == "helper":
        return numba.njit(**_HELPER)(function)
    dispatcher: Any = numba.njit(nogil=True, **_TUNED)(function)
    if (
        os.path.isfile(original.__code__.co_filename) and not original.__closure__
    ):  # or the fingerprint misses something
        dispatcher._cache = cache_class(function, f"{fingerprint} {_HELPER}")
    dispatcher.compile = partial(_compile, dispatcher.compile, original)  # which a call with known types never reaches
    return dispatcher


@cache
def _cache_class() -> Any:
    """`KernelCache`, if Numba still has the private names that it and the tuned options rely on."""
    try:
        from numba.core.cpu import CPUTargetOptions

        from onthefly.kernels.machine_code import KernelCache

        attrgetter(*_HELPER)(CPUTargetOptions)
        attrgetter("_cache.load_overload", "_cache.save_overload", "compile")(numba.njit(_compile))
        KernelCache(_compile, "")
    except (ImportError, AttributeError) as error:
        log.warning(
            "Numba %s has changed (%s), so kernels run more slowly and are compiled at every start. "
            "Install the version in onthefly's constraints.txt.",
            numba.__version__,
            error,
        )
        return None
    return KernelCache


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
