"""Arrow's rows as the values that JSON lines would have held."""

import json
from collections.abc import Callable
from typing import Any

import pyarrow as pa

Restore = Callable[[Any], Any]


def rows_of(table: Any) -> list[Any]:
    rows: list[Any] = table.to_pylist(maps_as_pydicts="lossy")
    restore = _restorer(pa.struct(table.schema), in_list=False)
    return list(map(restore, rows)) if restore else rows


def _restorer(kind: Any, in_list: bool) -> Restore | None:
    """What undoes Arrow's two ways to hold objects whose keys differ, such as messages. None if it has used neither.

    It gives them all every key, with nulls, or keeps each as a string of the type JSON, as `datasets` does.
    """
    if isinstance(kind, pa.JsonType):
        return lambda text: None if text is None else json.loads(text)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        each = _restorer(kind.value_type, in_list=True)
        return None if each is None else lambda items: items and list(map(each, items))
    if not pa.types.is_struct(kind):
        return None
    inner = {field.name: found for field in kind if (found := _restorer(field.type, in_list))}

    def restore(value: dict[str, Any] | None) -> Any:
        return value and {
            key: inner[key](item) if key in inner else item
            for key, item in value.items()
            if item is not None or not in_list
        }

    return restore if inner or in_list else None
