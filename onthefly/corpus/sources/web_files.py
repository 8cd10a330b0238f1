"""One file on a web server: its size and version, and its bytes."""

import logging
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.client import HTTPResponse

from onthefly.corpus.sources.compression import CHUNK_BYTES, Chunks, gathered, is_packed, peek, unpacked
from onthefly.corpus.sources.download import FetchFailure, RemoteFile, Reply, changed, download
from onthefly.corpus.sources.web import StatusFailure, requesting
from onthefly.errors import DataError
from onthefly.urls import public_url

log = logging.getLogger(__name__)
_VERSION_HEADERS = ("Content-MD5", "Digest", "ETag", "Last-Modified")
_PAGE_BYTES = 4096
_PROLOGUE = re.compile(rb"(\xef\xbb\xbf|\s+|<\?xml[^>]*>|<!--.*?-->)*+", re.DOTALL)


def describe(url: str) -> RemoteFile:
    """One request for headers, where the server answers that well."""
    try:
        with requesting(url, "HEAD") as response:
            if _size(response) and not _says_html(response):
                return _described(url, response)
    except StatusFailure as failure:  # an address is signed for one method only
        if failure.passing:
            raise
    try:
        return _describe_by_start(url, {"Range": f"bytes=0-{_PAGE_BYTES - 1}"})
    except StatusFailure as failure:  # an empty file has no range
        if failure.status != 416:
            raise
    return _describe_by_start(url, {})


def content(file: RemoteFile) -> Chunks:
    label, requests = public_url(file.url), _Requests(file)
    head, chunks = peek(gathered(download(requests.request, label)))
    if requests.encoding == "deflate":
        head, chunks = peek(gathered(_inflated(chunks, label)))
    elif requests.encoding:
        head, chunks = peek(unpacked(chunks, label))
    if _is_page(file.url, head, requests.says_html):
        raise DataError(f"cannot fetch {label}: {_page_failure()}.")
    if requests.endless and not (requests.encoding or is_packed(head)):
        log.warning(
            "The server of %s does not say where the file ends, so a download that is cut short looks whole. "
            "Check its number of lines, or give a compressed file.",
            label,
        )
    return chunks


class _Requests:
    """The requests of one download. The first response says which version the later ones must continue."""

    def __init__(self, file: RemoteFile) -> None:
        self._file = file
        self._version: str | None = None
        self.encoding, self.says_html, self.endless = "", False, False

    @contextmanager
    def request(self, start: int) -> Iterator[Reply]:
        ranged = {"Range": f"bytes={start}-", "If-Range": self._version} if start and self._version else {}
        try:
            with requesting(self._file.url, headers=ranged) as response:
                yield self._continued(response, start) if response.status == 206 else self._begun(response)
        except StatusFailure as failure:
            if not (ranged and failure.status == 416):
                raise
            self._version = None
            raise FetchFailure("the server cannot resume the download") from None

    def _begun(self, response: HTTPResponse) -> Reply:
        self.encoding, self.says_html, self._version = _encoding(response), _says_html(response), _version(response)
        if self.encoding not in ("", "gzip", "x-gzip", "zstd", "deflate"):
            raise FetchFailure(f"the server sends it in the encoding {self.encoding!a}, unasked", passing=False)
        listed = None if self.encoding else self._file.size or None
        if listed and response.length not in (None, listed):
            if _is_page(self._file.url, response.read(_PAGE_BYTES), self.says_html):
                raise _page_failure()
            if describe(self._file.url).size != listed:
                raise changed(public_url(self._file.url))
            raise FetchFailure(f"the server offers {_size(response) or 0:,} bytes, but listed {listed:,} before")
        size = listed or response.length
        self.endless = size is None and not response.chunked
        return Reply(0, size, _pieces(response))

    def _continued(self, response: HTTPResponse, wanted: int) -> Reply:
        start, size = _range(response)
        # Some servers ignore If-Range.
        if start not in (0, wanted) or size is None or (start and _version(response) != self._version):
            self._version = None
            raise FetchFailure("the server sent another part or version of the file than was asked for")
        if self._file.size not in (0, size):
            raise changed(public_url(self._file.url))
        return Reply(start, size, _pieces(response))


def _describe_by_start(url: str, headers: dict[str, str]) -> RemoteFile:
    with requesting(url, headers=headers) as response:
        # Found here, a login page does not pass for a new version and so displace the copy in the cache.
        if _says_html(response) and _is_page(url, response.read(_PAGE_BYTES), True):
            raise _page_failure()
        return _described(url, response)


def _described(url: str, response: HTTPResponse) -> RemoteFile:
    size = _size(response)
    state = [(name, response.headers[name]) for name in _VERSION_HEADERS if response.headers[name]]
    return RemoteFile(url, size or 0, str([*state, ("size", str(size))]))


def _size(response: HTTPResponse) -> int | None:
    """Of the whole file, as it is stored."""
    if _encoding(response):
        return None
    if response.status == 206:
        return _range(response)[1]
    length = response.headers.get("Content-Length", "").strip()
    return int(length) if length.isdecimal() else None


def _range(response: HTTPResponse) -> tuple[int | None, int | None]:
    """Where a part starts, and the size of the whole."""
    found = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", "").strip())
    return (int(found[1]), int(found[2])) if found else (None, None)


def _version(response: HTTPResponse) -> str | None:
    """What vouches for the very bytes. A weak tag does not, and what is packed on the way may differ each time."""
    tag = response.headers["ETag"] or response.headers["Last-Modified"]
    return None if not tag or tag.startswith("W/") or _encoding(response) else tag


def _encoding(response: HTTPResponse) -> str:
    """S3 repeats whatever the uploader put there, often the character set."""
    names = re.findall(r"[^\s,]+", response.headers.get("Content-Encoding", "").lower())
    return ", ".join(name for name in names if name not in ("identity", "none", "utf-8", "utf8", "aws-chunked"))


def _pieces(response: HTTPResponse) -> Chunks:
    """Each as it arrives, so that none is lost with the connection."""
    return iter(partial(response.read1, CHUNK_BYTES), b"")


def _inflated(chunks: Chunks, label: str) -> Chunks:
    decoder = zlib.decompressobj()
    try:
        for chunk in chunks:
            yield decoder.decompress(chunk, CHUNK_BYTES)
            while decoder.unconsumed_tail and not decoder.eof:
                yield decoder.decompress(decoder.unconsumed_tail, CHUNK_BYTES)
        yield decoder.flush()
    except zlib.error as error:
        raise DataError(f"{label} was damaged on its way ({error}). Fetch it again.") from error
    if not decoder.eof:
        raise DataError(f"{label} was truncated on its way. Fetch it again.")


def _says_html(response: HTTPResponse) -> bool:
    return response.headers.get_content_type() in ("text/html", "application/xhtml+xml")


def _is_page(url: str, head: bytes, says_html: bool) -> bool:
    """The type alone proves nothing, since some servers give it to every file."""
    if re.search(r"\.x?html?\b", url.split("/", 3)[-1], re.IGNORECASE):
        return False
    tags = rb"!doctype\s+html|html" + (rb"|head|body|title|meta|link|script|form|div|h1|center" if says_html else b"")
    return re.match(rb"<(%s)[\s>]" % tags, _PROLOGUE.sub(b"", head[:_PAGE_BYTES], count=1), re.IGNORECASE) is not None


def _page_failure() -> FetchFailure:
    return FetchFailure(
        "it is a web page, perhaps one that asks for a login. Give the address of the raw file, "
        "or end a folder's with /*",
        passing=False,
    )
