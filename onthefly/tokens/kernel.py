"""The decorators that compile the hot loops."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event

Array = np.ndarray[Any, np.dtype[Any]]
Function = TypeVar("Function", bound=Callable[..., Any])
log = logging.getLogger(__name__)


def kernel(function: Function) -> Function:
    """Compile a loop over arrays on first use, and keep the machine code on disk.

    A kernel allocates nothing: its caller passes the outputs and any scratch space. In return Numba counts no
    references, which would otherwise cost a third of the time, and arrays pass to helpers for free.
    """
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the package nor the home folder is writable
        return cast(Function, numba.njit(**options)(function))


def helper(function: Function) -> Function:
    """A function that only kernels call, and that is compiled into them."""
    options: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True, "forceinline": True}
    options["no_cfunc_wrapper"] = True
    return cast(Function, numba.njit(**options)(function))


def grown(array: Array, size: int, fill: float = 0) -> Array:
    """`array` if it has `size` rows, else a copy with at least that many, the new ones set to `fill`."""
    if len(array) >= size:
        return array
    larger = np.full((max(size, len(array) * 3 // 2), *array.shape[1:]), fill, array.dtype)
    larger[: len(array)] = array
    return larger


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
