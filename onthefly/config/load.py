"""`load_config`: from a file or a dict to a `Config`, or to one error that lists every problem."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from onthefly.chain.registry import options_of
from onthefly.config import directions
from onthefly.config.checks import check_chains, check_mix, check_transform_names, unknown_keys
from onthefly.config.foreign import eole, opennmt
from onthefly.config.idle_options import warn_of_idle_options
from onthefly.config.problems import KeyPath, Problems
from onthefly.config.schema import Config
from onthefly.config.stream import CorpusConfig, TransformList, transform_names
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
    values = _plain(eole.flattened(opennmt.renamed(document.values, problems.places) | overrides, problems))
    values = directions.expanded(values, problems)
    allow_unknown = _is_true(values.pop("allow_unknown_keys", False))
    in_use = {name: options_of(names) for name, names in transform_names(values).items()}
    config = _validate(opennmt.adapt(values, set().union(*in_use.values()), problems), problems)
    if config is not None:
        check_mix(config, problems)
        check_chains(config, problems)
        check_transform_names(config, problems)
        config = _without_unknown_keys(config, unknown_keys(config, in_use), problems, allow_unknown)
    problems.raise_any()
    assert config is not None
    warn_of_idle_options(config)
    directions.warn_of_missing_tags(config)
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


def _validate(values: dict[str, Any], problems: Problems) -> Config | None:
    """The config. If some keys are invalid, a stand-in without them, so that the other checks can run as well."""
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        problems.add_invalid(error)
        places = [detail["loc"] for detail in error.errors() if detail["loc"]]
    _check_each_group(values, problems)
    if ("data",) in places:
        return None
    bad = {place[0] for place in places}
    problems.stages_unknown = "schedule" in bad
    data = dict(values["data"])
    for _, name, *inside in (place for place in places if place[0] == "data"):
        data[name] = _corpus_stand_in(data[name], tuple(inside[:1]))
    mended = {"data": data, "transforms": _valid_entries(values.get("transforms", []))}
    # If keys still contradict each other, do without all that the other checks do not need.
    for left_out in (bad, bad | Config.model_fields.keys() - {"schedule", "share_vocab"}):
        with suppress(ValidationError):
            return Config.model_validate({key: values[key] for key in values if key not in left_out} | mended)
    return None


def _corpus_stand_in(entry: Any, bad: KeyPath) -> dict[str, Any]:
    """With what the checks of its chain look at, and a path of a format that has `fields`."""
    if not isinstance(entry, dict):
        return {"path_tsv": "-"}
    left_out = CorpusConfig.known_keys() - ({"split", "fields", "path_sco"} - set(bad))
    own = {"transforms": _valid_entries(entry["transforms"])} if "transforms" in entry else {}
    return {key: value for key, value in entry.items() if key not in left_out} | own | {"path_tsv": "-"}


def _valid_entries(transforms: Any) -> list[Any]:
    """An invalid one gives way to one that lists nothing, so that the others keep their places."""
    adapter: TypeAdapter[list[Any]] = TypeAdapter(TransformList)
    entries = []
    for entry in transforms if isinstance(transforms, list) else [transforms]:
        try:
            entries += adapter.validate_python([entry])
        except ValidationError:
            entries.append({})
    return entries


def _check_each_group(values: dict[str, Any], problems: Problems) -> None:
    """Pydantic skips the checks of several keys once anything has failed, so ask each group of keys on its own."""
    for group in Options.__subclasses__():
        if issubclass(Config, group):
            try:
                group.model_validate({key: values[key] for key in values if key in group.model_fields})
            except ValidationError as error:
                problems.add_invalid(error)


def _without_unknown_keys(config: Config, unknown: dict[KeyPath, str], problems: Problems, allowed: bool) -> Config:
    if not unknown:
        return config
    if not allowed:
        for path, advice in unknown.items():
            problems.add(path, advice if "?" in advice else f"{advice} -allow_unknown_keys ignores it.")
        return config
    log.warning(
        "Ignoring unknown keys: %s", ", ".join(".".join(map(str, problems.as_written(path))) for path in unknown)
    )
    values = config.to_dict()
    for *inside, key in unknown:
        del (values["data"][inside[1]] if inside else values)[str(key)]
    return Config.model_validate(values)
