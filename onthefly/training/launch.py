"""Starts this machine's consumers and watches them. A parent of consumers never touches CUDA."""

import contextlib
import importlib
import multiprocessing
import os
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from onthefly.config.schema import Config
from onthefly.errors import ConfigError, OnTheFlyError
from onthefly.runtime.lifeline import die_with_parent
from onthefly.training.signals import STOP_SIGNALS, on_stop_signal

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Place:
    """A consumer's place in the job."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_size: int = 1
    master: tuple[str, int] | None = None
    """Where the ranks meet. None leaves that to torchrun."""
    listener: socket.socket | None = None
    """For rank 0, the socket that is already bound to that address."""


def train(config: Config) -> None:
    """Train as the config says, until the last step, the end of the data, early stopping or a stop signal."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        die_with_parent(os.getppid())
        _consume(
            config, Place(*(int(os.environ[key]) for key in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")))
        )
    elif (ranks := local_ranks(config)) and config.world_size == 1:
        _consume(config, Place())
    else:
        _launch(config, ranks)


def local_ranks(config: Config) -> list[int]:
    ranks = config.gpu_ranks or list(range(config.world_size))
    if max(ranks) >= config.world_size or len(set(ranks)) < len(ranks):
        raise ConfigError(
            f"gpu_ranks is {ranks}, but it must list different ranks below world_size, which is {config.world_size}. "
            "Raise world_size, or choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    return ranks


def _consume(config: Config, place: Place) -> None:
    from onthefly.training.consumer import consume

    consume(config, place)


def _launch(config: Config, ranks: list[int]) -> None:
    if not config.on_gpu:  # children inherit the slow imports; with GPUs, no import gets a chance to wake CUDA
        for module in ("onthefly.training.consumer", "torch._dynamo"):
            importlib.import_module(module)
    context = multiprocessing.get_context("fork")
    reports, reporter = context.Pipe(duplex=False)
    consumers: list[BaseProcess] = []
    received: list[int] = []

    def pass_on(number: int) -> None:
        received.append(number)
        for consumer in consumers:
            if consumer.pid and consumer.exitcode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(consumer.pid, number)

    try:
        for place in _places(config, ranks):
            arguments = (config, place, reporter, os.getpid())
            consumers.append(context.Process(target=_run_consumer, args=arguments, name=f"rank {place.rank}"))
            consumers[-1].start()
            if place.listener:
                place.listener.close()
        with on_stop_signal(pass_on):
            _watch(consumers, reports, received)
    finally:
        for consumer in consumers:
            if consumer.pid:
                consumer.kill()
                consumer.join()


def _places(config: Config, ranks: list[int]) -> list[Place]:
    """Binding the port here, and handing the socket on, leaves no moment in which another job could take it."""
    alone = len(ranks) == config.world_size
    host = LOOPBACK if alone or config.master_ip == "localhost" else config.master_ip
    port, listener = 0 if alone else config.master_port, None
    if 0 in ranks:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host if host == LOOPBACK else "", port), family=family)
        except OSError as error:
            raise ConfigError(f"cannot listen on port {port}: {error.strerror}. Choose another master_port.") from error
        port = listener.getsockname()[1]
    return [
        Place(rank, config.world_size, local_rank, len(ranks), (host, port), listener if rank == 0 else None)
        for local_rank, rank in enumerate(ranks)
    ]


def _run_consumer(config: Config, place: Place, reporter: Connection, parent: int) -> None:
    """A failure is reported before the process ends, so the first report is the cause and the rest are echoes."""
    die_with_parent(parent)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if place.master and place.master[0] == LOOPBACK and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    try:
        _consume(config, place)
    except KeyboardInterrupt:
        signal.raise_signal(signal.SIGINT)
    except Exception as error:
        if not isinstance(error, OnTheFlyError):
            error = RuntimeError(f"rank {place.rank} failed:\n{traceback.format_exc()[-3500:]}")
        reporter.send(error)
        sys.exit(1)


def _watch(consumers: Sequence[BaseProcess], reports: Connection, received: list[int]) -> None:
    running = list(consumers)
    while running:
        wait([reports, *(consumer.sentinel for consumer in running)], timeout=1)
        if reports.poll():  # the others can notice a killed consumer a moment before its parent does
            wait([consumer.sentinel for consumer in running], timeout=0.5)
        for consumer in consumers:
            if consumer.exitcode and consumer.exitcode < 0:
                raise _death(consumer.name, -consumer.exitcode, received)
        if reports.poll():
            raise reports.recv()
        if failed := next((consumer for consumer in consumers if consumer.exitcode), None):
            raise OnTheFlyError(f"{failed.name} ended with status {failed.exitcode}. Its last output may say why.")
        running = [consumer for consumer in running if consumer.exitcode != 0]


def _death(name: str, number: int, received: list[int]) -> BaseException:
    if number == signal.SIGINT:
        return KeyboardInterrupt()
    if number in received and number in STOP_SIGNALS:
        return SystemExit(128 + number)  # asked to stop before the first update, with nothing to save
    hint = " The system may have run out of memory." if number == signal.SIGKILL else ""
    return OnTheFlyError(
        f"{name} was killed by {signal.Signals(number).name}, so the run has stopped.{hint} "
        "To continue from the last checkpoint, run again with -resume auto."
    )
