"""A Parquet file as a series of small tables, however large its row groups are."""

import os
from collections.abc import Iterator, Mapping
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from onthefly.corpus.formats.format import OpenFile
from onthefly.corpus.formats.parsers.held_table import columns_for
from onthefly.errors import DataError

MOST_GROUP_BYTES = 1 << 31  # in the columns that are read, with eight for each value
_PART_BYTES = 1 << 20
_WORST_BATCH_BYTES = 1 << 28


def parquet_tables(file: OpenFile, fields: Mapping[str, bool]) -> Iterator[Any]:
    with file.seekable() as content:
        if not file.head.startswith(b"PAR1"):
            pointer = file.head.startswith(b"version https://git-lfs")
            remedy = "It is a Git LFS pointer: run `git lfs pull`" if pointer else "Check the key and the path"
            raise DataError(f"{file.label} is not a Parquet file. {remedy}.")
        try:
            yield from _gathered(_batches(content, file, fields), file)
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise DataError(
                f"{file.label} is a truncated or damaged Parquet file ({error}). Fetch it again."
            ) from error


def _batches(content: IO[bytes], file: OpenFile, fields: Mapping[str, bool]) -> Iterator[Any]:
    # With a buffer, a column is read page by page.
    reader = pq.ParquetFile(content, buffer_size=_PART_BYTES, pre_buffer=False, page_checksum_verification=True)
    leaves = [column.path for column in reader.schema]
    try:
        tops = {field: columns_for({field: needed}, reader.schema_arrow.names) for field, needed in fields.items()}
    except ValueError as error:
        raise DataError(f"{file.label} has {error}.") from None
    names = list(dict.fromkeys(field if field in leaves else top[0] for field, top in tops.items() if top))
    read = [place for place, leaf in enumerate(leaves) if any(f"{leaf}.".startswith(f"{name}.") for name in names)]
    for number in range(reader.num_row_groups):
        group = reader.metadata.row_group(number)
        chunks = [group.column(place) for place in read]
        size = sum(chunk.total_uncompressed_size + 8 * chunk.num_values for chunk in chunks)
        if size > min(MOST_GROUP_BYTES, file.most_unpacked):
            remedy = (
                "Write smaller row groups" if size > MOST_GROUP_BYTES else "If that is right, raise max_unpacked_bytes"
            )
            raise DataError(f"{file.label}, row group {number + 1:,}: it unpacks to {size:,} bytes. {remedy}.")
        # Every value may be the longest entry of a dictionary, which the sizes above count only once.
        worst = sum(_dictionary_bytes(content, chunk) * chunk.num_values for chunk in chunks)
        rows = min(_PART_BYTES * group.num_rows // max(size, 1), _WORST_BATCH_BYTES * group.num_rows // max(worst, 1))
        yield from reader.iter_batches(max(rows, 1), [number], names, use_threads=False)


def _dictionary_bytes(content: IO[bytes], chunk: Any) -> int:
    """The unpacked size of a column's dictionary page. pyarrow does not tell it, but it opens the page's header."""
    if not chunk.has_dictionary_page or chunk.physical_type != "BYTE_ARRAY":
        return 0
    size = 0
    for place, byte in enumerate(os.pread(content.fileno(), 5, chunk.dictionary_page_offset + 3)):  # a varint
        size |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    return size >> 1


def _gathered(batches: Iterator[Any], file: OpenFile) -> Iterator[Any]:
    held, size, total = [], 0, 0
    for batch in batches:
        held.append(batch)
        size += batch.get_total_buffer_size()
        if total + size > file.most_unpacked:
            raise DataError(
                f"{file.label} unpacks to more than {file.most_unpacked:,} bytes. "
                "If that is right, raise max_unpacked_bytes."
            )
        if size >= _PART_BYTES:
            yield pa.Table.from_batches(held)
            held, size, total = [], 0, total + size
    if held:
        yield pa.Table.from_batches(held)
