"""The files that transforms read, such as subword models."""

from collections.abc import Callable, Mapping

from onthefly.files import decode, read_bytes, split_lines


class Assets:
    """Reads each file once and keeps it, so that producers and checkpoints get the very same bytes."""

    def __init__(self, files: Mapping[str, bytes] | None = None) -> None:
        self.files = dict(files or {})

    def read(self, path: str, fetch: Callable[[str], bytes] = read_bytes) -> bytes:
        """The content of the file that an option names. `fetch` gets it the first time."""
        if path not in self.files:
            self.files[path] = fetch(path)
        return self.files[path]

    def lines(self, path: str) -> list[str]:
        return split_lines(decode(self.read(path), path))
