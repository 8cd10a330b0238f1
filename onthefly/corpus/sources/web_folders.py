"""Globs on a web server, followed through the pages that list its folders."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit

from onthefly.corpus.sources.compression import CHUNK_BYTES
from onthefly.corpus.sources.download import FetchFailure
from onthefly.corpus.sources.web import requesting

MOST_PAGE_BYTES = 256 << 20
MOST_DEPTH = 32


def is_glob(url: str) -> bool:
    return "*" in "".join(url.partition("?")[0].split("/", 3)[3:])


def matching(url: str) -> dict[str, str]:
    """The addresses of the files that match, by their paths below the last folder without a `*`."""
    address, mark, query = url.partition("?")
    *origin, path = address.split("/", 3)
    root = "/".join([*origin, path[: path.rfind("/", 0, path.index("*")) + 1]])
    return dict(_Walk(root, mark + query).files("", address.removeprefix(root).split("/")))


class _Walk:
    def __init__(self, root: str, query: str) -> None:
        self._root, self._query = root, query
        self._pages: dict[str, dict[str, str]] = {}

    def files(self, folder: str, patterns: list[str]) -> Iterator[tuple[str, str]]:
        if folder.count("/") > MOST_DEPTH:
            raise FetchFailure(f"its folders are more than {MOST_DEPTH} deep, or run in a circle", passing=False)
        pattern, *rest = patterns
        if pattern == "**":
            yield from self.files(folder, rest or ["*"])
            rest = patterns
        if folder not in self._pages:
            self._pages[folder] = _entries(self._root + folder, self._query)
        for name, query in self._pages[folder].items():
            if name.endswith("/") == bool(rest) and fnmatchcase(unquote(name.rstrip("/")), unquote(pattern)):
                path = folder + name
                yield from self.files(path, rest) if rest else [(path, self._root + path + (query or self._query))]


def _entries(folder: str, query: str) -> dict[str, str]:
    """The files and subfolders that a page links to, with the links' queries. Sort links lead to the page itself."""
    page, reached = _page(folder + query)
    entries: dict[str, str] = {}
    for link in _Links.of(page):
        try:
            target = urlsplit(urljoin(reached, link))
        except ValueError:
            continue
        for base in (urlsplit(reached), urlsplit(folder)):
            if target.hostname == base.hostname and unquote(target.path).startswith(unquote(base.path)):
                name, slash, _ = "/".join(target.path.split("/")[base.path.count("/") :]).partition("/")
                if name and entries.get(name + slash) != "":  # of two links to one file, the plain one
                    entries[name + slash] = target.query and f"?{target.query}"
                break
    return entries


def _page(url: str) -> tuple[str, str]:
    """Its text, and its address after redirects. One that is cut short would lose shards."""
    with requesting(url) as response:
        page = bytearray()
        while piece := response.read(CHUNK_BYTES):
            page += piece
            if len(page) > MOST_PAGE_BYTES:
                raise FetchFailure("the folder's page is too large to be a list of files", passing=False)
        unframed = response.length is None and not response.chunked
        if response.length or (unframed and b"<html" in page.lower() and b"</html" not in page.lower()):
            raise FetchFailure("the list of the folder's files ended early")
        return page.decode(errors="replace"), response.url


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    @classmethod
    def of(cls, page: str) -> list[str]:
        """A page without links may list addresses as plain text."""
        parser = cls()
        parser.feed(page)
        return parser.found or re.findall(r"https?://[^\s\"'<>]+", page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.found.append(link.strip())
