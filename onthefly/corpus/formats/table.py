"""The table of formats, and finding the one that a corpus's keys choose."""

import importlib
import pkgutil
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from onthefly.corpus.formats.format import Format

PACKAGE = __name__.rpartition(".")[0]


@cache
def formats() -> dict[str, type[Format]]:
    """Every `Format` with a key in this folder, so a new one needs only its file. Registered ones follow."""
    found = {
        value
        for module in pkgutil.iter_modules(importlib.import_module(PACKAGE).__path__, f"{PACKAGE}.")
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, type) and issubclass(value, Format) and "key" in vars(value)
    }
    return {kind.key: kind for kind in sorted(found, key=lambda kind: (kind.order, kind.key))}


def register(kind: type[Format]) -> None:
    """Add a format from outside the package. Producers read only the index, and need not know it."""
    if formats().setdefault(kind.key, kind) is not kind:
        raise ValueError(f"there is a format with the key {kind.key} already")
    owners.cache_clear()


@cache
def owners() -> dict[str, list[type[Format]]]:
    """Every key of any format, with the formats that have it."""
    found: dict[str, list[type[Format]]] = {}
    for kind in formats().values():
        for key in kind.model_fields:
            if key not in kind.borrowed:
                found.setdefault(key, []).append(kind)
    return found


def default_of(key: str) -> Any:
    return owners()[key][0].model_fields[key].get_default(call_default_factory=True)


def format_of(values: Mapping[str, Any]) -> Format:
    """The format that a corpus's keys choose, with its options. Raises `ValueError` as a validator does."""
    given = [key for key in formats() if values.get(key) is not None]
    if len(given) != 1:
        found = " and ".join(given) or "none"
        raise ValueError(f"a corpus needs exactly one of {', '.join(formats())}, but has {found}")
    kind = formats()[given[0]]
    for key, kinds in owners().items():
        if key in values and kind not in kinds and not _is_default(key, values[key]):
            raise ValueError(f"{key} goes with {' or '.join(other.key for other in kinds)}, not with {kind.key}")
    return kind.model_validate({key: values[key] for key in kind.model_fields if key in values})


def _is_default(key: str, value: Any) -> bool:
    """Whether a value means the default, as `"false"` and `[]` may."""
    field = owners()[key][0].model_fields[key]
    try:
        return TypeAdapter(field.rebuild_annotation()).validate_python(value) == default_of(key)
    except ValidationError:
        return False
