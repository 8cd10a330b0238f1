"""The members of tar and zip archives. A member's name is only ever a label: nothing is written under it."""

import json
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from posixpath import normpath

from onthefly.corpus.cache.entry import EntryWriter
from onthefly.corpus.cache.folder import Cache
from onthefly.corpus.sources.compression import CHUNK_BYTES, Chunks, is_packed, peek, reading
from onthefly.corpus.sources.source import ByteSource, Extent
from onthefly.errors import DataError

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, OverflowError, ValueError, RuntimeError, IndexError, MemoryError),
)


def is_archive(head: bytes) -> bool:
    return head.startswith(_ZIP) or head[257:265] in (b"ustar\x0000", b"ustar  \0")


def members(archive: ByteSource, cache: Cache, most_bytes: int | None) -> dict[str, ByteSource]:
    """The regular files in an archive, by name."""
    extent = _seekable(archive, cache, most_bytes)
    with reading(archive.label):
        head = next(Extent(extent.file, 0, min(extent.size, 4)).read(), b"")
    return dict(_zip_members(archive, extent) if head in _ZIP else _tar_members(archive, extent, cache))


def _seekable(archive: ByteSource, cache: Cache, most_bytes: int | None) -> Extent:
    """The archive at the start of a local file. A compressed or remote one is unpacked into the cache, once."""
    if archive.extent and archive.extent.start == 0:
        with reading(archive.label):
            if not is_packed(peek(archive.read())[0]):
                return archive.extent

    def write(writer: EntryWriter) -> None:
        writer.expect(archive.size)
        for chunk in archive.open(most_bytes)[1]:
            writer.append("content", chunk)
        archive.check()

    entry = cache.get(("archive", archive.place), archive.state, f"the content of {archive.label}", write)
    entry.spare_map()
    return Extent(entry, *entry.span("content"))


def _tar_members(archive: ByteSource, extent: Extent, cache: Cache) -> Iterator[tuple[str, ByteSource]]:
    def write(writer: EntryWriter) -> None:
        if archive.origin:
            archive.origin.settle()
        writer.append("members", json.dumps(_list_tar(archive.label, extent)).encode())
        archive.check()

    entry = cache.get(("members", archive.place), archive.state, f"the list of members of {archive.label}", write)
    for name, start, size in json.loads(entry.array("members").tobytes()):
        member = Extent(extent.file, start, size)
        label, place = f"{archive.label}::{name}", f"{archive.place}::{name}"
        yield name, ByteSource(label, place, archive.state, size, member.read, member, archive.origin)


def _list_tar(label: str, extent: Extent) -> list[tuple[str, int, int]]:
    found = []
    with _undamaged(label), tarfile.open(extent.file.path, "r:") as tar:
        last = -1
        for member in tar:
            if member.offset <= last or member.size < 0:
                raise ValueError("its headers run in a circle")
            if member.issparse():
                raise ValueError(f"{member.name} is stored as a sparse file")
            if member.isreg():
                found.append((_tidy(member.name), member.offset_data, member.size))
            last = member.offset
        # The library takes a missing or damaged header for the end of the archive.
        end = b"".join(Extent(extent.file, tar.offset, tarfile.BLOCKSIZE).read())
        if tar.offset + tarfile.BLOCKSIZE > extent.size or any(end):
            raise ValueError("its end is missing")
    return found


def _zip_members(archive: ByteSource, extent: Extent) -> Iterator[tuple[str, ByteSource]]:
    with _undamaged(archive.label):
        members = _open_zip(extent.file.path, archive.state, os.getpid()).infolist()
    for member in members:
        if not member.filename.endswith("/"):
            name = _tidy(member.filename)
            label, place = f"{archive.label}::{name}", f"{archive.place}::{name}"
            content = partial(_read_zip, archive.label, archive.state, extent, member)
            yield name, ByteSource(label, place, archive.state, member.compress_size, content, origin=archive.origin)


def _read_zip(label: str, state: str, extent: Extent, member: zipfile.ZipInfo) -> Chunks:
    if member.flag_bits & 1:
        raise DataError(f"{label} is encrypted. Unpack it first.")
    with _undamaged(label), _open_zip(extent.file.path, state, os.getpid()).open(member) as file:
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


@lru_cache(4)
def _open_zip(path: str, state: str, process: int) -> zipfile.ZipFile:
    """Opening reads the whole list of members, so a few stay open. A forked process must not share their positions."""
    return zipfile.ZipFile(path)


def _tidy(name: str) -> str:
    return normpath(name).lstrip("/")


@contextmanager
def _undamaged(label: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DataError(
            f"{label} is truncated, damaged, or not a tar or zip archive that can be read ({error}). "
            "Fetch it again, or unpack it first."
        ) from error
