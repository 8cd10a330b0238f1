"""How the processes of a job end: none outlives its parent, and some signals ask the job to stop in good order."""

import ctypes
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
ECHO_SECONDS = 1.0
"""One Ctrl-C can arrive twice: from the terminal, and from a launcher that passes it on."""
PR_SET_PDEATHSIG = 1


def die_with_parent(parent: int) -> None:
    """Exit as soon as process `parent` is no longer this one's parent, however it ended."""
    if sys.platform == "linux":  # works even if this process is stopped, or stuck in C code
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, name="onthefly-lifeline", daemon=True).start()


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

    return _handling(STOP_SIGNALS, handle)


class SignalExit:
    """Turns a stop signal or a hang-up into `SystemExit`, which waits from `hold` until `release`.

    A second signal does not wait, in case the work in between has stalled.
    """

    def __init__(self) -> None:
        self._held, self._pending = False, 0

    def installed(self) -> AbstractContextManager[None]:
        wanted = (*STOP_SIGNALS, signal.SIGHUP)
        handled = [number for number in wanted if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
        return _handling(handled, self._handle)

    def hold(self) -> None:
        self._held = True

    def release(self) -> None:
        self._held = False
        if number := self._pending:
            self._pending = 0
            raise SystemExit(128 + number)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        again, self._pending = self._pending, number
        if again or not self._held:
            self.release()


@contextmanager
def stop_signals_blocked() -> Iterator[None]:
    """A child that is started meanwhile gets no stop signal before it can call `ignore_stop_signals`."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def ignore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


@contextmanager
def dying_of_interrupt() -> Iterator[None]:
    """Let Ctrl-C kill this process without a traceback, so that its parent reads the cause from its status."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    except KeyboardInterrupt:
        signal.raise_signal(signal.SIGINT)


@contextmanager
def _handling(signals: Iterable[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    allowed = threading.current_thread() is threading.main_thread()  # Python lets no other thread set a handler
    previous = {number: signal.signal(number, handler) for number in signals if allowed}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
