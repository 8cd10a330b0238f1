"""A producer's process, as its parent sees it: starting it, and ending it."""

import mmap
import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from contextlib import suppress

from onthefly.chain import location
from onthefly.errors import OnTheFlyError
from onthefly.files import memory_file
from onthefly.runtime.channel import Channel
from onthefly.runtime.signals import stop_signals_blocked

# Not multiprocessing, which would import the user's script and with it torch.
PROGRAM = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[4:]; "
    "from onthefly.runtime.producer import main; main(*map(int, sys.argv[1:4]))"
)
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    # glibc then reuses the memory of a chunk's arrays, and returns that of larger ones.
    "MALLOC_MMAP_THRESHOLD_": str(4 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(16 << 20),
}


class Process:
    """On Linux it dies with the thread that made it."""

    def __init__(self, patience: float) -> None:
        try:
            self._start(patience)
        except OSError as error:
            raise OnTheFlyError(f"cannot start a producer: {error.strerror}. Lower num_workers.") from error

    def _start(self, patience: float) -> None:
        self.inherited = environment, path = _to_inherit()
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours, max(1, patience))
        with theirs, memory_file() as file:
            file.truncate(location.SIZE)
            self.location = location.Location(mmap.mmap(file.fileno(), location.SIZE))
            self.location.excused = True
            numbers = [os.getpid(), theirs.fileno(), file.fileno()]
            with stop_signals_blocked():
                self._child = subprocess.Popen(
                    [sys.executable, "-c", PROGRAM, *map(str, numbers), *path],
                    pass_fds=numbers[1:],
                    stdin=subprocess.DEVNULL,
                    stdout=2,  # what a transform prints must not end up among a command's output
                    env=environment,
                )

    def stop(self) -> None:
        self._child.kill()
        self.channel.close()
        with suppress(subprocess.TimeoutExpired):  # one that hangs in a file system dies only when that answers
            self._child.wait(5)

    def fate(self) -> str:
        """What became of one whose channel has failed."""
        try:
            status = self._child.wait(1)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        return f"was killed ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"


class EarlyStart:
    """Room for one producer, which imports its libraries while its parent still makes the plan.

    It ends with this object, unless a pool has taken it. A forked copy of the parent neither takes nor ends it.
    """

    def __init__(self) -> None:
        self._waiting: dict[int, Process] = {}  # by the parent's process id
        self.close = weakref.finalize(self, _stop, self._waiting)

    def start(self, patience: float) -> None:
        if threading.current_thread() is threading.main_thread():  # any other might end, and take the producer along
            self._waiting[os.getpid()] = Process(patience)

    def take(self) -> Process | None:
        """None if one that started now would differ from it, as those after it then would."""
        if (process := self._waiting.get(os.getpid())) and process.inherited != _to_inherit():
            _stop(self._waiting)
        return self._waiting.pop(os.getpid(), None)


def _to_inherit() -> tuple[dict[str, str], list[str]]:
    return os.environ | ENVIRONMENT, [*map(os.path.abspath, sys.path)]


def _stop(waiting: dict[int, Process]) -> None:
    if process := waiting.pop(os.getpid(), None):
        process.stop()
