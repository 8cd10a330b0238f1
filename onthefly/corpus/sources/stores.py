"""Files in the stores that fsspec knows, such as S3."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from onthefly.corpus.sources.compression import CHUNK_BYTES, Chunks, gathered
from onthefly.corpus.sources.download import FetchFailure, RemoteFile, Reply, changed, download
from onthefly.errors import DataError, import_extra
from onthefly.urls import public_url, reason_for

# Each file system has its own words for what tells one version of a file from the next.
_VERSION_KEYS = {
    *("size", "etag", "content-md5", "md5hash", "digest", "blob_id", "generation"),
    *("last-modified", "lastmodified", "last_modified", "mtime", "created"),
}
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_MISTAKES = (ImportError, ValueError, TypeError, NotImplementedError)


class FileStore:
    """The file system of a URL. It is reached on first use, so that the cache can serve without it."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._fsspec = import_extra("fsspec", "remote", f"Reading {public_url(url)}")
        self._opened: tuple[Any, str] | None = None

    def files(self) -> dict[str, RemoteFile]:
        """The files that the URL names, by their paths below it. A folder takes one listing, not a call for each."""
        with self._reaching() as (system, path):
            if glob.has_magic(path):
                found, root = system.glob(path, detail=True), re.split(r"[*?\[]", path)[0].rpartition("/")[0]
            elif (details := system.info(path))["type"] == "directory":
                found, root = system.find(path, detail=True), path
            else:
                found, root = {path: details}, path
            files = {}
            for file, details in found.items():
                if details["type"] == "file":
                    details = system.info(file) if details.get("size") is None else details
                    described = RemoteFile(system.unstrip_protocol(file), details.get("size") or 0, _state(details))
                    files[file.removeprefix(root).lstrip("/")] = described
            return files

    def content(self, file: RemoteFile) -> Chunks:
        first_state = None

        @contextmanager
        def request(start: int) -> Iterator[Reply]:
            nonlocal first_state
            with self._reaching() as (system, _):
                # A large file takes many requests, between which it may be replaced.
                watched = file.size > CHUNK_BYTES
                if watched:
                    state = _fresh_state(system, file.url)
                    if state != (first_state := first_state or state):
                        raise changed(public_url(file.url))
                with system.open(file.url, "rb") as opened:
                    start = opened.seek(start) if start and watched and opened.seekable() else 0
                    yield Reply(start, file.size or None, iter(partial(opened.read, CHUNK_BYTES), b""))
                if watched and _fresh_state(system, file.url) != first_state:
                    raise changed(public_url(file.url))

        return gathered(download(request, public_url(file.url)))

    @contextmanager
    def _reaching(self) -> Iterator[tuple[Any, str]]:
        try:
            self._opened = self._opened or self._fsspec.core.url_to_fs(self._url)
            yield self._opened
        except (DataError, FetchFailure):
            raise
        except Exception as error:  # every file system raises errors of its own
            lasting = isinstance(error, _LASTING + _MISTAKES) or re.search("Credential|Auth", type(error).__name__)
            raise FetchFailure(reason_for(error.__cause__ or error, self._url), passing=not lasting) from None


def _state(details: dict[str, Any]) -> str:
    return str(sorted((key, str(value)) for key, value in details.items() if key.lower() in _VERSION_KEYS))


def _fresh_state(system: Any, url: str) -> str:
    system.invalidate_cache(url)
    return _state(system.info(url))
