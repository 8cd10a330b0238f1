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
_WORST_BATCH_BYTES = 1 << 27


def parquet_tables(file: OpenFile, fields: Mapping[str, bool]) -> Iterator[Any]:
    with file.seekable() as content:
        if not file.head.startswith(b"PAR1"):
            pointer = file.head.startswith(b"version https://git-lfs")
            remedy = "Check the key and the path. In a folder with other files, choose `*.parquet`"
            remedy = "It is a Git LFS pointer: run `git lfs pull`" if pointer else remedy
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
        worst = sum(_shared_bytes(content, chunk, file.longest) * chunk.num_values for chunk in chunks)
        rows = min(_PART_BYTES * group.num_rows // max(size, 1), _WORST_BATCH_BYTES * group.num_rows // max(worst, 1))
        plain = None
        for batch in reader.iter_batches(max(rows, 1), [number], names, use_threads=False):
            plain = plain or pa.schema(map(_without_dictionaries, batch.schema))
            yield batch if plain == batch.schema else batch.cast(plain)


def _without_dictionaries(field: Any) -> Any:
    """So that a batch is as large as its text."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_without_dictionaries, kind))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind = (pa.list_ if pa.types.is_list(kind) else pa.large_list)(_without_dictionaries(kind.value_field))
    return field.with_type(kind)


def _shared_bytes(content: IO[bytes], chunk: Any, longest: int) -> int:
    """How much each value may repeat of what is stored once: its predecessor, or an entry of the dictionary."""
    if "DELTA_BYTE_ARRAY" in chunk.encodings:
        return int(min(chunk.total_uncompressed_size, longest))
    if not chunk.has_dictionary_page or chunk.physical_type != "BYTE_ARRAY":
        return 0
    # pyarrow does not tell the dictionary's size, but it is the second number of its page's header.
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
        if size >= _PART_BYTES // 2:  # so that a batch of the usual size goes alone, and need not be copied
            yield pa.Table.from_batches(held)
            held, size, total = [], 0, total + size
    if held:
        yield pa.Table.from_batches(held)
