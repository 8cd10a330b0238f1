"""Where translations go. A file grows by whole blocks, so a run that was stopped can be continued.

While a file is unfinished, a hidden note beside it says what is being written, so that no later run adds the
translations of another model or another input to it.
"""

import json
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from onthefly.config.translation import TranslateOptions
from onthefly.errors import ConfigError, DataError
from onthefly.files import expand, is_special, naming_write_errors, read_bytes, replacing
from onthefly.locks import try_lock

NOTE_VERSION = 1
PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


@dataclass(frozen=True)
class Destination:
    file: BinaryIO
    label: str
    done: int = 0  # input lines whose outputs an earlier run wrote

    def write(self, lines: list[str]) -> None:
        with naming_write_errors(self.label):
            self.file.write("".join(f"{line}\n" for line in lines).encode())
            self.file.flush()


def check_destination(options: TranslateOptions, inputs: Sequence[str]) -> None:
    """What can be refused before the model is loaded."""
    name = options.destination
    if name.endswith(PACKED_SUFFIXES):
        raise ConfigError(f"{name}: the output is plain text. Name it so, or pipe `-output -` into a compressor.")
    if options.resume and _is_stream(name):
        raise ConfigError("-resume continues a file. Give one to -output.")
    written = _identity(name, sys.stdout)
    for read in (*inputs, *options.model):
        if written is not None and written == _identity(read, sys.stdin):
            raise ConfigError(f"the output would replace {'the input' if read == '-' else read}. Change -output.")


@contextmanager
def open_destination(options: TranslateOptions, job: dict[str, Any]) -> Iterator[Destination]:
    """`job` holds whatever decides the content, as JSON values."""
    name = options.destination
    if name == "-":
        yield Destination(sys.stdout.buffer, "standard output")
        return
    path, stream = expand(name), _is_stream(name)
    with naming_write_errors(name):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("ab" if stream else "a+b")
    try:
        if stream:
            yield Destination(file, name)
            return
        note = path.with_name(f".{path.name}.unfinished")
        if not try_lock(file, best_effort=True):
            raise ConfigError(f"another process is writing {name}. Give each job an -output of its own.")
        if path.stat().st_size and note.exists():
            _check_note(note, options, job)
        with naming_write_errors(name):
            done, size = _finished(file, options.n_best) if options.resume else (0, 0)
            file.truncate(size)
        with replacing(note) as written:
            written.write(json.dumps({"version": NOTE_VERSION, "job": job}).encode())
        yield Destination(file, name, done)
        with naming_write_errors(name):
            os.fsync(file.fileno())
            note.unlink(missing_ok=True)
    finally:
        with suppress(OSError):  # closing repeats a write that has failed, and that has been reported
            file.close()


def _is_stream(name: str) -> bool:
    """Whether this is a pipe, a device, or whatever one of the process's descriptors happens to be."""
    return name in ("-", "/dev/stdout", "/dev/stderr") or is_special(name)


def _identity(name: str, standard: Any) -> tuple[int, int] | None:
    """What all the names of a regular file have in common."""
    try:
        status = os.fstat(standard.fileno()) if name == "-" else expand(name).stat()
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _check_note(note: Path, options: TranslateOptions, job: dict[str, Any]) -> None:
    name = options.destination
    if not options.resume:
        if not options.overwrite:
            raise ConfigError(f"{name} is unfinished. Continue it with -resume, or start again with -overwrite.")
        return
    try:
        stored = json.loads(read_bytes(note))
        if stored["version"] > NOTE_VERSION:
            raise DataError(f"{note} has format {stored['version']}, from a newer onthefly. Upgrade onthefly.")
        changed = [key for key in {**stored["job"], **job} if stored["job"].get(key) != job.get(key)]
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{note} is damaged. Delete it to continue {name} without a check of the settings.") from error
    if changed:
        raise ConfigError(
            f"{name} was begun with a different {', '.join(changed)}. Use the same, or -overwrite in place of -resume."
        )


def _finished(file: BinaryIO, n_best: int) -> tuple[int, int]:
    """How many input lines have all their output lines in the file, and the size of those."""
    done = size = position = 0
    file.seek(0)
    for number, line in enumerate(file, 1):
        position += len(line)
        if number % n_best == 0 and line.endswith(b"\n"):
            done, size = done + 1, position
    return done, size
