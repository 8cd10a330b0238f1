"""Kernels' machine code on disk.

A file's name follows from all that its content depends on, so no index can go out of step with it, and any number of
processes, processors and versions can share a folder. Numba's own cache has neither that nor a checksum.
"""

import logging
import os
import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import xxhash
from numba.core import compiler, config, serialize

log = logging.getLogger(__name__)
MOST_FILES = 500  # in a folder: some tens of megabytes, and room for several versions and processors
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = 16


class KernelCache:
    """Takes the place of a dispatcher's cache. Raises AttributeError if Numba lacks the private names that it needs."""

    _warned = False

    def __init__(self, function: Callable[..., Any], fingerprint: str) -> None:
        result: Any = compiler.CompileResult
        self._reduce, self._rebuild = result._reduce, result._rebuild
        source = Path(function.__code__.co_filename).absolute()
        self._title = f"{source.stem}.{function.__name__}"
        self._identity = (function.__module__, function.__qualname__, fingerprint)
        self._folders = _folders(source)
        self.cache_path = str(self._folders[0])

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Without first setting up the whole compiler, which takes a third of a start and which no kernel needs."""
        for folder in self._folders:
            with suppress(Exception):  # whatever is wrong with a file, compiling again mends it
                stored = (folder / self._name(signature, context.codegen())).read_bytes()
                checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
                if checksum == xxhash.xxh3_128_digest(content):
                    return self._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        try:
            if not result.library.has_dynamic_globals:  # addresses, which hold in this process only
                content = serialize.dumps(self._reduce(result))
                self._save(self._name(signature, result.codegen), xxhash.xxh3_128_digest(content) + content)
        except Exception as error:  # the kernel runs all the same
            if not KernelCache._warned:
                KernelCache._warned = True
                log.warning(
                    "Cannot keep the compiled kernels (%s), so each start compiles them again. "
                    "Set NUMBA_CACHE_DIR to a writable folder with free space.",
                    error,
                )

    def flush(self) -> None:
        """Numba calls this to forget stale code, which these names never serve."""

    def _save(self, name: str, content: bytes) -> None:
        for folder in self._folders[:-1]:
            with suppress(OSError):
                return _write(folder / name, content)
        return _write(self._folders[-1] / name, content)

    def _name(self, signature: Any, codegen: Any) -> str:
        types = [(str(kind), getattr(kind, "fields", None)) for kind in signature]
        versions = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)
        key = (self._identity, types, codegen.magic_tuple(), versions, getattr(config, "BOUNDSCHECK", None))
        return f"{self._title}-{xxhash.xxh3_128_hexdigest(ascii(key).encode())}{_SUFFIX}"


def _folders(source: Path) -> list[Path]:
    """Code is taken from any of them, and goes to the first that has room for it."""
    if chosen := getattr(config, "CACHE_DIR", None):
        return [Path(chosen, "onthefly")]
    home = os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return [source.parent / "__pycache__", *([Path(home, "onthefly", "kernels")] if os.path.isabs(home) else [])]


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    _make_room(path.parent)
    partial = path.with_name(f"partial-{secrets.token_hex(8)}{_SUFFIX}")  # if a kill leaves it, it ages like the others
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise OSError(f"{path.parent}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def _make_room(folder: Path) -> None:
    """Remove the files that have lain unused for longest."""
    used = {}
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(OSError):  # another process has just removed it
            status = path.stat()
            used[path] = max(status.st_atime, status.st_mtime)
    for path in sorted(used, key=used.__getitem__, reverse=True)[MOST_FILES - 1 :]:
        with suppress(OSError):
            path.unlink()
