"""Reading a config file: YAML with line numbers, `${variables}` and `extends`."""

import logging
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from onthefly.config.problems import KeyPath
from onthefly.errors import ConfigError
from onthefly.files import decode, expand, replacing

log = logging.getLogger(__name__)
MAX_BYTES = 4 << 20
MAX_VALUES = 500_000
MAX_DEPTH = 32
MAX_FILES = 32
TAG = "tag:yaml.org,2002:"
# Braces have a meaning inside {a: b}, so private-use characters stand in for those of a variable during parsing.
VARIABLE, HIDDEN_VARIABLE = re.compile(r"\$\{(\w+)\}"), re.compile("\U000f0000(\\w+)\U000f0001")
# What web pages and word processors put for a space or a colon, where YAML needs the plain one.
ODD = "[\u00a0\u2000-\u200b\u202f\u205f\u2060\u3000\ufeff\uff1a]"
ODD_LAYOUT = re.compile(rf"^[ -]*(?:[\w.]++(?:-[\w.]++)*+ *+:?)?({ODD})", re.MULTILINE)
CURLY_QUOTES = re.compile("[\u201c\u201e\u2018].*[\u201c\u201d\u2019]")
COMMENTED_VALUE = re.compile(r": +#[^\s#]")


@dataclass
class Document:
    values: dict[str, Any] = field(default_factory=dict)
    places: dict[KeyPath, str] = field(default_factory=dict)


def read_config(path: str | os.PathLike[str], variables: Mapping[str, Any]) -> Document:
    """The file on top of those that it extends, with variables replaced."""
    document = _read_extended(expand(path), [], [])
    defaults = document.values.pop("variables", None) or {}
    if not isinstance(defaults, dict):
        raise ConfigError(f"{document.places['variables',]}: variables must map names to values.")
    known = {**os.environ, **defaults, **variables}

    def replace(value: Any, path: KeyPath, depth: int = 0) -> Any:
        if isinstance(value, dict):
            for key in value:
                if (*path, key) in document.places:
                    document.places[(*path, replace(key, (*path, key)))] = document.places[(*path, key)]
            return {replace(key, (*path, key)): replace(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [replace(item, (*path, number)) for number, item in enumerate(value)]

        def look_up(match: re.Match[str]) -> str:
            name, place = match[1], document.places.get(path, document.places.get(path[:1]))
            if known.get(name) is None:
                raise ConfigError(f"{place}: ${{{name}}} has no value. Give it one with -set {name}=VALUE.")
            text = str(replace(known[name], path, depth + 1)) if depth < 4 else None
            if text is None or len(text) > 4096:
                raise ConfigError(f"{place}: ${{{name}}} refers to itself, or is longer than 4,096 characters.")
            return text

        return HIDDEN_VARIABLE.sub(look_up, value) if isinstance(value, str) else value

    return Document(replace(document.values, ()), document.places)


def write_config(path: str, values: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        file.write(as_yaml(values).encode())


def as_yaml(values: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(values), allow_unicode=True, sort_keys=False)


def parse_value(text: str, name: str) -> Any:
    """One value, as it would be read in a file."""
    return _Parser(name).parse(text)


def _read_extended(path: Path, children: list[Path], read: list[Path]) -> Document:
    if os.path.realpath(path) in map(os.path.realpath, children) or len(read) >= MAX_FILES:
        raise ConfigError(f"{path}: extends goes round in a circle, or through more than {MAX_FILES} files.")
    read.append(path)
    own, merged = _read_one(path), Document()
    parents = own.values.pop("extends", None) or []
    for name in parents if isinstance(parents, list) else [parents]:
        beside = path.parent / expand(str(name))
        parent = _read_extended(beside if os.path.exists(beside) else expand(str(name)), [*children, path], read)
        parent.values.pop("save_model", None)  # two runs must not write to one place
        if isinstance(training := parent.values.get("training"), dict):
            training.pop("model_path", None)  # eole's name for it
        merged = Document(_merge(merged.values, parent.values), merged.places | parent.places)
    return Document(_merge(merged.values, own.values), merged.places | own.places)


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merge(base.get(key), value) for key, value in over.items()}
    return over


def _read_one(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ConfigError(f"cannot read the config {path}: {reason}. `onthefly init DIR` writes one.") from error
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_BYTES >> 20} MB, the limit for a config. Is it a corpus?")
    parser = _Parser(str(path))
    text = decode(content, path)
    try:
        values = parser.parse(VARIABLE.sub("\U000f0000\\1\U000f0001", text))
    except ConfigError:
        _refuse_odd_layout(text, path)
        raise
    if not isinstance(values, dict):
        _refuse_odd_layout(text, path)
        raise ConfigError(f"{path} is not a config: it must hold lines of the form `key: value`.")
    return Document(values, parser.places)


def _refuse_odd_layout(text: str, path: Path) -> None:
    """YAML takes such a character for text, and so stumbles only in a later line."""
    if found := ODD_LAYOUT.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise _odd_character(f"{path}, line {line}", found[1])


def _odd_character(place: str, character: str) -> ConfigError:
    name = f"U+{ord(character):04X} ({unicodedata.name(character).lower()})"
    return ConfigError(f"{place}: YAML takes {name} for text. Type a plain space or colon in its place.")


class _Parser:
    """Builds values from YAML's nodes, noting lines and bounding what aliases expand to."""

    def __init__(self, name: str) -> None:
        self.name, self.count = name, 0
        self.places: dict[KeyPath, str] = {}

    def parse(self, text: str) -> Any:
        try:
            root = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            mark, hint = error.problem_mark, "Indent with spaces, and put quotes around values with special characters."
            if error.context == "while scanning a simple key":  # which YAML gives up only in a later line
                mark, hint = error.context_mark, "Put a colon and a space after a key."
            line = mark.line + 1 if mark else 1
            raise ConfigError(f"{self.name}, line {line}: not valid YAML ({error.problem}). {hint}") from error
        except RecursionError as error:
            raise ConfigError(f"{self.name}: values nest more than {MAX_DEPTH} deep.") from error
        except (yaml.YAMLError, ValueError, OverflowError) as error:
            raise ConfigError(f"{self.name}: not valid YAML ({' '.join(str(error).split())}).") from error
        return None if root is None else self._value(root, (), 0)

    def _place(self, node: yaml.Node) -> str:
        return f"{self.name}, line {node.start_mark.line + 1}"

    def _value(self, node: yaml.Node, path: KeyPath, depth: int) -> Any:
        self.count += 1
        if self.count > MAX_VALUES or depth > MAX_DEPTH:
            raise ConfigError(
                f"{self._place(node)}: with its aliases expanded, the config has more than {MAX_VALUES:,} values "
                f"or nests more than {MAX_DEPTH} deep."
            )
        if not node.tag.startswith(TAG) or "python" in node.tag:
            raise ConfigError(f"{self._place(node)}: the tag {node.tag} is not supported. Put the value in quotes.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            self.places.update(((*path, n), self._place(item)) for n, item in enumerate(node.value))
            return [self._value(item, (*path, n), depth + 1) for n, item in enumerate(node.value)]
        return _scalar(node.tag.removeprefix(TAG), node.value)

    def _mapping(self, node: yaml.MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        values: dict[str, Any] = {}
        seen: dict[str, yaml.Node] = {}
        for key, item in sorted(node.value, key=lambda pair: pair[0].tag != f"{TAG}merge"):
            if key.tag == f"{TAG}merge":
                for source in reversed(item.value) if isinstance(item, yaml.SequenceNode) else [item]:
                    if not isinstance(merged := self._value(source, path, depth), dict):
                        raise ConfigError(f"{self._place(key)}: << takes an alias of a mapping.")
                    values |= merged
            elif isinstance(key, yaml.ScalarNode):
                self._check_key(key, item, path)
                self.places[(*path, key.value)] = self._place(key)
                value = self._value(item, (*path, key.value), depth)
                if (first := seen.setdefault(key.value, key)) is not key and values[key.value] != value:
                    message = "%s: %s is set again, so its value in line %d is not used."
                    log.warning(message, self._place(key), key.value, first.start_mark.line + 1)
                values[key.value] = value
            else:
                raise ConfigError(f"{self._place(key)}: a key must be plain text. Put the value in quotes.")
        return values

    def _check_key(self, key: yaml.ScalarNode, item: yaml.Node, path: KeyPath) -> None:
        """`{weight:3}` is a key without a value, which would select a default and so vanish."""
        if key.style is None and (odd := re.search(f"^{ODD}|{ODD}$|(?<=:){ODD}", key.value)):
            raise _odd_character(self._place(key), odd[0])
        names_function = path[-2:-1] == ("transforms",) or path[-1:] == ("transforms",)
        if item.tag == f"{TAG}null" and not item.value and re.match(r"\w+[:=\uff1a]", key.value) and not names_function:
            raise ConfigError(f"{self._place(key)}: {key.value:.80} has no value. Put a colon and a space after a key.")
        if isinstance(item, yaml.ScalarNode) and item.style is None and CURLY_QUOTES.fullmatch(item.value):
            log.warning(
                "%s: the curly quotes of %s are part of its value. Type plain ones.", self._place(key), key.value
            )
        if item.tag == f"{TAG}null" and COMMENTED_VALUE.match(key.end_mark.buffer or "", key.end_mark.index):
            log.warning("%s: %s has no value, because # begins a comment. Use quotes.", self._place(key), key.value)


def _scalar(kind: str, text: str) -> Any:
    """Only the unmistakable is typed here, and the schema converts the rest: `no` is Norwegian, and `007` a name."""
    if kind == "null":
        return None
    if kind == "bool" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if kind == "int" and re.fullmatch(r"0|-?[1-9][0-9]{0,18}", text):
        return int(text)
    if kind == "float" and re.fullmatch(r"-?[0-9]*\.[0-9]+([eE][-+][0-9]+)?", text):
        return float(text)
    return text
