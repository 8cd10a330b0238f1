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


def files(url: str) -> dict[str, RemoteFile]:
    """The files that a URL names, by their paths below it. A folder takes one listing, not a call for each."""
    with _reaching(url) as (system, path):
        system.invalidate_cache()  # it would answer from an earlier listing in this process
        if glob.has_magic(path):
            found, root = system.glob(path, detail=True), re.split(r"[*?\[]", path)[0].rpartition("/")[0]
        elif (details := system.info(path))["type"] == "directory":
            found, root = system.find(path, detail=True), path
        else:
            found, root = {path: details}, path
        described = {}
        for file, details in found.items():
            if details["type"] == "file":
                details = system.info(file) if details.get("size") is None else details
                name = file.removeprefix(root).lstrip("/")
                described[name] = RemoteFile(system.unstrip_protocol(file), details.get("size") or 0, _state(details))
        return described


def content(url: str, file: RemoteFile) -> Chunks:
    """The bytes of one of the `files` at `url`."""
    label, first_state = public_url(file.url), None

    @contextmanager
    def request(start: int) -> Iterator[Reply]:
        nonlocal first_state
        with _reaching(url) as (system, _):
            system.invalidate_cache(file.url)
            with system.open(file.url, "rb") as opened:
                details = getattr(opened, "details", None) or system.info(file.url)  # the first spares a request
                first_state = first_state or _state(details)
                if _state(details) != first_state or file.size not in (0, details.get("size")):
                    raise changed(label)
                start = opened.seek(start) if start and opened.seekable() else 0
                yield Reply(start, file.size or None, iter(partial(opened.read, CHUNK_BYTES), b""))
            # A large file takes many requests, between which it may be replaced.
            if file.size > CHUNK_BYTES and _fresh_state(system, file.url) != first_state:
                raise changed(label)

    return gathered(download(request, label))


@contextmanager
def _reaching(url: str) -> Iterator[tuple[Any, str]]:
    """The URL's file system and its path there. fsspec keeps them, and knows which threads and processes may share."""
    fsspec = import_extra("fsspec", "remote", f"Reading {public_url(url)}")
    try:
        yield fsspec.core.url_to_fs(url)
    except (DataError, FetchFailure):
        raise
    except Exception as error:  # every file system raises errors of its own
        lasting = isinstance(error, _LASTING + _MISTAKES) or re.search("Credential|Auth", type(error).__name__)
        raise FetchFailure(reason_for(error.__cause__ or error, url), passing=not lasting) from None


def _state(details: dict[str, Any]) -> str:
    return str(sorted((key, str(value)) for key, value in details.items() if key.lower() in _VERSION_KEYS))


def _fresh_state(system: Any, url: str) -> str:
    system.invalidate_cache(url)
    return _state(system.info(url))
