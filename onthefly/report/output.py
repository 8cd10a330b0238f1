"""The files that `debug_transforms` and `inspect` write."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from onthefly.config.schema import Config
from onthefly.errors import ConfigError
from onthefly.files import expand, is_special, naming_write_errors, replacing


def refuse_inputs(outputs: Iterable[str], config: Config, *others: str | None) -> None:
    """An earlier output may be replaced, but not a file that is read."""
    settings = config.to_dict()
    named = [
        path
        for keys in (settings, *settings["data"].values(), *settings.get("path_test", []))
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
    if path == "-":
        yield sys.stdout.buffer
    elif expand(path).is_symlink() or is_special(path):
        with naming_write_errors(path), expand(path).open("wb") as file:
            yield file
    else:
        with replacing(path) as partial:
            yield partial
