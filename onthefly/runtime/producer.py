"""A producer process. It is given a recipe, and then answers each order with a bucket or an error."""

import gc
import mmap
import os
import select
import socket
import sys
import traceback
from contextlib import suppress
from typing import Any

from numba.core import event

from onthefly.buckets.recipe import Recipe
from onthefly.chain import location, registry
from onthefly.errors import OnTheFlyError
from onthefly.runtime.channel import Channel
from onthefly.runtime.signals import die_with_parent, ignore_stop_signals


class _Dropped(BaseException):
    """The bucket is no longer wanted. No handler of a transform's errors may take this for one."""


class _ListeningLocation(location.Location):
    """Gives up the bucket, between two steps of a chain, if the dealer has sent word in the meantime."""

    def __init__(self, memory: mmap.mmap, connection: int) -> None:
        super().__init__(memory)
        self._news = select.poll()
        self._news.register(connection, select.POLLIN)

    @property
    def place(self) -> tuple[str, str]:
        return super().place

    @place.setter
    def place(self, names: tuple[str, str]) -> None:
        if any(names) and self._news.poll(0):
            raise _Dropped
        vars(location.Location)["place"].fset(self, names)


class _Excuse(event.Listener):
    """Tells the dealer that compiling is not being stuck."""

    def __init__(self, shared: location.Location) -> None:
        self._location, self._depth = shared, 0

    def on_start(self, started: Any) -> None:
        self._depth += 1
        self._location.excused = True

    def on_end(self, ended: Any) -> None:
        self._depth -= 1
        self._location.excused = self._depth > 0


def main(parent: int, connection: int, memory: int) -> None:
    ignore_stop_signals()  # the trainer finishes its update first, and needs batches for that
    die_with_parent(parent)
    with suppress(EOFError, ConnectionError):
        shared = _ListeningLocation(mmap.mmap(memory, location.SIZE), connection)
        _serve(Channel(socket.socket(fileno=connection)), shared)
    sys.stderr.flush()
    os._exit(0)


def _serve(channel: Channel, shared: location.Location) -> None:
    registry.built_in()  # imports the transforms while the parent still makes its plan
    channel.send("started")
    recipe, make_worker = channel.receive()
    worker = None
    while True:
        if (order := channel.receive()) is None:  # about the last order, which has been answered
            continue
        try:
            if worker is None:
                worker = _start(recipe, make_worker, shared)
            answer = worker(order)
        except _Dropped:
            answer = None
        except OnTheFlyError as error:
            answer = error
        except Exception:
            answer = RuntimeError(f"a producer failed:\n{traceback.format_exc()}")
        shared.place = "", ""
        channel.send(answer)
        del answer  # or two buckets would be in memory while the next is built


def _start(recipe: Recipe, make_worker: Any, shared: location.Location) -> Any:
    os.chdir(recipe.folder)
    if changed := recipe.edited_transforms():
        raise OnTheFlyError(f"the transform {changed[0]} was edited while the job ran. Start the job again.")
    worker = make_worker(shared)
    event.register("numba:compiler_lock", _Excuse(shared))
    gc.freeze()  # the collector was off for the imports, whose objects never go
    gc.enable()
    shared.excused = False
    return worker
