"""From a corpus's list of transforms to steps whose options are looked up and validated."""

from functools import cache
from typing import Any

from pydantic import ValidationError

from onthefly.chain import registry
from onthefly.chain.step import Step, short
from onthefly.config.foreign.opennmt import LACKING_TRANSFORMS
from onthefly.config.problems import KeyPath, Problems, suggest
from onthefly.config.schema import Config
from onthefly.errors import ConfigError
from onthefly.options import Options
from onthefly.tokens.scheme import Pair

# What describes a side's tokenizer goes with its language. How much to sample stays with the role.
MODEL_OPTIONS = ("subword_model", "subword_type", "subword_vocab", "vocab_threshold", "onmttok_kwargs")


def listed(config: Config, corpus: str) -> list[tuple[str, dict[str, Any], KeyPath]]:
    """The name, the inline options and the place of each transform of a corpus."""
    path: KeyPath = ("transforms",) if config.data[corpus].transforms is None else ("data", corpus, "transforms")
    return [
        (name, inline or {}, (*path, number))
        for number, entry in enumerate(config.transforms_of(corpus))
        for name, inline in (entry if isinstance(entry, dict) else {entry: None}).items()
    ]


def steps_of(config: Config, corpus: str, stage: int, problems: Problems | None = None) -> list[Step]:
    """The chain of a corpus in one stage. Problems are raised, unless there is a collector for them."""
    return StepFinder(config, problems).in_stage(corpus, stage)[0]


def languages_of(config: Config, corpus: str) -> Pair[str]:
    """The languages of a corpus as it is read, so after `reverse`. One that is not named is empty."""
    found = (_look_up(config, corpus, key, {}, ()) for key in ("src_lang", "tgt_lang"))
    return Pair(*(str(hit[0]) if hit else "" for hit in found))


class StepFinder:
    """Finds the chains of many corpora. Equal steps are validated once, and are one object."""

    def __init__(self, config: Config, problems: Problems | None = None) -> None:
        self._config, self._problems = config, problems
        self._aligned = any(entry.aligned for entry in config.data.values())
        self._find, self._steps = cache(registry.find), dict[str, Step]()

    def stages(self, corpus: str) -> list[list[Step]]:
        """The chain of a corpus in each stage. Stages with equal chains have the same list."""
        first, varies = self.in_stage(corpus, 0)
        if not varies:
            return [first] * self._config.stages
        chains = [first, *(self.in_stage(corpus, stage)[0] for stage in range(1, self._config.stages))]
        known: dict[tuple[str, ...], list[Step]] = {}
        return [known.setdefault(tuple(step.key for step in steps), steps) for steps in chains]

    def in_stage(self, corpus: str, stage: int) -> tuple[list[Step], bool]:
        """The chain in one stage, and whether it may be another in others."""
        config, found = self._config, self._problems or Problems()
        steps, varies = list[Step](), False
        for name, inline, path in listed(config, corpus):
            if (declared := self._options_of(name, inline, path, found)) is None:
                continue
            place = (*path, name)
            given = {key: hit for key in declared.model_fields if (hit := _look_up(config, corpus, key, inline, place))}
            written = {key: value for key, (value, _) in given.items()}
            values = _at_stage(declared, written, stage, config.stages)
            varies |= values is not written
            if self._aligned and "whitespace" in declared.model_fields and name in registry.built_in():
                values.setdefault("whitespace", "collapse")  # alignments link words
            try:
                steps.append(self._step(name, sum(short(step.name) == short(name) for step in steps), values))
            except ValidationError as error:
                _report(error, given, place, corpus, found)
        if self._problems is None:
            found.raise_any()
        return steps, varies

    def _options_of(self, name: str, inline: dict[str, Any], path: KeyPath, found: Problems) -> type[Options] | None:
        try:
            declared = self._find(name).Options
        except ConfigError as error:
            lacking = f"onthefly does not have OpenNMT-py's {name}. docs/transforms.md shows how to write your own."
            found.add(path, lacking if name in LACKING_TRANSFORMS.split() else str(error))
            return None
        for key in inline.keys() - declared.model_fields.keys():
            options = ", ".join(declared.model_fields) or "none"
            found.add((*path, name, key), f"no such option.{suggest(key, declared.model_fields)} {name} has {options}.")
        return declared

    def _step(self, name: str, occurrence: int, values: dict[str, Any]) -> Step:
        key = repr((name, occurrence, values))
        if key not in self._steps:
            checked = self._find(name).Options(**values).model_dump(mode="json", exclude_unset=True)
            self._steps[key] = Step(name, occurrence, checked)
        return self._steps[key]


def _look_up(
    config: Config, corpus: str, key: str, inline: dict[str, Any], path: KeyPath
) -> tuple[Any, KeyPath] | None:
    """An option's value and its place: inline, else on the corpus, else at the top level."""
    side, _, stem = key.partition("_")
    opposite = {"src": f"tgt_{stem}", "tgt": f"src_{stem}"}.get(side, key)
    swapped = (stem == "lang" and config.is_reversed(corpus)) or (
        stem in MODEL_OPTIONS and config.reverse and config.has_target
    )
    keys = [opposite if swapped else key]
    if config.share_vocab and keys[0] in ("tgt_subword_model", "tgt_subword_type", "tgt_onmttok_kwargs"):
        keys.append(f"src_{stem}")
    top = dict(config.model_extra or {})
    if "src_subword_type" in config.model_fields_set:
        top["src_subword_type"] = config.src_subword_type
    levels: list[tuple[dict[str, Any], KeyPath]] = [
        (inline, path),
        (config.data[corpus].model_extra or {}, ("data", corpus)),
        (top, ()),
    ]
    hits = ((level[name], (*place, name)) for name in keys for level, place in levels if level.get(name) is not None)
    return next(hits, None)


def _at_stage(declared: type[Options], values: dict[str, Any], stage: int, stages: int) -> dict[str, Any]:
    """A list that the option itself would not take has one value for each stage, as `weight` has."""
    lists = {key for key, value in values.items() if isinstance(value, list) and len(value) == stages > 1}
    if lists:
        try:
            declared(**values)
        except ValidationError as error:
            lists &= {detail["loc"][0] for detail in error.errors() if detail["loc"]}
            return {key: value[stage] if key in lists else value for key, value in values.items()}
    return values


def _report(
    error: ValidationError, given: dict[str, tuple[Any, KeyPath]], path: KeyPath, corpus: str, problems: Problems
) -> None:
    for detail in error.errors():
        key = str(detail["loc"][0]) if detail["loc"] else ""
        message = detail["msg"].removeprefix("Value error, ").rstrip(".")
        if detail["type"] == "missing":
            problems.add(path, f'corpus "{corpus}" needs {key}. Set it inline, on the corpus or at the top level.')
        elif key not in given:
            problems.add(path, f"{message}.")
        elif not (problems.stages_unknown and isinstance(detail["input"], list)):
            hint = " A list needs one value for each stage of schedule; put quotes around text in brackets."
            hint = hint if isinstance(detail["input"], list) else ""
            problems.add(given[key][1], f"{message[0].lower()}{message[1:]}, not {detail['input']!r:.80}.{hint}")
