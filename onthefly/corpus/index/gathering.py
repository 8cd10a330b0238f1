"""Copying stretches out of mapped files: safely, and without reading more of a cold disk than is needed."""

import ctypes
import errno
import mmap
import os

import numpy as np

from onthefly.files import memory_file
from onthefly.kernels.instructions import prefetch
from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged, offsets_of

_libc = ctypes.CDLL(None, use_errno=True)
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_libc.pwritev.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_int64]
_libc.pwritev.restype = ctypes.c_ssize_t
_STRETCHES_AT_ONCE = 1024  # IOV_MAX
_BYTES_AT_ONCE = 1 << 18  # which stay in the processor's cache
_NEAR = 1024  # bytes between neighbours
_LEAST_RUN = 8  # stretches, on average; shorter runs are not worth a system call each


def gather(stretches: Array) -> Ragged:
    """A row with the bytes at each (address, length) of int64 `stretches`. Raises OSError if any are gone.

    Touching the map of a file that has been cut short kills a process with SIGBUS, but a system call just fails. So
    the system copies the stretches, by way of a small file in memory.
    """
    scattered = not announce(stretches)
    offsets = offsets_of(stretches[:, 1])
    out, first = np.empty(offsets[-1], np.uint8), 0
    with memory_file() as scratch:
        while first < len(stretches):
            end = int(np.searchsorted(offsets, offsets[first] + _BYTES_AT_ONCE))
            end = min(end, first + _STRETCHES_AT_ONCE, len(stretches))
            some, part = stretches[first:end], out[offsets[first] : offsets[end]]
            if scattered:
                _warm(some, out, out.ctypes.data)
            if _libc.pwritev(scratch.fileno(), some.ctypes.data, len(some), 0) != len(part):
                raise OSError(errno.EIO, os.strerror(errno.EIO))
            os.preadv(scratch.fileno(), [part.data], 0)
            first = end
    return Ragged(out, offsets)


def announce(stretches: Array) -> bool:
    """If the stretches form long runs of neighbours, have the disk fetch all those at once, and return True.

    Left alone, the system would wait for each in turn and read some hundred kilobytes around it. That pays only for a
    corpus that is shuffled line by line, which is small enough to end up in memory.
    """
    runs = np.empty((len(stretches) // _LEAST_RUN, 2), np.int64)
    count = _find_runs(stretches, runs)
    for start, end in runs[:count].tolist():
        _libc.madvise(start - start % mmap.PAGESIZE, end - start + start % mmap.PAGESIZE, mmap.MADV_WILLNEED)
    return count > 0


@kernel
def _find_runs(stretches: Array, runs: Array) -> int:
    """Write the start and the end of each run and return their number, or 0 if `runs` cannot hold them all."""
    count = 0
    for i in range(len(stretches)):
        start, end = stretches[i, 0], stretches[i, 0] + stretches[i, 1]
        if count and runs[count - 1, 0] <= start <= runs[count - 1, 1] + _NEAR:
            runs[count - 1, 1] = max(runs[count - 1, 1], end)
        elif count == len(runs):
            return 0
        else:
            runs[count, 0], runs[count, 1] = start, end
            count += 1
    return count


@kernel
def _warm(stretches: Array, anchor: Array, anchor_address: int) -> None:
    """Bring the stretches into the processor's cache together, where the system would wait for each in turn."""
    for i in range(len(stretches)):
        start = stretches[i, 0] - anchor_address
        for at in range(start, start + min(stretches[i, 1], 512) + 63, 64):
            prefetch(anchor, at)
