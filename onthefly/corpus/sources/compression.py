"""From a file's bytes to UTF-8, chunk by chunk. The content says how a file is packed, never the name."""

import bz2
import codecs
import io
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, BinaryIO

import zstandard
from isal import isal_zlib

from onthefly.errors import DataError
from onthefly.files import expand

Chunks = Iterator[bytes]
CHUNK_BYTES = 1 << 19  # small enough to stay in the processor's cache through all passes over it


@dataclass(frozen=True)
class _Packing:
    name: str
    magic: bytes  # a regular expression
    decoder: Callable[[], Any]
    step: int | None = None  # for a decoder that cannot limit its output: input that gives at most 32 MiB


_PACKINGS = (
    _Packing("gzip", rb"\x1f\x8b", lambda: isal_zlib.decompressobj(isal_zlib.MAX_WBITS | 16), step=1 << 14),
    _Packing("bzip2", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", bz2.BZ2Decompressor),
    _Packing("xz", rb"\xfd7zXZ\x00", lzma.LZMADecompressor),
    _Packing(
        "zstd",
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
        lambda: zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj(),
        step=1 << 10,
    ),
)
_DAMAGE: Any = (OSError, isal_zlib.error, lzma.LZMAError, zstandard.ZstdError)
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it begins with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    rb"PAR1\x15": "a Parquet file. Give it to a corpus as path_parquet",
    rb"(?s)ARROW1\0\0|\xff{4}..\0\0\x10\0": "an Arrow file. Open it with pyarrow or datasets, and pass it as `table`",
    rb"\xd0\xcf\x11\xe0": "an Excel or Word file. Save it as CSV, and use path_csv",
    rb"SQLite format 3\0": "an SQLite database. Query it with pandas, and pass the frame as `table`",
}


@contextmanager
def open_text(path: str) -> Iterator[BinaryIO]:
    """A file, or standard input for "-", as UTF-8 without a byte order mark. The lines are not checked."""
    with ExitStack() as stack:
        with reading(path):
            file: Any = sys.stdin.buffer if path == "-" else stack.enter_context(expand(path).open("rb"))

        def chunks() -> Chunks:
            with reading(path):
                yield from as_utf8(unpacked(iter(lambda: file.read1(CHUNK_BYTES), b""), path), path)

        yield io.BufferedReader(_ChunkReader(chunks()))


@contextmanager
def reading(label: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise DataError(f"cannot read {label}: {getattr(error, 'strerror', None) or error}. Check the path.") from error


def peek(chunks: Chunks) -> tuple[bytes, Chunks]:
    """The first bytes, and all chunks again. One line is enough, so that someone who is typing gets an answer."""
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= 16 or b"\n" in head:
            break
    return head, chain([head], chunks)


def is_packed(head: bytes) -> bool:
    return any(re.match(packing.magic, head) for packing in _PACKINGS)


def is_plain(head: bytes) -> bool:
    """Whether a file that begins like this can be read as it lies."""
    return not is_packed(head) and not head.startswith(tuple(_MARKS))


def unpacked(chunks: Chunks, label: str) -> Chunks:
    head, chunks = peek(chunks)
    for packing in _PACKINGS:
        if re.match(packing.magic, head):
            return gathered(_decompress(chunks, packing, label))
    return chunks


def as_utf8(chunks: Chunks, label: str) -> Chunks:
    head, chunks = peek(chunks)
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return _transcode(chunks, encoding)
    _refuse_other_formats(head[:4096], label)
    return chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks)


def gathered(pieces: Chunks) -> Chunks:
    """Small pieces joined into chunks. What precedes an error comes first, since the reader may need no more."""
    held, size = [], 0
    try:
        for piece in pieces:
            held.append(piece)
            size += len(piece)
            if size >= CHUNK_BYTES:
                yield b"".join(held)
                held, size = [], 0
    except DataError:
        yield b"".join(held)
        raise
    yield b"".join(held)


def _decompress(chunks: Chunks, packing: _Packing, label: str) -> Chunks:
    """The content of all members in turn. The libraries' file classes pass over some kinds of damage in silence."""
    decoder, step = None, packing.step or CHUNK_BYTES
    for piece in (chunk[at : at + step] for chunk in chunks for at in range(0, len(chunk), step)):
        while piece := (piece if decoder else piece.lstrip(b"\0")):  # zeros may pad a member
            decoder = decoder or packing.decoder()
            try:
                yield decoder.decompress(piece) if packing.step else decoder.decompress(piece, CHUNK_BYTES)
                while not (packing.step or decoder.eof or decoder.needs_input):
                    yield decoder.decompress(b"", CHUNK_BYTES)
            except _DAMAGE as error:
                raise DataError(f"{label} is a damaged {packing.name} file ({error}). Fetch it again.") from error
            piece, decoder = (decoder.unused_data, None) if decoder.eof else (b"", decoder)
    if decoder:
        raise DataError(f"{label} is a truncated {packing.name} file. Fetch it again.")


def _transcode(chunks: Chunks, encoding: str) -> Chunks:
    decoder = codecs.getincrementaldecoder(encoding)("onthefly.invalid")
    for chunk in chunks:
        yield decoder.decode(chunk).encode(errors="surrogatepass")
    yield decoder.decode(b"", final=True).encode(errors="surrogatepass")


def _keep_invalid(error: Any) -> tuple[str, int]:
    """What cannot be decoded becomes invalid UTF-8, so that it is reported with its line like any bad encoding."""
    return "\ud800", error.end


codecs.register_error("onthefly.invalid", _keep_invalid)


def _refuse_other_formats(head: bytes, label: str) -> None:
    """Some files that are not UTF-8 text would pass for it, or fail with a message that misleads."""
    for magic, advice in _NOT_TEXT.items():
        if re.match(magic, head):
            raise DataError(f"{label} is {advice}.")
    if head.startswith(b"version https://git-lfs.github.com/spec/"):
        raise DataError(f"{label} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    if (b"\n\0" in head or b"\0\n" in head) and head.count(0) >= max(4, head.count(b" ") + head.count(b"\n")):
        raise DataError(f"{label} seems to be binary, or UTF-16 without a byte order mark. Save it as UTF-8 text.")


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Chunks) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
