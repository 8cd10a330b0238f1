"""Requests over HTTP. They go through urllib, since the other clients re-encode an address and break its signature."""

import base64
import http.client
import netrc
import os
import ssl
import string
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from onthefly.corpus.sources.download import FetchFailure
from onthefly.urls import reason_for

PATIENCE_SECONDS = 60
_PASSING = {408, 425, 429, 500, 502, 503, 504, *range(520, 525)}


class StatusFailure(FetchFailure):
    """The server answered, but not with the file."""

    def __init__(self, status: int, retry_after: str = "") -> None:
        hint = ", which is also the answer to a signed address that has expired" if status == 403 else ""
        reason = f"HTTP {status} {http.client.responses.get(status, 'error')}{hint}"
        super().__init__(reason, status in _PASSING, int(retry_after) if retry_after.isdecimal() else 0)
        self.status = status


def is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


@contextmanager
def requesting(
    url: str, method: str = "GET", headers: dict[str, str] | None = None
) -> Iterator[http.client.HTTPResponse]:
    """The response after any redirects. Whatever fails, also while it is read, becomes a `FetchFailure`."""
    try:
        with _open(url, method, headers or {}) as response:
            if response.status not in (200, 203, 206):  # such as 202 from a server that is still preparing the file
                raise StatusFailure(response.status)
            yield response
    except urllib.error.HTTPError as error:
        error.close()
        raise StatusFailure(error.code, error.headers.get("Retry-After", "")) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        passing = not isinstance(cause, ValueError | http.client.InvalidURL | str)  # a bad certificate is a ValueError
        raise FetchFailure(reason_for(cause, url), passing) from None


def _open(url: str, method: str, headers: dict[str, str]) -> http.client.HTTPResponse:
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    # Only what no request can hold is encoded, such as spaces.
    address = origin + quote(url[len(f"{parts.scheme}://{parts.netloc}") :], safe=string.punctuation)
    request = urllib.request.Request(address, headers={"User-Agent": "onthefly"} | headers, method=method)
    return _opener(f"{parts.scheme}://{parts.netloc}").open(request, timeout=PATIENCE_SECONDS)


@lru_cache(64)
def _opener(server: str) -> urllib.request.OpenerDirector:
    """For a scheme, a login and a host. Making one takes as long as a request."""
    opener = urllib.request.OpenerDirector()
    for handler in (
        urllib.request.ProxyHandler(),
        urllib.request.HTTPHandler(),
        urllib.request.HTTPSHandler(context=_tls()),
        urllib.request.HTTPCookieProcessor(),
        urllib.request.HTTPDefaultErrorHandler(),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.UnknownHandler(),
        _Redirects(),
        _Login(server),
    ):
        opener.add_handler(handler)
    return opener


@cache
def _tls() -> ssl.SSLContext:
    """Reading the certificates takes longer than a request."""
    return ssl.create_default_context()


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any, **more: Any) -> Any:
        """HEAD stays HEAD."""
        if following := super().redirect_request(*arguments, **more):
            following.method = arguments[0].get_method()
        return following


class _Login(urllib.request.BaseHandler):
    """Sends the address's password to its own server only, wherever a redirect leads, and to others that of .netrc."""

    def __init__(self, url: str) -> None:
        self._given = urlsplit(url)

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if login := self._login_for(request.full_url):
            request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(login.encode()).decode()}")
        return request

    https_request = http_request

    def _login_for(self, url: str) -> str | None:
        given, asked = self._given, urlsplit(url)
        same = (given.hostname, given.port) == (asked.hostname, asked.port) and asked.scheme in (given.scheme, "https")
        if same and given.username is not None:
            return unquote(f"{given.username}:{given.password or ''}")
        with suppress(OSError, netrc.NetrcParseError):
            if entry := netrc.netrc(os.environ.get("NETRC")).authenticators(asked.hostname or ""):
                return f"{entry[0]}:{entry[2]}"
        return None
