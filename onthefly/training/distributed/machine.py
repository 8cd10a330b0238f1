"""The loader that `train` uses: the lowest rank of each machine runs the dealer for all its ranks."""

import hmac
import os
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from onthefly.buckets.plan import Plan
from onthefly.errors import OnTheFlyError
from onthefly.loader import Loader
from onthefly.runtime.channel import Channel
from onthefly.runtime.dealer import Dealer
from onthefly.stream.numbering import Portion

Gather = Callable[[Any], list[Any]]
TOKEN_BYTES = 32
MEETING_SECONDS = 120


class MachineLoader(Loader):
    """All ranks must make it together, and load the same state before their first batch."""

    def __init__(self, plan: Plan, rank: int, world_size: int, gather: Gather) -> None:
        super().__init__(plan, rank=rank, world_size=world_size)
        self._followers: dict[int, Channel] = {}
        self._leader: Channel | None = None
        self._servers: list[threading.Thread] = []
        if world_size > 1:
            self._meet(rank, gather)

    def close(self) -> None:
        super().close()
        for server in self._servers:
            server.join(1)  # lets the end of the stream reach the other ranks
        for channel in [*self._followers.values(), *filter(None, [self._leader])]:
            channel.close()

    def _meet(self, rank: int, gather: Gather) -> None:
        """Connect over loopback, on a free port. A secret for each rank keeps other users of the machine out."""
        secret = secrets.token_bytes(TOKEN_BYTES)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            everyone = gather((_machine(), listener.getsockname()[1], secret))
            leader, *others = [other for other, (machine, _, _) in enumerate(everyone) if machine == _machine()]
            try:
                if rank == leader:
                    self._admit(listener, {other: everyone[other][2] for other in others})
                else:
                    self._leader = Channel(socket.create_connection(("127.0.0.1", everyone[leader][1])))
                    self._leader.socket.sendall(secret)
            except OSError as error:
                raise OnTheFlyError(f"rank {rank} cannot reach the other ranks of its machine: {error}.") from error

    def _admit(self, listener: socket.socket, tokens: dict[int, bytes]) -> None:
        listener.settimeout(MEETING_SECONDS)
        while len(self._followers) < len(tokens):
            connection, _ = listener.accept()
            offered = b""
            with suppress(OSError, EOFError):
                offered = bytes(Channel(connection, patience=5).read(TOKEN_BYTES))
            rank = next((rank for rank, token in tokens.items() if hmac.compare_digest(token, offered)), None)
            if rank is None:
                connection.close()
            else:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._followers[rank] = Channel(connection)

    def _open_supply(self, rank: int) -> Callable[[], Portion | None]:
        if self._leader is not None:
            return partial(_receive, self._leader)
        if not self._followers:
            return super()._open_supply(rank)
        dealer = self._start_dealer([rank, *self._followers])
        for other, channel in self._followers.items():
            self._servers.append(threading.Thread(target=_serve, args=(dealer, other, channel), daemon=True))
            self._servers[-1].start()
        return partial(dealer.take, rank)


def _machine() -> str:
    """What ranks that can reach each other over loopback have in common. Two torchrun agents count as two machines."""
    marks = [socket.gethostname(), os.environ.get("GROUP_RANK", "")]
    with suppress(OSError):
        marks += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/net")]
    return " ".join(marks)


def _serve(dealer: Dealer, rank: int, channel: Channel) -> None:
    """Send a rank its shares, one ahead of its asking."""
    with suppress(OSError, EOFError):
        while True:
            try:
                message: Portion | Exception | None = dealer.take(rank)
            except Exception as error:
                message = error
            channel.send(message)
            if not isinstance(message, Portion):
                return
            channel.read(1)


def _receive(leader: Channel) -> Portion | None:
    try:
        message: Portion | Exception | None = leader.receive()
    except (OSError, EOFError) as error:
        raise OnTheFlyError("the rank that runs this machine's dealer has ended. Its log says why.") from error
    if isinstance(message, Exception):
        raise message
    with suppress(OSError):
        leader.socket.sendall(b".")
    return message
