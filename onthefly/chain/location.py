"""Where the work is right now, so that a crash or a hang can be traced to its place."""

import mmap
import struct

SIZE = 1024
_LINE, _EXCUSED, _PLACE = 0, 8, 16


class Location:
    """A few bytes that a producer writes as it works. Its dealer shares them, and reads them when it fails."""

    def __init__(self, memory: mmap.mmap | None = None) -> None:
        self._memory = bytearray(SIZE) if memory is None else memory

    @property
    def line(self) -> int:
        """The line that a function transform is working on, else 0."""
        return int(struct.unpack_from("q", self._memory, _LINE)[0])

    @line.setter
    def line(self, number: int) -> None:
        struct.pack_into("q", self._memory, _LINE, number)

    @property
    def excused(self) -> bool:
        """Whether the time goes to something that happens once, such as compiling."""
        return bool(self._memory[_EXCUSED])

    @excused.setter
    def excused(self, value: bool) -> None:
        self._memory[_EXCUSED] = value

    @property
    def place(self) -> tuple[str, str]:
        """The corpus and the transform, or empty strings."""
        corpus, transform, *_ = [*bytes(self._memory[_PLACE:]).decode(errors="replace").split("\0"), ""]
        return corpus, transform

    @place.setter
    def place(self, names: tuple[str, str]) -> None:
        struct.pack_into(f"{SIZE - _PLACE}s", self._memory, _PLACE, "\0".join(names).encode())
