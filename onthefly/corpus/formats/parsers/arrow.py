"""Records from Arrow's columns, straight from their buffers where they are plain strings and numbers."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from onthefly.corpus.formats.fields import ObjectFormat
from onthefly.corpus.formats.format import NOT_UTF8, Record, RecordBlock, Records, judged
from onthefly.corpus.formats.parsers.arrow_values import rows_of
from onthefly.corpus.formats.parsers.blocks import Judge, block_of_arrays
from onthefly.corpus.formats.parsers.utf8 import all_utf8
from onthefly.tokens.ragged import Ragged

# Older writers of Parquet do not mark strings as such, so bytes count as text too.
_OFFSET_TYPES = {pa.string(): np.int32, pa.binary(): np.int32, pa.large_string(): np.int64, pa.large_binary(): np.int64}
_VIEWS = (pa.string_view(), pa.binary_view())


def records_of(tables: Iterable[Any], format: ObjectFormat, longest: int) -> Records:
    first, fields = 1, format.plain_fields
    for table in tables:
        judge = partial(_judge, table, first, format, longest)
        if fields and (block := _block(table, first, fields, judge, longest)):
            yield block
        elif (values := _all_values(table)) is not None:
            yield from (judged(format.record_of, place, value, longest) for place, value in enumerate(values, first))
        else:
            yield from map(judge, range(len(table)))
        first += len(table)


def _all_values(table: Any) -> list[Any] | None:
    """None if a row has a value that Python cannot hold. `_judge` then finds it."""
    with suppress(ValueError, OverflowError):
        return rows_of(table)
    return None


def _judge(table: Any, first: int, format: ObjectFormat, longest: int, row: int) -> Record:
    try:
        [value] = rows_of(table.slice(row, 1))
    except UnicodeDecodeError:  # Parquet's reader does not check strings
        return Record(first + row, fault=NOT_UTF8)
    except (ValueError, OverflowError) as error:
        return Record(first + row, fault=f"a value cannot be read ({error}). Correct it")
    return judged(format.record_of, first + row, value, longest)


def _block(
    table: Any, first: int, fields: tuple[list[str], list[str]], judge: Judge, longest: int
) -> RecordBlock | None:
    """None unless all columns are plain."""
    columns = {name: _in_one_piece(table[name]) for name in table.column_names}
    texts, numbers = ([_column(columns, field) for field in group] for group in fields)
    if not (all(map(_has_text, texts)) and all(map(_has_numbers, numbers))):
        return None
    sides = list(map(_ragged, texts))
    if not all(map(all_utf8, sides)):
        return None
    doubtful = np.zeros(len(table), bool)
    for column in texts:
        if column.null_count:
            doubtful |= column.is_null().to_numpy(zero_copy_only=False)
    floats = [column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) for column in numbers]  # null is NaN
    return block_of_arrays(first + np.arange(len(table)), sides, floats, doubtful, judge, longest)


def _in_one_piece(column: Any) -> Any:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()  # which always copies


def _column(columns: dict[str, Any], field: str) -> Any:
    """Follow a dotted name through structs, or give None."""
    if field in columns:
        column = columns[field]
        return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    name, _, further = field.partition(".")
    if name not in columns or not pa.types.is_struct(columns[name].type):
        return None
    return _column(dict(zip(columns[name].type.names, columns[name].flatten(), strict=True)), further)


def _has_text(column: Any) -> bool:
    return column is not None and column.type in (*_OFFSET_TYPES, *_VIEWS)


def _has_numbers(column: Any) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return column is not None and any(kind(column.type) for kind in kinds)


def _ragged(column: Any) -> Ragged:
    column = column.cast(pa.large_binary()) if column.type in _VIEWS else column
    _, offsets, values = column.buffers()
    offsets = np.frombuffer(offsets, _OFFSET_TYPES[column.type], column.offset + len(column) + 1)
    offsets = offsets[column.offset :].astype(np.int64)
    return Ragged(np.frombuffer(values or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0])
