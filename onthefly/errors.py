"""The errors that users are meant to read. Each message names the place and the remedy."""

import importlib
from types import ModuleType

from onthefly.urls import without_secrets


class OnTheFlyError(Exception):
    """Something that the user can put right. Commands print it without a traceback and exit with status 2."""

    def __init__(self, *arguments: object) -> None:
        """Any path that a message quotes may be a signed URL."""
        super().__init__(*(without_secrets(each) if isinstance(each, str) else each for each in arguments))


class ConfigError(OnTheFlyError):
    """A key is missing, unknown or has a value that cannot work."""


class DataError(OnTheFlyError):
    """A corpus, vocabulary, subword model, state or checkpoint cannot be used as it is."""


class TransformError(OnTheFlyError):
    """A transform raised an exception on an example."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise OnTheFlyError(
            f'{purpose} needs the "{extra}" extra ({error}). In the onthefly folder, run: pip install ".[{extra}]"'
        ) from error
