"""Files on servers, through fsspec. They are streamed into the cache, and read from there."""

import glob
import json
import logging
import re
from functools import partial
from typing import Any

from onthefly.corpus.cache.folder import Cache
from onthefly.corpus.sources.compression import CHUNK_BYTES, Chunks, gathered, peek
from onthefly.corpus.sources.source import ByteSource
from onthefly.errors import DataError, import_extra

log = logging.getLogger(__name__)
PATIENCE_SECONDS = 60
# Each file system has its own words for what tells one version of a file from the next.
_VERSION_KEYS = {
    *("size", "etag", "content-md5", "md5hash", "digest", "blob_id", "generation"),
    *("last-modified", "lastmodified", "last_modified", "mtime", "created"),
}


def is_remote(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path) is not None


def remote_files(url: str, cache: Cache) -> dict[str, ByteSource]:
    """The files that a URL names, by their paths below it."""
    fsspec = import_extra("fsspec", "remote", f"Reading {_public(url)}")
    try:
        system, path = fsspec.core.url_to_fs(url, **_settings(url))
    except Exception as error:  # every file system raises errors of its own
        raise _failure(url, error) from error
    sources = {}
    for name, file, size, state in _remembered_listing(system, path, url, cache):
        address = system.unstrip_protocol(file)
        sources[name] = ByteSource(_public(address), address, state, size, partial(_download, system, file, address))
    return sources


def _is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def _settings(url: str) -> dict[str, Any]:
    if not _is_http(url):
        return {}
    aiohttp = import_extra("aiohttp", "remote", f"Reading {_public(url)}")
    # By default a download has five minutes in all, however large it is.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=PATIENCE_SECONDS, sock_read=PATIENCE_SECONDS)
    return {"client_kwargs": {"timeout": timeout, "trust_env": True}}


def _remembered_listing(system: Any, path: str, url: str, cache: Cache) -> list[tuple[str, str, int, str]]:
    """What the server has, or else what it had last time: compute nodes often cannot reach it."""
    try:
        listing = _listing(system, path, url)
    except Exception as error:
        if not (entry := cache.latest(("listing", url))):
            raise _failure(url, error) from error
        log.warning("Cannot reach %s (%s). Using the copy in the cache.", _public(url), _reason(error))
        return json.loads(entry.array("files").tobytes())
    content = json.dumps(listing).encode()
    cache.get(("listing", url), content, f"the list of files at {_public(url)}", lambda to: to.append("files", content))
    return listing


def _listing(system: Any, path: str, url: str) -> list[tuple[str, str, int, str]]:
    if "*" in path.partition("?")[0] if _is_http(url) else glob.has_magic(path):
        found, root = system.glob(path, detail=True), re.split(r"[*?\[]", path)[0].rpartition("/")[0]
    elif (details := system.info(path))["type"] == "directory":
        found, root = system.find(path, detail=True), path
    else:
        found, root = {path: details}, path
    listing = []
    for file, details in found.items():
        if details["type"] == "file":
            details = system.info(file) if details.get("size") is None else details
            state = sorted((key, str(value)) for key, value in details.items() if key.lower() in _VERSION_KEYS)
            listing.append((file.removeprefix(root).lstrip("/"), file, details.get("size") or 0, str(state)))
    return listing


def _download(system: Any, path: str, url: str) -> Chunks:
    def pieces() -> Chunks:
        try:
            # A block size of 0 asks for one plain download, which needs no support for ranges.
            with system.open(path, "rb", **({"block_size": 0} if _is_http(url) else {})) as file:
                yield from iter(partial(file.read, CHUNK_BYTES), b"")
        except Exception as error:
            raise _failure(url, error) from error

    head, chunks = peek(gathered(pieces()))
    if _is_http(url) and ".htm" not in url and head[:100].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise DataError(f"{_public(url)} is a web page. Give the address of the raw file, or end a folder's with /*")
    return chunks


def _failure(url: str, error: Exception) -> DataError:
    return DataError(f"cannot fetch {_public(url)}: {_reason(error)}. Check the address and your access to it.")


def _reason(error: Exception) -> str:
    cause = error.__cause__ or error
    return _public(f"{type(cause).__name__}: {cause}".rstrip(": ."))


def _public(text: str) -> str:
    """Without the passwords and signed queries of URLs, which do not belong in a log."""
    text = re.sub(r"(?<=://)[^/@\s]*:[^/@\s]*@", "", text)
    return re.sub(r"(https?://[^?\s]*)\?[^\s']*", r"\1", text)
