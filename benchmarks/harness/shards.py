"""Cutting a corpus into shards, and serving them over HTTP on loopback."""

import functools
import gzip
import http.server
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

PACKERS: dict[str, Callable[[bytes], bytes]] = {
    "plain": bytes,
    "gzip": functools.partial(gzip.compress, compresslevel=6),
}


def cut(file: Path, folder: Path, count: int, packing: str = "plain") -> Path:
    """Write the file's lines to `count` files in `folder`."""
    lines = file.read_bytes().splitlines(keepends=True)
    folder.mkdir(parents=True)
    for number in range(count):
        part = lines[len(lines) * number // count : len(lines) * (number + 1) // count]
        (folder / f"{number}.txt").write_bytes(PACKERS[packing](b"".join(part)))
    return folder


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments: Any) -> None:
        """Stay quiet."""


class _Server(http.server.ThreadingHTTPServer):
    def handle_error(self, *arguments: Any) -> None:
        """Clients hang up when they are killed."""


def serve(folder: Path) -> str:
    """The folder's URL, for as long as this process lives."""
    os.environ["no_proxy"] = "127.0.0.1"
    server = _Server(("127.0.0.1", 0), functools.partial(_Quiet, directory=str(folder)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def bounded_remote(src: Path, tgt: Path) -> tuple[dict[str, Any], int]:
    """A small corpus as ten remote shards, and a `max_cache_bytes` that holds about half of them."""
    served = src.parent / "served"
    for side, file in (("src", src), ("tgt", tgt)):
        cut(file, served / side, 10, "gzip")
    url = serve(served)
    return {"path_src": f"{url}/src/*", "path_tgt": f"{url}/tgt/*", "shuffle_shards": 2}, 90_000
