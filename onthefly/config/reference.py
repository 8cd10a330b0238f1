"""The reference of keys and transforms, generated from their options."""

import ast
import inspect
import json
import textwrap
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from onthefly.chain import registry
from onthefly.chain.transform import Transform
from onthefly.config.directions import Directions
from onthefly.config.schema import Config
from onthefly.config.stream import CorpusConfig
from onthefly.config.translation import ScoreOptions, TranslateOptions
from onthefly.corpus.formats.table import formats
from onthefly.options import Options

TYPE_NAMES = {int: "integer", float: "number", bool: "true or false", str: "text", dict: "mapping"}
RUNS = {"always": "Runs in every mode.", "corpus": "Skipped in translation.", "train": "Runs in training only."}


@dataclass(frozen=True)
class Key:
    type: str
    default: str
    about: str


@dataclass(frozen=True)
class Section:
    title: str
    about: str
    fields: dict[str, Key]


def key_sections() -> Iterator[Section]:
    yield Section("A corpus", "The keys of one entry of `data`, beside options of its transforms.", _corpus_keys())
    yield Section("Many directions", _summary(Directions), _all(Directions))
    keys = _all(Config)
    for group in Config.__mro__:
        own = {key: keys[key] for key in inspect.get_annotations(group) if key in keys}
        if own:
            title = "Corpora" if group is Config else group.__name__.removesuffix("Options")
            yield Section(title, "" if group is Config else _summary(group), own)
    yield Section("Translation", "The keys of `onthefly translate`.", _all(TranslateOptions))
    yield Section("Scoring", _summary(ScoreOptions), {"tgt": _all(ScoreOptions)["tgt"]})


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
            lines += [f"    {key}: {field.default}  ({field.type})", *_wrapped(field.about, 8)]
    return "\n".join(lines[1:])


def as_markdown(title: str, sections: Iterable[Section]) -> str:
    lines = [f"# {title}", "", "Generated from the source by `make docs`."]
    for section in sections:
        lines += ["", f"## {section.title}", *(["", section.about] if section.about else [])]
        if section.fields:
            lines += ["", "| Key | Type | Default | Meaning |", "|---|---|---|---|"]
        for key, field in section.fields.items():
            cells = (f"`{key}`", field.type, f"`{field.default}`", field.about)
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(lines)


def _corpus_keys() -> dict[str, Key]:
    """Each format's key followed by its options, and then the keys of any corpus."""
    keys: dict[str, Key] = {}
    for name, kind in formats().items():
        options = _all(kind)
        keys |= {name: options[name]} | options
    return keys | _all(CorpusConfig)


def _all(model: type[BaseModel]) -> dict[str, Key]:
    docstrings = {key: text for base in reversed(model.__mro__) for key, text in _docstrings(base).items()}
    return {
        key: Key(
            _type(field.annotation), _default(field), " ".join(docstrings.get(key, field.description or "").split())
        )
        for key, field in model.model_fields.items()
    }


@cache
def _docstrings(model: type) -> dict[str, str]:
    """The string under each field. pydantic can find them too, but would read the source at every start."""
    if not issubclass(model, Options):
        return {}
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    except (OSError, TypeError):  # made from a function's parameters
        return {}
    found = {}
    for statements in pairwise(getattr(definition, "body", [])):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                found[key] = text
    return found


def _summary(kind: type) -> str:
    return " ".join(inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0].split())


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
