import base64
import os
import shutil
import subprocess
import threading
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, HTTPServer
from xml.etree import ElementTree

import pytest

pytest.importorskip("matplotlib")
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
SECTIONS = ["warnings", "corpora", "mix", "lengths", "tokens", "drops", "batches", "time", "overlap", "examples"]
NAME = r"$\frac{$ <u>名前</u> {{7*7}}"


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def values(self, attribute, tag=None):
        return [found[attribute] for name, found in self.elements if attribute in found and tag in (None, name)]


def page_with(project, words):
    """The words are in the examples, the commonest tokens and the overlap."""
    line = " ".join(words)
    data = {
        NAME: {"src": [line], "tgt": ["<2he> שלום עולם"]},
        "valid": {"src": [line], "tgt": ["こんにちは <u>未知</u>"]},
    }
    project.only(data)
    project.run("inspect", "-output", "report.html")


def test_the_page_is_complete_and_self_contained(project):
    project.run("inspect", "-output", "report.html")
    page = Document((project.folder / "report.html").read_text("utf-8"))
    assert page.values("id", "section") == SECTIONS
    assert all(address.startswith(("#", "data:")) for address in page.values("href") + page.values("src"))
    pictures = [ElementTree.fromstring(base64.b64decode(src.partition(",")[2])) for src in page.values("src")]
    labels = [text for picture in pictures for text in picture.itertext()]
    assert "Share of tokens" in labels
    assert labels.count("Length ratio") == 3


@pytest.mark.parametrize("keys", [{"model_task": "lm", "train_steps": 0}, {"batch_size": 1}], ids=["lm", "all dropped"])
def test_odd_configs_get_a_page(unbuilt, keys):
    unbuilt.only({"text": {"path_src": "mono.toy"}}, batch_type="tokens", **keys)
    unbuilt.run("inspect", "-output", "report.html")
    assert set(Document((unbuilt.folder / "report.html").read_text("utf-8")).values("id")) >= set(SECTIONS) - {"mix"}


def test_the_page_does_not_replace_an_input(unbuilt):
    unbuilt.run("inspect", "-output", "data.yaml", status=2)
    assert "would be lost" in unbuilt.err


def test_control_characters_are_spelled_out(unbuilt):
    unbuilt.only({"a\x1b[31m": {"src": ["\x1b[2J \u202eabc \x00"]}, "valid": {"src": ["\x1b]0;x\x07"]}})
    out = unbuilt.run("inspect", "-output", "report.html")
    html = (unbuilt.folder / "report.html").read_text("utf-8")
    assert not set(out + html) & set("\x1b\u202e\x00\x07")
    assert r"\x1b]0;x\x07" in out
    assert r"\u202eabc" in html


def test_in_a_browser_markup_stays_text_and_nothing_is_fetched(unbuilt):
    browser = next(filter(None, map(shutil.which, BROWSERS)), None)
    if browser is None:
        pytest.skip("needs Chromium or Chrome on PATH")
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write((unbuilt.folder / "report.html").read_bytes())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        words = [f'"><img/src="{address}/picture">', "</table><script>document.write(6*7)</script>", "&amp;", "<!--"]
        page_with(unbuilt, words)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        flags = [*QUIET.split(), "--disable-sync", "--no-proxy-server", f"--user-data-dir={unbuilt.folder / 'profile'}"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [browser, "--headless", *flags, "--dump-dom", f"{address}/report.html"]
        try:
            shown = Document(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode())
        finally:
            server.shutdown()
    assert asked == ["/report.html"]
    assert shown.values("id", "section") == SECTIONS
    assert not {"script", "u"} & {tag for tag, _ in shown.elements}
    assert {*words, NAME, "שלום", "<u>未知</u>"} <= set(shown.texts)
    assert "rtl" in shown.values("dir", "td")
