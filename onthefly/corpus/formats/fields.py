"""The keys that formats share, which pick texts and numbers out of a record."""

import math
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from onthefly.corpus.formats.format import BadRecord, Format, Record, encoded
from onthefly.corpus.formats.messages import conversation


def _named(value: Any) -> Any:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple):
        return value
    if not all(isinstance(name, str) for name in names):
        raise ValueError("a list must hold names. To take a column by number, name it, as in {score: 3}")
    return {name: name for name in names}


class FormatWithNumbers(Format):
    """Its records may hold numbers beside their texts."""

    fields: Annotated[dict[str, PositiveInt | str], BeforeValidator(_named)] = Field(default={})
    """Numbers for `batch.extra`: each name with its column or field, or a list of column or field names."""


class ObjectFormat(FormatWithNumbers):
    """Its records are nested dicts and lists, as in JSON."""

    src_field: str | None = None
    """The field of each object that holds the source. Dots lead into nested objects, as in `translation.en`."""
    tgt_field: str | None = None
    """The field of each object that holds the target, if there is one."""
    messages_field: str | None = None
    """In place of `src_field`, the field that holds a conversation for the transform `chat`: messages with `role` and
    `content`, or with `from` and `value`. A field `tools` beside it reaches the template too."""
    separator: str = " "
    """What joins the strings of a JSON field that is a list, such as the turns of a dialogue."""

    @property
    def parallel(self) -> bool:
        return self.tgt_field is not None

    @property
    def plain_fields(self) -> tuple[list[str], list[str]] | None:
        """The fields of the texts and of the numbers, for reading in bulk. None if only `record_of` knows the keys."""
        if self.model_dump(exclude_defaults=True).keys() - {self.key, "src_field", "tgt_field", "separator", "fields"}:
            return None
        texts = [field for field in (self.src_field, self.tgt_field) if field is not None]
        return texts, [str(field) for field in self.fields.values()]

    def named_fields(self) -> dict[str, bool]:
        """Each field that `record_of` looks at, and whether records must have it. No other columns are read."""
        keys = {key: value for key, value in self if key.endswith("_field") and value is not None}
        beside = {"tools": False} if "messages_field" in keys else {}
        return beside | dict.fromkeys([*keys.values(), *map(str, self.fields.values())], True)

    def record_of(self, place: int, value: Any) -> Record:
        """Pick the texts and numbers out of one object. Raises `BadRecord`."""
        sides = (self.src_field, self.tgt_field)
        texts = [_text(_field(value, field), field, self.separator) for field in sides if field is not None]
        if field := self.messages_field:
            tools = value.get("tools") if isinstance(value, dict) else None
            texts = [conversation(_field(value, field), tools, field)]
        numbers = [as_number(_field(value, str(field)), f"the field {field}") for field in self.fields.values()]
        return Record(place, texts, numbers)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.messages_field and (self.src_field or self.tgt_field):
            raise ValueError("messages_field takes the place of src_field and tgt_field. Remove those")
        if self.src_field is None and not self.messages_field:
            raise ValueError(f"{self.key} needs src_field, such as `text` or `translation.en`, or messages_field")
        return self


def as_number(value: Any, name: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadRecord(f"{name} is {brief(value)}. It must be a number such as 0.5")


def brief(value: Any, most: int = 120) -> str:
    shown = repr(value)
    return shown if len(shown) <= most else f"{shown[:most]}…"


def strings_in(value: Any, field: str) -> int:
    """How many are joined into the text of a field. Raises `BadRecord`."""
    found = _field(value, field)
    return len(found) if isinstance(found, list) else 1


def _field(value: Any, field: str, rest: str | None = None) -> Any:
    """Follow a dotted name. In a list, a number picks one item and a name picks that field of every item."""
    rest = field if rest is None else rest
    if isinstance(value, dict) and rest in value:
        return value[rest]
    first, dot, further = rest.partition(".")
    if isinstance(value, dict) and first in value:
        return _field(value[first], field, further)
    if isinstance(value, list) and not (first.isdecimal() and len(first) < 10):
        return [_field(item, field, rest) for item in value]
    if isinstance(value, list) and int(first) < len(value):
        return _field(value[int(first)], field, further) if dot else value[int(first)]
    found = f"only {brief(list(value))}" if isinstance(value, dict) else f"found {brief(value)}"
    raise BadRecord(f"no field {field} ({found}). Check src_field, tgt_field and fields")


def _text(value: Any, field: str, separator: str) -> bytes:
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, str | bytes) for part in parts):
        raise BadRecord(f"the field {field} is {brief(value)}. It must be a string or a list of strings")
    try:
        return encoded(separator.join(part.decode() if isinstance(part, bytes) else part for part in parts))
    except UnicodeDecodeError:  # in a binary column of a table
        raise BadRecord(f"the field {field} holds bytes that are not UTF-8. It must be text") from None
