"""Messages over a socket between two processes of one job. Arrays pass without being copied into a pickle."""

import pickle
import socket
import struct
from contextlib import suppress
from typing import Any


class Channel:
    """Raises `OSError` or `EOFError` when the other end is gone, or stalls in the middle of a message."""

    def __init__(self, connection: socket.socket, patience: float = 0) -> None:
        # The system's own timeout keeps a transfer to one call, which a thread beside a busy trainer needs.
        self.socket = connection
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            connection.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", int(min(patience, 2**31 - 1)), 0))

    def send(self, message: Any) -> None:
        buffers: list[pickle.PickleBuffer] = []
        parts = [memoryview(pickle.dumps(message, 5, buffer_callback=buffers.append))]
        parts += [buffer.raw() for buffer in buffers]
        self.socket.sendall(struct.pack(f"{len(parts) + 1}q", len(parts), *map(len, parts)))
        for part in parts:
            self.socket.sendall(part)
            if len(part) % 8:  # keeps the next array aligned
                self.socket.sendall(bytes(-len(part) % 8))

    def receive(self) -> Any:
        (count,) = struct.unpack("q", self.read(8))
        sizes = struct.unpack(f"{count}q", self.read(8 * count))
        data, parts = self.read(sum(size + -size % 8 for size in sizes)), []
        for size in sizes:
            parts.append(data[:size])
            data = data[size + -size % 8 :]
        return pickle.loads(parts[0], buffers=parts[1:])

    def read(self, size: int) -> memoryview:
        rest = data = memoryview(bytearray(size))
        while rest:
            received = self.socket.recv_into(rest, len(rest), socket.MSG_WAITALL)
            if not received:
                raise EOFError
            rest = rest[received:]
        return data

    def close(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes a thread that is blocked on it
        self.socket.close()
