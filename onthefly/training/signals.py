"""The signals that ask a run to save and stop."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import FrameType

from onthefly.runtime.lifeline import STOP_SIGNALS, handling

ECHO_SECONDS = 1.0
"""One Ctrl-C can arrive twice: from the terminal, and from a launcher that passes it on."""


def on_stop_signal(react: Callable[[int], object]) -> AbstractContextManager[None]:
    """Call `react` with the signal's number. A second Ctrl-C interrupts as usual."""
    first_interrupt: float | None = None

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal first_interrupt
        if number == signal.SIGINT:
            first_interrupt = first_interrupt or time.monotonic()
            if time.monotonic() - first_interrupt > ECHO_SECONDS:
                raise KeyboardInterrupt
        react(number)

    return handling(STOP_SIGNALS if threading.current_thread() is threading.main_thread() else (), handle)
