"""Starts this machine's consumers and watches them. A parent of consumers never touches CUDA."""

import contextlib
import math
import multiprocessing
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from onthefly.config.schema import Config
from onthefly.errors import ConfigError, OnTheFlyError
from onthefly.runtime.ranks import LostRank
from onthefly.runtime.signals import die_with_parent, dying_of_interrupt, on_stop_signal

LOOPBACK = "127.0.0.1"
GRACE_SECONDS = 2
"""After one consumer's failure, how long the others have to report theirs."""


@dataclass(frozen=True)
class Placement:
    """A consumer's place in the job."""

    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_size: int = 1
    master: tuple[str, int] | None = None
    """Where the ranks meet. None leaves that to torchrun."""
    listener: socket.socket | None = None
    """For rank 0, the socket that is already bound to that address."""


LoadConsumer = Callable[[], Callable[[Config, Placement], None]]
"""Imports what a consumer runs. That loads torch, so the launcher decides in which process."""


def launch(config: Config, load: LoadConsumer) -> None:
    """Run the consumers that the config or torchrun gives this machine, and wait for them."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        die_with_parent(os.getppid())
        keys = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        rank, world_size, local_rank, local_size = (int(os.environ[key]) for key in keys)
        load()(config, Placement(rank, world_size, local_rank, local_size))
        return
    ranks = local_ranks(config)
    if config.world_size == 1:
        load()(config, Placement())
    else:
        _fork(config, ranks, load)


def local_ranks(config: Config) -> list[int]:
    ranks = config.gpu_ranks or list(range(config.world_size))
    if max(ranks) >= config.world_size or len(set(ranks)) < len(ranks):
        raise ConfigError(
            f"gpu_ranks is {ranks}, but it must list different ranks below world_size, which is {config.world_size}. "
            "Raise world_size, or choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    return ranks


def _fork(config: Config, ranks: list[int], load: LoadConsumer) -> None:
    if not config.on_gpu:  # children inherit the slow imports; with GPUs, no import gets a chance to wake CUDA
        load()
    context = multiprocessing.get_context("fork")
    consumers: dict[BaseProcess, Connection] = {}
    received: list[int] = []

    def pass_on(number: int) -> None:
        received.append(number)
        for consumer in consumers:
            if consumer.pid and consumer.exitcode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(consumer.pid, number)

    try:
        for place in _placements(config, ranks):
            reports, reporter = context.Pipe(duplex=False)
            arguments = (load, config, place, reporter, os.getpid())
            process = context.Process(target=_run_consumer, args=arguments, name=f"rank {place.rank}")
            process.start()
            consumers[process] = reports
            reporter.close()
            if place.listener:
                place.listener.close()
        with on_stop_signal(pass_on):
            _watch(consumers, received)
    finally:
        for consumer in consumers:
            consumer.kill()
            consumer.join()


def _placements(config: Config, ranks: list[int]) -> list[Placement]:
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
        Placement(rank, config.world_size, local_rank, len(ranks), (host, port), listener if rank == 0 else None)
        for local_rank, rank in enumerate(ranks)
    ]


def _run_consumer(load: LoadConsumer, config: Config, place: Placement, reporter: Connection, parent: int) -> None:
    die_with_parent(parent)
    if place.master and place.master[0] == LOOPBACK and sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    try:
        with dying_of_interrupt():
            load()(config, place)
    except Exception as error:
        if not isinstance(error, OnTheFlyError):
            error = RuntimeError(f"rank {place.rank} failed:\n{traceback.format_exc()}")
        reporter.send(error)
        sys.exit(1)


def _watch(consumers: dict[BaseProcess, Connection], received: list[int]) -> None:
    """Return when all have finished well. Otherwise raise the failure that is most likely the cause of the others."""
    errors: dict[BaseProcess, BaseException] = {}
    running, deadline = list(consumers), math.inf
    while running and time.monotonic() < deadline:
        wait([consumers[consumer] for consumer in running], timeout=0.2)
        for consumer in [
            consumer for consumer in running if consumer.exitcode is not None or consumers[consumer].poll()
        ]:
            running.remove(consumer)
            if error := _outcome(consumer, consumers[consumer], received):
                errors[consumer], deadline = error, min(deadline, time.monotonic() + GRACE_SECONDS)
    if errors:
        killed = {consumer for consumer in errors if (consumer.exitcode or 0) < 0}
        in_order = [consumer for consumer in consumers if consumer in errors]
        raise errors[
            min(in_order, key=lambda consumer: (consumer not in killed, isinstance(errors[consumer], LostRank)))
        ]


def _outcome(consumer: BaseProcess, reports: Connection, received: list[int]) -> BaseException | None:
    with contextlib.suppress(EOFError):
        if reports.poll():
            return reports.recv()
    consumer.join()
    if not consumer.exitcode:
        return None
    if consumer.exitcode > 0:
        return OnTheFlyError(f"{consumer.name} ended with status {consumer.exitcode}. Its last output may say why.")
    number = -consumer.exitcode
    if number == signal.SIGINT or number in received:
        return SystemExit(128 + number)  # asked to stop before the first update, with nothing to save
    hint = " The system may have run out of memory." if number == signal.SIGKILL else ""
    return OnTheFlyError(
        f"{consumer.name} was killed by {signal.Signals(number).name}, so the run has stopped.{hint} "
        "To continue from the last checkpoint, run again with -resume auto."
    )
