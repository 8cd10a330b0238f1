"""Servers that fail, each on loopback. What arrives is the whole file or an error, and no secret gets out."""

import base64
import gzip
import hashlib
import http.server
import pickle
import re
import threading
import traceback
import zlib
from collections import namedtuple
from contextlib import ExitStack

import pytest

from onthefly.corpus.cache.folder import Cache
from onthefly.corpus.sources import download, web
from onthefly.corpus.sources.remote import remote_files
from onthefly.errors import DataError
from onthefly.urls import public_url, with_hidden_urls

LINES = [f"line {number}" for number in range(2000)]
TEXT = "".join(f"{line}\n" for line in LINES).encode()
LOGIN_PAGE = b'\xef\xbb\xbf<?xml version="1.0"?>\n<!-- portal -->\n<head><title>Log in</title></head>\n'
SIGNED = "?filename*=UTF-8''x&X-Amz-Credential=a%2Fb%2fc%7E&X-Amz-Signature=hush%2Bhush%3D"
Request = namedtuple("Request", "method path headers")


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `server.files`. A GET follows the next entry of `server.script`, and anything else `server.habits`."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        server = self.server
        server.requests.append(Request(self.command, self.path, self.headers))
        how = server.habits | (server.script.pop(0) if server.script and self.command == "GET" else {})
        body = how.get("body", server.files.get(self.path.partition("?")[0]))
        status = how.get(self.command, 404 if body is None else 200)
        if status is None:
            return server.done.wait(how.get("stall", 0))
        body = body or b""
        headers = {"ETag": f'"{hashlib.md5(body).hexdigest()}"'} if how.get("tag", True) else {}
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        fits = how.get("careless") or self.headers.get("If-Range") in (None, headers.get("ETag"))
        if status == 200 and asked and fits and how.get("ranges", True):
            start, stop = int(asked[1]) + how.get("shift", 0), min(int(asked[2] or len(body)) + 1, len(body))
            status, headers["Content-Range"] = 206 if body else 416, f"bytes {start}-{stop - 1}/{len(body)}"
            body = body[start:stop]
        framing = how.get("framing", "length")
        headers |= {"length": {"Content-Length": len(body)}, "chunks": {"Transfer-Encoding": "chunked"}}.get(
            framing, {}
        )
        self.send_response(status)
        for name, value in (headers | how.get("headers", {}) | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            sent = body[: how.get("cut")]
            ending = b"" if "cut" in how else b"0\r\n\r\n"
            self.wfile.write(b"%x\r\n%s\r\n%s" % (len(sent), sent, ending) if framing == "chunks" else sent)
        return None

    do_HEAD = do_GET

    def end_headers(self):
        self.close_connection = True
        super().end_headers()

    def handle(self):
        self.handle_one_request()

    def log_message(self, *arguments):
        """Stay quiet."""


@pytest.fixture
def pauses(monkeypatch):
    slept = []
    monkeypatch.setattr(download, "sleep", slept.append)
    return slept


@pytest.fixture
def serve(monkeypatch, pauses, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with ExitStack() as stack:

        def start():
            server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            server.socket.listen(64)
            server.files, server.habits, server.script, server.requests = {"/a": TEXT}, {}, [], []
            server.url, server.done = f"http://127.0.0.1:{server.server_port}", threading.Event()
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            stack.callback(server.shutdown)
            stack.callback(server.done.set)
            return server

        yield start


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def fetch(desk):
    return lambda url: {name: b"".join(file.read()) for name, file in remote_files(url, Cache(desk.cache)).items()}


def gets(server):
    return [request for request in server.requests if request.method == "GET"]


@pytest.mark.parametrize("framing", ["length", "chunks", "none"])
def test_a_download_that_always_ends_early_is_an_error_and_is_not_kept(desk, server, framing, pauses):
    server.script = [{"cut": len(TEXT) * 9 // 10, "framing": framing, "ranges": False}] * 7
    with pytest.raises(DataError, match=f"cannot fetch {server.url}/a in 7 attempts"):
        desk.open(path_src=f"{server.url}/a")
    assert pauses == sorted(pauses) and len(pauses) == 6
    assert not any(b"line 1" in path.read_bytes() for path in desk.cached())
    assert desk.src(path_src=f"{server.url}/a") == LINES


@pytest.mark.parametrize("framing", ["length", "chunks", "none"])
def test_a_download_resumes_where_it_broke_as_often_as_it_gets_further(fetch, server, framing):
    server.script = [{"cut": 1000, "framing": framing}] * 10
    assert fetch(f"{server.url}/a") == {"": TEXT}
    assert [get.headers["Range"] for get in gets(server)] == [None, *(f"bytes={n}000-" for n in range(1, 11))]


@pytest.mark.parametrize(
    "habits", [{"ranges": False}, {"tag": False}, {"shift": 7}, {"headers": {"ETag": 'W/"weak"'}}], ids=str
)
def test_a_server_that_cannot_resume_sends_the_file_again(fetch, server, habits):
    server.habits, server.script = habits, [{"cut": 5000}, {"cut": 100}]
    assert fetch(f"{server.url}/a") == {"": TEXT}


@pytest.mark.parametrize("habits", [{}, {"careless": True}, {"tag": False}], ids=str)
def test_two_versions_of_a_file_are_never_joined(fetch, server, habits):
    server.habits, server.script = habits, [{"cut": 5000}, *[{"body": TEXT.upper()}] * 2]
    with pytest.raises(DataError, match="changed on its server"):
        fetch(f"{server.url}/a")


def test_a_whole_response_of_another_size_than_listed_is_not_believed(fetch, server):
    server.script = [{"body": TEXT[:500]}]
    assert fetch(f"{server.url}/a") == {"": TEXT}


def test_passing_failures_are_retried_and_lasting_ones_are_not(fetch, server, pauses, monkeypatch):
    server.script = [{"GET": 503}, {"GET": None}, {"GET": 429, "headers": {"Retry-After": "40"}}]
    assert fetch(f"{server.url}/a") == {"": TEXT} and len(pauses) == 3 and pauses[-1] == 40
    for status in (403, 404, 202, 204):
        server.script = [{"GET": status}]
        with pytest.raises(DataError, match=f"HTTP {status}"):
            fetch(f"{server.url}/a")
    assert len(pauses) == 3
    monkeypatch.setattr(web, "PATIENCE_SECONDS", 0.3)
    server.script = [{"GET": None, "stall": 600}]
    assert fetch(f"{server.url}/a") == {"": TEXT}


def test_a_listing_is_retried_unless_the_cache_has_a_copy(desk, server, pauses, caplog):
    server.habits, server.script = {"HEAD": 405}, [{"GET": 502}]
    assert desk.src(path_src=f"{server.url}/a") == LINES and len(pauses) == 1
    server.habits = {"HEAD": 503}
    assert desk.src(path_src=f"{server.url}/a") == LINES and len(pauses) == 1
    assert "Using the copy in the cache" in caplog.text


def test_a_server_that_is_back_gives_what_the_cache_lacks_unless_that_has_changed(desk, server):
    server.files = {"/": b'<a href="a"></a><a href="b"></a>', "/a": TEXT, "/b": TEXT}
    remote_files(f"{server.url}/*", Cache(desk.cache))
    server.script = [{"GET": 503}]
    files = remote_files(f"{server.url}/*", Cache(desk.cache))
    server.files["/b"] = TEXT.upper()
    assert b"".join(files["a"].read()) == TEXT
    with pytest.raises(DataError, match=f"{server.url}/b changed on its server"):
        files["b"].read()


def test_a_file_goes_to_another_process_without_the_rest_of_its_listing(desk, server, store):
    server.files = {"/": b'<a href="first"></a><a href="second"></a>', "/first": TEXT, "/second": TEXT}
    pickled = pickle.dumps(remote_files(f"{server.url}/*", Cache(desk.cache))["first"])
    assert b"second" not in pickled and b"".join(pickle.loads(pickled).read()) == TEXT
    (stored,) = remote_files(store[0], Cache(desk.cache)).values()
    assert b"".join(pickle.loads(pickle.dumps(stored)).read()) == TEXT * 100


def test_a_file_of_a_new_size_is_an_error_at_once(desk, server, pauses):
    (file,) = remote_files(f"{server.url}/a", Cache(desk.cache)).values()
    server.files["/a"] = TEXT[:500]
    with pytest.raises(DataError, match=f"{server.url}/a changed on its server"):
        file.read()
    assert pauses == []


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_an_encoding_is_undone_and_must_be_whole(fetch, server, encoding, pack):
    server.habits = {"body": pack(TEXT), "headers": {"Content-Encoding": encoding}, "framing": "none", "ranges": False}
    assert fetch(f"{server.url}/a") == {"": TEXT}
    server.habits["body"] = pack(TEXT)[:-20]
    with pytest.raises(DataError, match="truncated"):
        fetch(f"{server.url}/a")
    server.habits["headers"] = {"Content-Encoding": "br"}
    with pytest.raises(DataError, match="encoding 'br'"):
        fetch(f"{server.url}/a")


def test_a_size_comes_from_a_range_if_need_be_and_without_any_there_is_a_warning(fetch, server, caplog):
    server.habits, server.script = {"framing": "none"}, [{}, {"cut": 5000}]
    assert fetch(f"{server.url}/a") == {"": TEXT} and "where the file ends" not in caplog.text
    server.habits["ranges"] = False
    assert fetch(f"{server.url}/a") == {"": TEXT} and "where the file ends" in caplog.text
    server.habits = {"body": b""}
    assert fetch(f"{server.url}/a") == {"": b""}


def test_a_login_page_is_no_corpus_and_does_not_displace_one(desk, server):
    page = {"body": LOGIN_PAGE, "headers": {"Content-Type": "text/html"}}
    for server.habits, server.script in [(page, []), ({}, [page])]:
        with pytest.raises(DataError, match="is a web page"):
            desk.open(path_src=f"{server.url}/a")
    server.habits = {"headers": page["headers"]}
    assert desk.src(path_src=f"{server.url}/a") == LINES
    server.habits = page
    assert desk.src(path_src=f"{server.url}/a") == LINES


def test_a_signed_address_is_sent_as_given_also_after_a_redirect_and_is_fetched_once(desk, server):
    server.files["/x%2Fy%7e"] = TEXT
    server.habits = {"HEAD": 403}
    server.script = [{"GET": 302, "headers": {"Location": f"/a{SIGNED}"}}]
    assert desk.src(path_src=f"{server.url}/x%2Fy%7e{SIGNED}") == LINES
    assert {request.path for request in server.requests} == {f"/x%2Fy%7e{SIGNED}", f"/a{SIGNED}"}
    server.requests.clear()
    assert desk.src(path_src=f"{server.url}/x%2Fy%7e{SIGNED}anew") == LINES
    assert all(get.headers["Range"] for get in gets(server))
    assert not any(b"hush" in path.read_bytes() for path in desk.cached())


def test_addresses_that_differ_only_in_their_query_are_different_files(desk, server):
    for word in ("one", "two"):
        server.habits = {"body": word.encode(), "tag": False}
        assert desk.src(path_src=f"{server.url}/a?id={word}&sig=1") == [word]


@pytest.mark.parametrize("path", ["/a", "/missing", "/*.none", "/a b\x01"])
@pytest.mark.parametrize("query", [SIGNED, "?hushhush", '?name="a b"&token=hushhush'])
def test_no_secret_is_in_a_message_a_log_or_a_traceback(desk, server, caplog, path, query):
    server.files["/"] = b"<html></html>"
    server.script = [{"GET": 500}] * 7 * (path == "/a")
    with pytest.raises(DataError) as caught:
        desk.open(path_src=server.url.replace("//", "//me:hush@hush@") + path + query)
    assert "hush" not in "".join(traceback.format_exception(caught.type, caught.value, None)) + caplog.text


def test_any_error_and_a_stored_config_leave_secrets_out(fetch):
    url = f"https://me:hush@host/a.zip{SIGNED}::en"
    assert str(DataError(f"cannot read {url}: no.")) == "cannot read https://host/a.zip::en: no."
    for plain in ("s3://bucket/part?.txt", "hf://datasets/a/b@main/c", "abfs://box@account/a"):
        assert public_url(plain) == plain
    hidden = with_hidden_urls({"data": {"news": {"path_src": [url], "lines": [url]}}})["data"]["news"]
    assert hidden == {"path_src": ["https://host/a.zip?<hidden>::en"], "lines": [url]}
    with pytest.raises(DataError, match="Give the whole URL"):
        fetch("memory://a?<hidden>")


def test_a_password_goes_to_its_own_server_only(fetch, serve, tmp_path):
    first, second = serve(), serve()
    first.script = [{"GET": 302, "headers": {"Location": f"{second.url}/a"}}]
    assert fetch(first.url.replace("//", "//me:p%40ss@") + "/a") == {"": TEXT}
    assert {request.headers["Authorization"] for request in first.requests} == {basic("me:p@ss")}
    assert [request.headers["Authorization"] for request in second.requests] == [None]
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login you password word\n")
    fetch(f"{second.url}/a")
    assert second.requests[-1].headers["Authorization"] == basic("you:word")


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def test_a_folders_page_gives_its_files_and_nothing_else(fetch, server):
    def page(*links):
        clutter = ["?C=N;O=D", "?C=M&amp;O=A", "/", "../", "#top", "/icons/a.txt", "mailto:a.txt", "//["]
        return "".join(f'<a href="{link}">…</a>' for link in [*clutter, *links]).encode()

    server.files = {
        "/en/": page("1.txt", "1.txt?view=1", "/en/a%20b.txt", "old/", "old/?C=N"),
        "/en/old/": page("2.gz"),
    }
    server.files |= {"/en/1.txt": b"1", "/en/a%20b.txt": b"ab", "/en/old/2.gz": b"2"}
    top = {"1.txt": b"1", "a%20b.txt": b"ab"}
    assert fetch(f"{server.url}/en/*") == top
    assert [request.method for request in server.requests].count("HEAD") == 2
    assert fetch(f"{server.url}/en/a b*") == {"a%20b.txt": b"ab"}
    assert fetch(f"{server.url}/en/*/*") == fetch(f"{server.url}/en/**/*.gz") == {"old/2.gz": b"2"}
    server.script = [{"cut": 250}]
    assert fetch(f"{server.url}/en/**") == top | {"old/2.gz": b"2"}


@pytest.fixture
def store(desk, monkeypatch, pauses):
    """A file in fsspec's memory, whose reads first do what `faults` says."""
    memory = pytest.importorskip("fsspec.implementations.memory")
    url, faults, read = f"memory://{desk.cache.parent.name}/a", [], memory.MemoryFile.read

    def faulty(file, size=-1):
        fault = faults.pop(0) if faults else None
        return fault() if fault else read(file, size)

    memory.MemoryFileSystem().pipe(url, TEXT * 100)
    monkeypatch.setattr(memory.MemoryFile, "read", faulty)
    yield url, faults, memory.MemoryFileSystem()
    memory.MemoryFileSystem().rm(url)


def test_a_store_that_fails_or_ends_early_is_asked_again(fetch, store, pauses):
    url, faults, _ = store

    def reset():
        raise ConnectionResetError

    faults += [None, reset, None, bytes]
    assert fetch(url) == {"": TEXT * 100} and len(pauses) == 2
    faults += [None, *[bytes] * 7]
    with pytest.raises(DataError, match="the download ended after"):
        fetch(url)


def test_a_file_that_is_replaced_in_its_store_meanwhile_is_an_error(fetch, store):
    url, faults, system = store
    faults += [None, lambda: system.pipe(url, TEXT.upper() * 100) or b""]
    with pytest.raises(DataError, match="changed on its server"):
        fetch(url)
