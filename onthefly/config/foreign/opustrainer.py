"""OpusTrainer's configs: datasets become corpora, stages a schedule, and modifiers a chain with options by stage."""

import logging
import math
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from onthefly.config.foreign.opustrainer_modifiers import (
    MODIFIERS,
    MergeModifier,
    Modifier,
    TagsModifier,
    Wish,
    read_modifiers,
    unfilled,
)
from onthefly.config.problems import KeyPath, Problems, suggest
from onthefly.config.schema import Config
from onthefly.config.yaml_file import Document

log = logging.getLogger(__name__)
KEYS = ("datasets", "stages", "modifiers", "num_fields", "trainer", "version")
NO_DETOKENIZERS = {"src_detokenizer": "none", "tgt_detokenizer": "none"}
MISSPELLED = 0.87  # the likeness of a key with one slip, and not of a name such as base_modifiers
UNTIL = "`until DATASET EPOCHS`, with a number or inf"


@dataclass(frozen=True)
class Stage:
    name: str
    weights: dict[str, float]  # the positive ones
    until: str
    epochs: float
    modifiers: dict[KeyPath, Modifier]

    @property
    def tags(self) -> TagsModifier | None:
        return next((each for each in self.modifiers.values() if isinstance(each, TagsModifier)), None)

    @property
    def merge(self) -> MergeModifier | None:
        merges = (each for each in self.modifiers.values() if isinstance(each, MergeModifier))
        return next((each for each in merges if each.probability), None)

    def wishes(self) -> list[Wish]:
        """Without `Merge`, which comes first and belongs to the corpus."""
        return [
            wish for each in self.modifiers.values() if not isinstance(each, MergeModifier) for wish in each.wishes()
        ]


def converted(document: Document, overrides: dict[str, Any], source: object) -> tuple[Document, dict[str, Any]]:
    """An OpusTrainer config in our keys, with the overrides in it. Any other config comes back as it is.

    Our own keys may stand beside its keys. `transforms` then follow the modifiers, and `data` adds corpora.
    """
    if not {"datasets", "stages"} <= document.values.keys():
        return document, overrides
    values = document.values | overrides
    problems = Problems({path: place for path, place in document.places.items() if path[0] not in overrides})
    folder = os.path.dirname(source) if isinstance(source, str | os.PathLike) else ""
    _check_keys(values, problems)
    stages = _read_stages(values, problems)
    problems.raise_any()
    stages = _reached(stages, problems)
    aligned = _is_aligned(values.get("num_fields"), stages, problems)
    chain = [*_chain(stages), *_retokenizing(stages, folder, problems)]
    problems.raise_any()

    theirs = {*KEYS, *map(str, values["stages"]), *_unused(values)}
    ours = {key: value for key, value in values.items() if key not in theirs}
    further = ours.get("transforms") or []
    data, schedule = _corpora(values["datasets"], stages, chain + (further if isinstance(further, list) else [further]))
    for entry in data.values():
        entry |= {"path_tsv": _beside(folder, entry["path_tsv"])} | ({"align_column": 3} if aligned else {})
    made: dict[str, Any] = {"bad_lines": "skip", "schedule": schedule[:-1]} | _output(stages, folder)
    made |= {"until": schedule[-1]} if math.isfinite(stages[-1].epochs) else {}
    _note(values, stages, aligned)
    places = problems.places | {
        ("data", *path[1:]): place for path, place in problems.places.items() if path[0] == "datasets"
    }
    return Document(made | ours | {"data": data | (ours.get("data") or {})}, places), {}


def _check_keys(values: Mapping[str, Any], problems: Problems) -> None:
    if str(values.get("version", 1)) != "1":
        problems.add(("version",), f"onthefly reads version 1 of OpusTrainer's configs, not {values['version']!r:.20}.")
    for key in ("schedule", "until"):
        if key in values:
            problems.add((key,), "stages already say when each stage ends. Remove this key.")
    if blank := unfilled(values.get("seed")):
        problems.add(("seed",), blank)
    if not isinstance(datasets := values["datasets"], dict) or not datasets:
        problems.add(("datasets",), "it must give each dataset a name and a file, as in `clean: clean.tsv.gz`.")
        problems.raise_any()
    for name, path in datasets.items():
        if not path or not isinstance(path, str | os.PathLike):
            problems.add(("datasets", name), unfilled(path) or f"it must be the path of one file, not {path!r:.60}.")
    if not isinstance(data := values.get("data") or {}, dict) or data.keys() & datasets.keys():
        problems.add(("data",), "beside datasets it may only add corpora with other names, such as a validation set.")


def _read_stages(values: Mapping[str, Any], problems: Problems) -> list[Stage]:
    common = read_modifiers(values.get("modifiers"), ("modifiers",), problems)
    if not isinstance(values["stages"], list) or not values["stages"]:
        problems.add(("stages",), "it must list the names of the stages, as in `stages: [start, end]`.")
        return []
    for key in _unused(values):
        if "modifiers" not in values and SequenceMatcher(None, key.lower(), "modifiers").ratio() > MISSPELLED:
            problems.add((key,), "unknown key, so these modifiers would be left out. Did you mean modifiers?")
    stages = []
    for number, name in enumerate(map(str, values["stages"])):
        path: KeyPath = (name,)
        mix, modifiers = values.get(name), common
        if mix is None or name in KEYS:
            problems.add(
                ("stages", number), f'there is no key "{name}" with this stage.{suggest(name, _unused(values))}'
            )
            continue
        if isinstance(mix, dict):
            for key in sorted(mix.keys() - {"mix", "modifiers"}):
                problems.add((name, key), "unknown key. A stage has mix and modifiers.")
            if "modifiers" in mix:
                modifiers = read_modifiers(mix["modifiers"], (name, "modifiers"), problems)
            mix, path = mix.get("mix"), (name, "mix")
        _check_modifiers(modifiers, problems)
        if found := _read_mix(mix, path, list(values["datasets"]), problems):
            stages.append(Stage(name, *found, modifiers))
    return stages


def _read_mix(
    mix: Any, path: KeyPath, datasets: list[str], problems: Problems
) -> tuple[dict[str, float], str, float] | None:
    """The positive weights, and the dataset and the epochs that end the stage."""
    if not isinstance(mix, list) or not mix:
        problems.add(path, f"it must be a list of `DATASET WEIGHT` that ends in {UNTIL}.")
        return None
    weights, before = defaultdict[str, float](float), len(problems.found)
    for number, line in enumerate(mix[:-1]):
        name, *rest = str(line).split() or [""]
        if not isinstance(line, str) or len(rest) != 1 or not 0 <= _number(rest[0]) < math.inf:
            problems.add((*path, number), f"{line!r:.60} is not a dataset and a weight, such as `clean 0.8`.")
        elif name not in datasets:
            problems.add((*path, number), f'there is no dataset "{name}".{suggest(name, datasets)}')
        elif _number(rest[0]):
            weights[name] += _number(rest[0])
    match str(mix[-1]).split():
        case ["until", name, epochs] if _number(epochs) >= 0:
            if name in weights:
                return dict(weights), name, _number(epochs)
            if len(problems.found) == before:
                message = f'the stage would never end: it has no weight for "{name}".{suggest(name, weights)}'
                problems.add((*path, len(mix) - 1), message)
        case _:
            problems.add((*path, len(mix) - 1), f"a stage must end in {UNTIL}, not in {mix[-1]!r:.60}.")
    return None


def _number(word: str) -> float:
    with suppress(ValueError):
        return float(word)
    return math.nan


def _check_modifiers(modifiers: Mapping[KeyPath, Modifier], problems: Problems) -> None:
    seen: list[Modifier] = []
    for path, modifier in modifiers.items():
        if isinstance(modifier, MergeModifier | TagsModifier) and type(modifier) in map(type, seen):
            problems.add(path, "a stage can have this modifier only once. Remove one.")
        elif any(isinstance(each, TagsModifier) and each.models("") for each in seen):
            problems.add(
                path, "it would spoil the alignments that Tags has made for its spm_vocab. Put it before Tags."
            )
        seen.append(modifier)


def _reached(stages: Sequence[Stage], problems: Problems) -> list[Stage]:
    """Without the stages of no epochs, and those after an endless one."""
    endless = next((number for number, stage in enumerate(stages) if math.isinf(stage.epochs)), len(stages))
    if not (reached := [stage for stage in stages[: endless + 1] if stage.epochs]):
        problems.add(("stages",), "every stage ends after 0 epochs. Give one more.")
        problems.raise_any()
    return reached


def _is_aligned(num_fields: Any, stages: Sequence[Stage], problems: Problems) -> bool:
    has_tags = any(stage.tags for stage in stages)
    if num_fields is not None and str(num_fields) not in ("2", "3"):
        problems.add(
            ("num_fields",),
            f"onthefly reads 2 columns, or 3 with alignments, not {num_fields!r:.20}. "
            "For others, such as weights, write a config with `data` and `fields`.",
        )
    elif has_tags and str(num_fields) == "2":
        problems.add(("num_fields",), "Tags needs the alignments in the third column. Set it to 3.")
    return has_tags or str(num_fields) == "3"


def _chain(stages: Sequence[Stage]) -> list[dict[str, dict[str, Any]]]:
    """One list of transforms that has each stage's in their order. In the other stages a step is switched off."""
    steps: list[tuple[str, dict[int, dict[str, Any]]]] = []
    for number, stage in enumerate(stages):
        place = 0
        for name, options in stage.wishes():
            found = next((later for later in range(place, len(steps)) if steps[later][0] == name), None)
            if found is None:
                steps.insert(found := place, (name, {}))
            steps[found][1][number], place = options, found + 1
    chain = []
    for name, used in steps:
        usual = next(iter(used.values()))
        off = usual | {"prob": 0.0} if "prob" in usual else NO_DETOKENIZERS
        chain.append({name: _by_stage([used.get(number, off) for number in range(len(stages))])})
    return chain


def _by_stage(options: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each option with a list of its values, unless they are all the same."""
    lists = {key: [each[key] for each in options] for key in options[0]}
    return {key: values[0] if values.count(values[0]) == len(values) else values for key, values in lists.items()}


def _retokenizing(stages: Sequence[Stage], folder: str, problems: Problems) -> list[dict[str, dict[str, Any]]]:
    """The last step, if `Tags` has SentencePiece models."""
    options = {
        number: stage.tags.detokenizers | stage.tags.models(folder)
        for number, stage in enumerate(stages)
        if stage.tags and stage.tags.models(folder)
    }
    for number, stage in enumerate(stages if options else []):
        if number not in options:
            problems.add(
                (stage.name,),
                "other stages give alignments between pieces, but this one would not. Give it `Tags: 0` with the same "
                "spm_vocab_src and spm_vocab_trg.",
            )
    return [{"retokenize": _by_stage(list(options.values()))}] if options else []


def _corpora(
    datasets: Mapping[str, Any], stages: Sequence[Stage], chain: list[Any]
) -> tuple[dict[str, dict[str, Any]], list[dict[str, Any]]]:
    """The corpora, and where each stage ends. A corpus has fixed groups of lines, so each `Merge` needs its own."""
    data: dict[str, dict[str, Any]] = {}
    names: dict[tuple[str, str], str] = {}
    schedule = []
    for number, stage in enumerate(stages):
        merge = [{wish.name: wish.options} for wish in stage.merge.wishes()] if stage.merge else []
        for dataset, weight in stage.weights.items():
            name = names.setdefault(
                (dataset, repr(merge)), f"{dataset} in {stage.name}" if dataset in data else dataset
            )
            entry = {"path_tsv": datasets[dataset], "split": "train", "transforms": merge + chain}
            data.setdefault(name, entry | {"weight": [0.0] * len(stages)})["weight"][number] = weight
        schedule.append({"corpus": names[stage.until, repr(merge)], "epochs": stage.epochs})
    return data, schedule


def _beside(folder: str, path: str | os.PathLike[str]) -> str:
    return str(path) if "://" in str(path) or str(path).startswith("~") else os.path.join(folder, path)


def _output(stages: Sequence[Stage], folder: str) -> dict[str, bool]:
    """`Tags` writes text, with alignments only if it has the models whose pieces they count."""
    tags = next((stage.tags for stage in stages if stage.tags), None)
    return {} if tags is None else {"stream_pieces" if tags.models(folder) else "stream_alignments": False}


def _unused(values: Mapping[str, Any]) -> list[str]:
    """The keys with a stage that is not listed, or with modifiers for an alias to refer to."""

    def is_theirs(value: Any) -> bool:
        if isinstance(value, list):
            return any(map(is_theirs, value))
        if isinstance(value, dict):
            return "mix" in value or next(iter(value), None) in MODIFIERS
        return False

    def is_mix(value: Any) -> bool:
        return isinstance(value, list) and any(str(line).startswith("until ") for line in value)

    listed = {*KEYS, *Config.model_fields, *map(str, values["stages"])}
    return [key for key, value in values.items() if key not in listed and (is_theirs(value) or is_mix(value))]


def _note(values: Mapping[str, Any], stages: Sequence[Stage], aligned: bool) -> None:
    drawn, reached = {name for stage in stages for name in stage.weights}, {stage.name for stage in stages}
    notes = {
        "it is never run: pipe `onthefly stream` into it": ["trainer"] if values.get("trainer") else [],
        "not among the stages": _unused(values),
        "never reached": [str(name) for name in values["stages"] if str(name) not in reached],
        "never drawn from": [f"datasets.{name}" for name in values["datasets"] if name not in drawn],
    }
    if noted := [f"{', '.join(keys)} ({reason})" for reason, keys in notes.items() if keys]:
        log.warning("No effect here: %s.", "; ".join(noted))
    if not aligned and values.get("num_fields") is None:
        log.warning("Only two columns are read. If the datasets have alignments to pass on, add -num_fields 3.")
