"""Files on servers. They are streamed into the cache, and read from there."""

import functools
import hashlib
import json
import logging
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar, cast

from onthefly.corpus.cache.entry import Entry
from onthefly.corpus.cache.folder import Cache, Terms
from onthefly.corpus.cache.names import SPARED
from onthefly.corpus.sources import stores, web_files, web_folders
from onthefly.corpus.sources.compression import Chunks
from onthefly.corpus.sources.download import FetchFailure, RemoteFile, changed, retried
from onthefly.corpus.sources.source import ByteSource
from onthefly.corpus.sources.web import is_http
from onthefly.errors import DataError
from onthefly.urls import HIDDEN, public_url

log = logging.getLogger(__name__)
REQUESTS_AT_ONCE = 16
# The parameters that are new each time S3, Google's store, CloudFront or Azure signs an address.
_SIGNING = re.compile(
    r"(x-(amz|goog)-[\w-]+|awsaccesskeyid|googleaccessid|expires|policy|key-pair-id|signature|sig|s[tepv]|sk\w+)=",
    re.IGNORECASE,
)
_SIGNED = re.compile(r"[?&](x-amz-signature|x-goog-signature|signature|sig)=", re.IGNORECASE)
Answer = TypeVar("Answer")


def is_remote(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path) is not None


def remote_files(url: str, cache: Cache) -> dict[str, ByteSource]:
    """The files that a URL names, by their paths below it. None is fetched until it is read.

    If the server cannot be reached, as compute nodes often cannot, they are those that it had last time.
    """
    if url.endswith(HIDDEN):
        raise DataError(f"a checkpoint does not keep the password or query of {public_url(url)}. Give the whole URL.")
    label, subject = public_url(url), ("listing", _place(url))
    remembered = functools.cache(partial(cache.latest, subject, SPARED))
    try:
        # With a copy at hand there are no retries, or each start without a network would wait for each URL.
        files = _list(url, can_do_without=lambda: remembered() is not None)
    except FetchFailure as failure:
        log.warning("Cannot reach %s (%s). Using the copy in the cache.", label, failure)
        rows, server = json.loads(cast(Entry, remembered()).array("files").tobytes()), _Unreached(url)
        reads = [partial(server.content, name, address, state) for name, address, _, state, _ in rows]
    else:
        if not files:
            raise DataError(f"there is no file in or matching {label}. Check the address.")
        rows = [(name, public_url(file.url), _place(file.url), file.state, file.size) for name, file in files.items()]
        content, about = json.dumps(rows).encode(), f"the list of files at {label}"
        cache.get(subject, content, about, lambda to: to.append("files", content), Terms(SPARED))
        reads = [partial(_content, url, file) for file in files.values()]
    return {
        name: ByteSource(address, place, state, size, read)
        for (name, address, place, state, size), read in zip(rows, reads, strict=True)
    }


class _Unreached:
    """A server that did not answer at the start. It is asked again if the cache lacks one of its files."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._files: dict[str, RemoteFile] = {}

    def content(self, name: str, label: str, state: str) -> Chunks:
        self._files = self._files or _list(self._url, can_do_without=lambda: False)
        if name not in self._files or self._files[name].state != state:
            raise changed(label)
        return _content(self._url, self._files[name])


def _content(url: str, file: RemoteFile) -> Chunks:
    return web_files.content(file) if is_http(url) else stores.content(url, file)


def _list(url: str, can_do_without: Callable[[], bool]) -> dict[str, RemoteFile]:
    def ask(question: Callable[[str], Answer], address: str) -> Answer:
        return retried(partial(question, address), public_url(address), can_do_without)

    if not is_http(url):
        return ask(stores.files, url)
    if not web_folders.is_glob(url):
        return {"": ask(web_files.describe, url)}
    urls = ask(web_folders.matching, url)
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return dict(zip(urls, pool.map(partial(ask, web_files.describe), urls.values()), strict=True))


def _place(url: str) -> str:
    """What names a file in the cache. It holds no secret, and stays the same when the address is signed anew."""
    address, mark, query = url.partition("?")
    if _SIGNED.search(url):
        query = "&".join(part for part in query.split("&") if not _SIGNING.match(part))
        url = address + mark * bool(query) + query
    public = public_url(url)
    return url if url == public else f"{public}#{hashlib.sha256(url.encode(errors='replace')).hexdigest()}"
