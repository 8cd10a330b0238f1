"""Progress of long work: a bar on a terminal, plain lines in a log, and nothing for quick work."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

log = logging.getLogger(__name__)
LOG_EVERY_SECONDS = 10
_outer: ContextVar[Callable[[int], object] | None] = ContextVar("outer", default=None)


@contextmanager
def reporting_to(advance: Callable[[int], object]) -> Iterator[None]:
    """Make the work within a part of a larger one: its bytes go to `advance`, and it shows no progress of its own."""
    token = _outer.set(advance)
    try:
        yield
    finally:
        _outer.reset(token)


@contextmanager
def progress(task: str, total: int | None, unit: str, delay: float = 1.0) -> Iterator[Callable[[int], object]]:
    """Yield a function that takes the amount of work just done. The bar appears after `delay` seconds."""
    if outer := _outer.get():
        yield outer if unit == "B" else lambda amount: None
        return
    if sys.stderr.isatty():
        with tqdm(desc=task, total=total, unit=unit, unit_scale=True, delay=delay) as bar:
            yield bar.update
        return
    done, logged = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, logged
        done += amount
        if time.monotonic() - logged >= LOG_EVERY_SECONDS:
            logged = time.monotonic()
            log.info("%s: %s%s %s", task, f"{done:,}", f" of {total:,}" if total else "", unit)

    yield advance
