"""`load_config`: from a file or a dict to a `Config`, or to one error that lists every problem."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from onthefly.config import opennmt
from onthefly.config.checks import check_chains, check_mix, options_of, unknown_keys
from onthefly.config.problems import Problems
from onthefly.config.schema import Config
from onthefly.config.stream import CorpusConfig, TransformList
from onthefly.config.yaml_file import Document, read_config
from onthefly.errors import ConfigError
from onthefly.options import Options

log = logging.getLogger(__name__)
ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config


def load_config(source: ConfigSource, /, **overrides: Any) -> Config:
    """Read and check a config: a YAML file, a dict or another config. Keywords override top-level keys.

    `variables={"name": value}` fills in a file's `${name}`, and `allow_unknown_keys=True` turns the error about
    unknown keys into a warning.
    """
    variables = overrides.pop("variables", None) or {}
    if isinstance(source, Config | Mapping):
        document = Document(source.to_dict() if isinstance(source, Config) else dict(source))
    else:
        document = read_config(source, variables)
    opennmt.refuse_other_formats(document.values, "the config" if not document.places else str(source))
    overrides = opennmt.renamed(overrides, {})
    problems = Problems({path: place for path, place in document.places.items() if path[0] not in overrides})
    values = _plain(opennmt.renamed(document.values, problems.places) | overrides)
    allow_unknown = _is_true(values.pop("allow_unknown_keys", False))
    config = _validate(opennmt.adapt(values, options_of(_transform_names(values)), problems), problems)
    if config is not None:
        check_mix(config, problems)
        check_chains(config, problems)
        config = _without_unknown_keys(config, problems, allow_unknown)
    problems.raise_any()
    assert config is not None
    return config


def stored_config(values: Mapping[str, Any]) -> Config:
    """A config that a checkpoint holds. Its transforms are not looked at, so none of a user's code is imported."""
    problems = Problems()
    config = _validate(dict(values), problems)
    problems.raise_any()
    assert config is not None
    return config


def _is_true(value: Any) -> bool:
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError as error:
        raise ConfigError(f"allow_unknown_keys must be true or false, not {value!r}.") from error


def _plain(value: Any) -> Any:
    """Without nulls, which select the default, and with paths as strings."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [item if isinstance(item, str) else _plain_entry(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _plain_entry(entry: Any) -> Any:
    """In a list of transforms, `- bpe:` is `bpe` without options."""
    if isinstance(entry, Mapping) and list(entry.values()) == [None]:
        return next(iter(entry))
    return _plain(entry)


def _transform_names(values: dict[str, Any]) -> Iterator[str]:
    """Those that are listed anywhere in a config that is not yet validated."""
    corpora = values["data"].values() if isinstance(values.get("data"), dict) else []
    adapter: TypeAdapter[list[Any]] = TypeAdapter(TransformList)
    for level in (values, *(corpus for corpus in corpora if isinstance(corpus, dict))):
        with suppress(ValidationError):
            for entry in adapter.validate_python(level.get("transforms", [])):
                yield from entry if isinstance(entry, dict) else [entry]


def _validate(values: dict[str, Any], problems: Problems) -> Config | None:
    """The config. If some keys are invalid, a stand-in without them, so that the other checks can run as well."""
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        problems.add_invalid(error)
        places = [detail["loc"] for detail in error.errors() if detail["loc"]]
    _check_each_group(values, problems)
    bad = {place[0] for place in places} - {"data"}
    if bad & {"transforms", "schedule"} or ("data",) in places:
        return None
    data = dict(values["data"])
    for _, name, *inside in (place for place in places if place[0] == "data"):
        entry = data[name] if isinstance(data[name], dict) else {}
        fields = CorpusConfig.model_fields.keys() - ({"transforms", "split"} - set(inside))
        data[name] = {key: value for key, value in entry.items() if key not in fields} | {"src": []}
    # If keys still contradict each other, do without all that the other checks do not need.
    for left_out in (bad, bad | Config.model_fields.keys() - {"transforms", "schedule", "share_vocab"}):
        with suppress(ValidationError):
            return Config.model_validate({key: values[key] for key in values if key not in left_out} | {"data": data})
    return None


def _check_each_group(values: dict[str, Any], problems: Problems) -> None:
    """Pydantic skips the checks of several keys once anything has failed, so ask each group of keys on its own."""
    for group in Options.__subclasses__():
        if issubclass(Config, group):
            try:
                group.model_validate({key: values[key] for key in values if key in group.model_fields})
            except ValidationError as error:
                problems.add_invalid(error)


def _without_unknown_keys(config: Config, problems: Problems, allowed: bool) -> Config:
    unknown = unknown_keys(config)
    if not unknown:
        return config
    if not allowed:
        for path, advice in unknown.items():
            problems.add(path, advice if "?" in advice else f"{advice} -allow_unknown_keys ignores it.")
        return config
    log.warning("Ignoring unknown keys: %s", ", ".join(".".join(map(str, path)) for path in unknown))
    values = config.to_dict()
    for *inside, key in unknown:
        del (values["data"][inside[1]] if inside else values)[str(key)]
    return Config.model_validate(values)
