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
from onthefly.corpus.cache.folder import Cache
from onthefly.corpus.sources import web_files, web_folders
from onthefly.corpus.sources.compression import Chunks
from onthefly.corpus.sources.download import FetchFailure, RemoteFile, changed, retried
from onthefly.corpus.sources.source import ByteSource
from onthefly.corpus.sources.stores import FileStore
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
Row = tuple[str, str, str, int, str]  # a file's name, public address, place, size and state
Answer = TypeVar("Answer")


def is_remote(path: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path) is not None


def remote_files(url: str, cache: Cache) -> dict[str, ByteSource]:
    """The files that a URL names, by their paths below it. None is fetched until it is read."""
    if url.endswith(HIDDEN):
        raise DataError(f"a checkpoint does not keep the password or query of {public_url(url)}. Give the whole URL.")
    server = _Server(url, cache)
    return {
        name: ByteSource(public_url(address), place, state, size, partial(server.content, name))
        for name, address, place, size, state in server.listing()
    }


class _Server:
    """The files at one URL."""

    def __init__(self, url: str, cache: Cache) -> None:
        self._url, self._label, self._cache = url, public_url(url), cache
        self._store = None if is_http(url) else FileStore(url)
        self._files: dict[str, RemoteFile] = {}  # empty while the listing is a remembered one
        self._states: dict[str, str] = {}

    def listing(self) -> list[Row]:
        """What the server has, or else what it had last time: compute nodes often cannot reach it."""
        subject = ("listing", _place(self._url))
        remembered = functools.cache(partial(self._cache.latest, subject))
        try:
            # With a copy at hand there are no retries, or each start without a network would wait for each URL.
            self._files = self._list(can_do_without=lambda: remembered() is not None)
        except FetchFailure as failure:
            log.warning("Cannot reach %s (%s). Using the copy in the cache.", self._label, failure)
            rows = self._rows_in(cast(Entry, remembered()))
        else:
            rows = [(name, public_url(f.url), _place(f.url), f.size, f.state) for name, f in self._files.items()]
            if not rows:
                raise DataError(f"there is no file in or matching {self._label}. Check the address.")
            content = json.dumps(rows).encode()
            about = f"the list of files at {self._label}"
            self._cache.get(subject, content, about, lambda to: to.append("files", content))
        self._states = {row[0]: row[-1] for row in rows}
        return rows

    def content(self, name: str) -> Chunks:
        self._files = self._files or self._list(can_do_without=lambda: False)
        if name not in self._files or self._files[name].state != self._states[name]:
            raise changed(self._label)
        return (self._store.content if self._store else web_files.content)(self._files[name])

    def _list(self, can_do_without: Callable[[], bool]) -> dict[str, RemoteFile]:
        def ask(question: Callable[[], Answer], url: str = self._url) -> Answer:
            return retried(question, public_url(url), can_do_without)

        if self._store:
            return ask(self._store.files)
        if not web_folders.is_glob(self._url):
            return {"": ask(partial(web_files.describe, self._url))}
        urls = ask(partial(web_folders.matching, self._url))
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            files = pool.map(lambda url: ask(partial(web_files.describe, url), url), urls.values())
            return dict(zip(urls, files, strict=True))

    def _rows_in(self, entry: Entry) -> list[Row]:
        rows = json.loads(entry.array("files").tobytes())
        for row in rows:
            if len(row) == 4:  # of the first release, with a file's path in place of its address and place
                url = row[1] if is_remote(row[1]) else f"{self._url.partition('://')[0]}://{row[1]}"
                row[1:2] = public_url(url), _place(url)
        return rows


def _place(url: str) -> str:
    """What names a file in the cache. It holds no secret, and stays the same when the address is signed anew."""
    address, mark, query = url.partition("?")
    if _SIGNED.search(url):
        query = "&".join(part for part in query.split("&") if not _SIGNING.match(part))
        url = address + mark * bool(query) + query
    public = public_url(url)
    return url if url == public else f"{public}#{hashlib.sha256(url.encode(errors='replace')).hexdigest()}"
