"""The reference of keys and transforms, generated from their options."""

import inspect
import json
import textwrap
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from onthefly.config.schema import Config
from onthefly.config.stream import CorpusConfig
from onthefly.config.translation import TranslateOptions
from onthefly.transforms import registry
from onthefly.transforms.base import Transform

TYPE_NAMES = {int: "integer", float: "number", bool: "true or false", str: "text", dict: "mapping"}
RUNS = {"always": "Runs in every mode.", "corpus": "Skipped in translation.", "train": "Runs in training only."}


@dataclass(frozen=True)
class Section:
    title: str
    about: str
    fields: dict[str, FieldInfo]


def key_sections() -> Iterator[Section]:
    yield Section("A corpus", "The keys of one entry of `data`, beside options of its transforms.", _all(CorpusConfig))
    for group in Config.__mro__:
        own = {key: Config.model_fields[key] for key in inspect.get_annotations(group) if key in Config.model_fields}
        if own:
            title = "Corpora" if group is Config else group.__name__.removesuffix("Options")
            yield Section(title, "" if group is Config else _summary(group), own)
    yield Section("Translation", "The keys of `onthefly translate`.", _all(TranslateOptions))


def transform_sections(names: Iterable[str]) -> Iterator[Section]:
    for name in names or [*registry.built_in(), *registry.installed()]:
        kind: type[Transform] = registry.find(name)
        notes = [_summary(kind), RUNS[kind.when], "" if kind.keeps_alignment else "Refused with `path_align`."]
        yield Section(name, " ".join(filter(None, notes)), _all(kind.Options))


def as_text(sections: Iterable[Section]) -> str:
    lines = []
    for section in sections:
        lines += ["", section.title, *_wrapped(section.about, 2)]
        for key, field in section.fields.items():
            lines += [f"    {key}: {_default(field)}  ({_type(field.annotation)})", *_wrapped(_about(field), 8)]
    return "\n".join(lines[1:])


def as_markdown(title: str, sections: Iterable[Section]) -> str:
    lines = [f"# {title}", "", "Generated from the source by `make docs`."]
    for section in sections:
        lines += ["", f"## {section.title}", *(["", section.about] if section.about else [])]
        if section.fields:
            lines += ["", "| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        for key, field in section.fields.items():
            cells = (f"`{key}`", _type(field.annotation), f"`{_default(field)}`", _about(field))
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(lines)


def _all(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return dict(model.model_fields)


def _summary(kind: type) -> str:
    return " ".join(inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0].split())


def _about(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())


def _wrapped(text: str, indent: int) -> list[str]:
    return textwrap.wrap(text, 110, initial_indent=" " * indent, subsequent_indent=" " * indent)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return json.dumps(field.get_default(call_default_factory=True), ensure_ascii=False, default=str)


def _type(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type(arguments[0])
    if origin is Literal:
        return ", ".join(map(str, arguments))
    if origin in (Union, types.UnionType):
        return " or ".join(dict.fromkeys(_type(option) for option in arguments if option is not type(None)))
    if origin in (list, tuple):
        return f"list ({_type(arguments[0])})"
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return "mapping"
    return TYPE_NAMES.get(origin or annotation, "text")
