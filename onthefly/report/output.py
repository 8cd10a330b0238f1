"""The files that `debug_transforms` and `inspect` write."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from onthefly.config.schema import Config
from onthefly.errors import ConfigError, DataError
from onthefly.files import expand, replacing


def refuse_inputs(outputs: Iterable[str], config: Config, *others: str | None) -> None:
    """An earlier output may be replaced, but not a file that is read."""
    settings = config.to_dict()
    named = [
        path
        for keys in (settings, *settings["data"].values())
        for key, value in keys.items()
        if key.startswith("path_") or key.endswith(("_vocab", "_model"))
        for path in (value if isinstance(value, list) else [value])
    ]
    taken = {expand(path).resolve() for path in (*named, *others) if isinstance(path, str) and path != "-"}
    for output in outputs:
        if (path := expand(output).resolve()) in taken:
            raise ConfigError(f"{output} is also an input or another output, and would be lost. Choose another name.")
        taken.add(path)


@contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    """An ordinary file appears whole or not at all. `-`, a pipe, a device or a link is written through."""
    target = expand(path)
    if path == "-":
        yield sys.stdout.buffer
    elif target.is_symlink() or (target.exists() and not target.is_file()):
        try:
            file = target.open("wb")
        except OSError as error:
            raise DataError(f"cannot write {path}: {error.strerror}. Choose another name.") from error
        with file:
            yield file
    else:
        with replacing(path) as partial:
            yield partial
