"""What the lines that are being read are for: a bucket, or a sample. Corpora of many shards treat these differently."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from typing import ParamSpec, TypeVar

from onthefly.kernels.kernel import Array

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass
class PutOff:
    """What is left for the end of a bucket."""

    checks: dict[Callable[[list[Array]], bool], list[Array]] = field(default_factory=dict)  # with the shards read
    fetches: dict[Hashable, Callable[[], None]] = field(default_factory=dict)

    def check(self) -> bool:
        """Raise if a file has changed. Returns whether any was touched."""
        return sum(check(shards) for check, shards in self.checks.items()) > 0


put_off: ContextVar[PutOff | None] = ContextVar("put_off", default=None)
is_sampling = ContextVar("is_sampling", default=False)


def reads_bucket(build: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Mark a pure function as one that reads a bucket's lines.

    Thousands of files are then checked for changes once, at its end, and the next windows are fetched from then on.
    """

    @wraps(build)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        token = put_off.set(later := PutOff())
        try:
            result = build(*arguments, **keywords)
        except Exception:
            later.check()  # a change explains whatever it made fail
            raise
        finally:
            put_off.reset(token)
        if later.check():  # it may have been read while it was rewritten
            result = build(*arguments, **keywords)
        for fetch in later.fetches.values():
            fetch()
        return result

    return checked


@contextmanager
def sampling() -> Iterator[None]:
    """Keep what is read meanwhile from a corpus with `shuffle_shards`, so that the next start fetches nothing.

    Use it for a few thousand lines that are the same at every start.
    """
    token = is_sampling.set(True)
    try:
        yield
    finally:
        is_sampling.reset(token)
