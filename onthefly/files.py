"""Small files: reading them as people save them, and writing them whole or not at all."""

import codecs
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from onthefly.errors import DataError


def expand(path: str | os.PathLike[str]) -> Path:
    """Expand `~` and environment variables."""
    return Path(os.path.expanduser(os.path.expandvars(path)))


def is_special(path: str | os.PathLike[str]) -> bool:
    """Whether there is something at `path` that is no ordinary file, such as a pipe or a device."""
    return os.path.exists(expand(path)) and not os.path.isfile(expand(path))


def read_bytes(path: str | os.PathLike[str], remedy: str = "Check the path.") -> bytes:
    try:
        return expand(path).read_bytes()
    except (OSError, ValueError) as error:
        raise DataError(f"cannot read {path}: {getattr(error, 'strerror', error)}. {remedy}") from error


def decode(content: bytes, name: object) -> str:
    """The text of UTF-8, or of UTF-16 with a byte order mark, with CRLF as LF."""
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        return content.decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise DataError(f"{name}, line {line:,}: not valid {encoding.upper()}. Save the file as UTF-8.") from error


def memory_file() -> BinaryIO:
    """A file without a name, which never reaches a disk where the system can avoid that."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("onthefly"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def split_lines(text: str) -> list[str]:
    """Only LF ends a line, and the last line may lack it."""
    return text.removesuffix("\n").split("\n") if text else []


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` only once it is whole and on disk.

    The temporary name is fixed, so that the next attempt reuses whatever a killed one left behind.
    """
    target = Path(os.path.realpath(expand(path)))  # a link keeps pointing at it
    partial = target.with_name(f".{target.name}.partial")
    try:
        if is_special(path):  # it must stay what it is
            with expand(path).open("wb") as file:
                yield file
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        if os.path.lexists(partial):
            partial.unlink()


@contextmanager
def naming_write_errors(name: object) -> Iterator[None]:
    """A reader that leaves early, as `head` does, is no error."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise _cannot_write(name, error) from error


def _cannot_write(name: object, error: OSError) -> DataError:
    return DataError(f"cannot write {name}: {error.strerror}. Check the folder and its free space.")
