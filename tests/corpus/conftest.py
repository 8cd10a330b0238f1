import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import zstandard

from onthefly.corpus.cache.mapping import WatchedFile
from onthefly.corpus.corpus import open_corpus
from onthefly.corpus.options import CorpusFiles, ReadOptions


class Desk:
    """The working folder of a test, with a cache of its own."""

    packers = (gzip.compress, bz2.compress, lambda data: lzma.compress(data, preset=0), zstandard.compress)

    def __init__(self, folder):
        self.cache = folder / "cache"

    def write(self, name, content):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def open(self, name="news", **keys):
        options = {
            key: keys.pop(key) for key in ("max_line_bytes", "max_unpacked_bytes", "max_cache_bytes") if key in keys
        }
        return open_corpus(name, CorpusFiles(**keys), ReadOptions(cache_dir=self.cache, **options))

    def lines(self, **keys):
        corpus = self.open(**keys)
        return corpus.read(np.arange(corpus.size))

    def src(self, **keys):
        return self.lines(**keys).src.strings()

    def pairs(self, **keys):
        lines = self.lines(**keys)
        return list(zip(lines.src.strings(), lines.tgt.strings(), strict=True))

    def cached(self):
        return sorted(path for path in self.cache.rglob("*") if path.is_file())

    @staticmethod
    def archive(kind, members):
        buffer = io.BytesIO()
        if kind == "zip":
            with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in members.items():
                    archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
            return buffer.getvalue()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return {"tar": bytes, "tgz": gzip.compress, "tzst": zstandard.compress}[kind](buffer.getvalue())


@pytest.fixture
def desk(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path / "data")
    return Desk(tmp_path)


@pytest.fixture
def fresh_desk(desk, monkeypatch):
    """For many examples: each call empties the cache, so nothing needs to wait for the clock or the disk."""
    monkeypatch.setattr(WatchedFile, "settle", lambda self: None)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)

    def fresh():
        for path in desk.cached():
            path.unlink()
        return desk

    return fresh
