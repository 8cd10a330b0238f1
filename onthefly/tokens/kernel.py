"""The decorators that compile the hot loops. Numba is imported only when one of them first runs."""

from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, Literal, TypeVar, cast

import numpy as np

from onthefly.importing import without_collection

Array = np.ndarray[Any, np.dtype[Any]]
Function = TypeVar("Function", bound=Callable[..., Any])


class Deferred:
    """A function that is handed to Numba on first use."""

    def __init__(self, function: Callable[..., Any], role: Literal["kernel", "helper", "instruction"]) -> None:
        self.function, self.role = function, role
        update_wrapper(self, function)

    @cached_property
    def compiled(self) -> Any:
        with without_collection():
            from onthefly.tokens.compiler import compile_deferred

        return compile_deferred(self)

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled(*arguments)


def kernel(function: Function) -> Function:
    """Compile a loop over arrays on first use, and keep the machine code on disk.

    A kernel allocates nothing: its caller passes the outputs and any scratch space. In return Numba counts no
    references, which would otherwise cost a third of the time, and arrays pass to helpers for free.
    """
    return cast(Function, Deferred(function, "kernel"))


def helper(function: Function) -> Function:
    """A function that only kernels call, and that is compiled into them."""
    return cast(Function, Deferred(function, "helper"))


def instruction(define: Callable[..., Any]) -> Any:
    """An intrinsic of Numba's, for kernels to call."""
    return Deferred(define, "instruction")


def grown(array: Array, size: int, fill: float = 0) -> Array:
    """`array` if it has `size` rows, else a copy with at least that many, the new ones set to `fill`."""
    if len(array) >= size:
        return array
    larger = np.full((max(size, len(array) * 3 // 2), *array.shape[1:]), fill, array.dtype)
    larger[: len(array)] = array
    return larger
