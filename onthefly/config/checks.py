"""Checks that span several parts of a config."""

import logging
from collections.abc import Mapping, Sequence

from onthefly.chain import registry
from onthefly.chain.registry import options_of
from onthefly.chain.step import Step, check_chain, distinct
from onthefly.chain.transform import Joiner
from onthefly.config.chains import StepFinder, listed
from onthefly.config.problems import KeyPath, Problems, suggest
from onthefly.config.schema import Config
from onthefly.config.stream import CorpusConfig, UntilEpochs
from onthefly.errors import ConfigError
from onthefly.wording import counted

log = logging.getLogger(__name__)


def check_mix(config: Config, problems: Problems) -> None:
    training = config.names("train")
    if not training:
        problems.add(("data",), "there is no training corpus. Add one, as in `news: {path_src: a.en, path_tgt: a.de}`.")
        return
    if problems.stages_unknown:
        return
    uneven = [name for name, entry in config.data.items() if len(entry.weight) not in (1, config.stages)]
    for name in uneven:
        problems.add(
            ("data", name, "weight"),
            f"{len(config.data[name].weight)} weights, but schedule makes {counted(config.stages, 'stage')}. "
            "Give one weight, or one for each stage.",
        )
    for stage, end in enumerate([] if uneven else [*config.schedule, None]):
        active = [name for name in training if config.data[name].weight_at(stage)]
        if not active:
            problems.add(("data",), f"every corpus has weight 0 in stage {stage}. Give one a weight.")
        elif isinstance(end, UntilEpochs) and end.corpus not in active:
            problems.add(
                ("schedule", stage),
                f'stage {stage} would never end: "{end.corpus}" is not a training corpus with a weight in it.'
                + suggest(end.corpus, active),
            )


def check_chains(config: Config, problems: Problems) -> None:
    finder = StepFinder(config, problems)
    for name, entry in config.data.items():
        if entry.aligned and (config.pack or not config.has_target):
            problems.add(("data", name, "path_align"), "alignments do not go with pack or model_task: lm. Remove one.")
        try:
            stages = finder.stages(name)
            check_chain(stages, entry.aligned)
            if entry.shuffle_shards and stages[0] and issubclass(stages[0][0].kind, Joiner):
                raise ConfigError(f"{stages[0][0].name} does not go with shuffle_shards. Remove one.")
            for steps in distinct(stages):
                _check_fields(steps, entry)
        except ConfigError as error:
            problems.add(listed(config, name)[0][2][:-1], f'corpus "{name}": {error}')


def _check_fields(steps: Sequence[Step], entry: CorpusConfig) -> None:
    """A validation set inherits the top-level transforms, and would otherwise fail only when it is first read."""
    for step in steps:
        for field in step.kind.needs_fields(step.options):
            if field not in entry.field_names:
                raise ConfigError(
                    f'{step.name} needs the field "{field}". Add it to the fields of the corpus, or give the corpus '
                    "transforms of its own."
                )
        if step.is_users:  # it may set any field
            return


def check_transform_names(config: Config, problems: Problems) -> None:
    """Refuse a name that two transforms have, and warn of a user's option that a key of the config hides."""
    installed = registry.installed()
    hidden: dict[tuple[str, str], None] = {}
    for corpus, entry in config.data.items():
        keys = (config.model_fields_set & Config.model_fields.keys()) - (entry.model_extra or {}).keys()
        keys |= entry.model_fields_set & CorpusConfig.known_keys()
        for name, inline, path in listed(config, corpus):
            if name not in registry.built_in():
                hidden |= {(name, key): None for key in sorted(keys & options_of([name]) - inline.keys())}
            elif other := installed.get(name):
                problems.add(
                    path, f'"{name}" is built in, but a package offers {other} by that name. Rename its entry point.'
                )
    for name, key in hidden:
        if key != "src_subword_type":  # the one key that is an option as well
            log.warning(
                "%s is a key of the config, so it does not reach the transform %s. "
                'To set that option, write {"%s": {%s: VALUE}} among the transforms.',
                *(key, name, name, key),
            )


def unknown_keys(config: Config, in_use: Mapping[str | None, set[str]]) -> dict[KeyPath, str]:
    """Keys that are neither fields nor options, each with advice. Warns of options whose transform is not in use.

    `in_use` has the options of each corpus's transforms.
    """
    owners: dict[str, list[str]] = {}
    for transform, kind in registry.built_in().items():
        for key in kind.Options.model_fields:
            owners.setdefault(key, []).append(transform)
    in_use = {name: in_use[name] | set(entry.format.borrowed) for name, entry in config.data.items()}
    levels = [((), config, set().union(*(in_use[name] for name in config.data)))] + [
        (("data", name), entry, in_use[name]) for name, entry in config.data.items()
    ]
    unknown: dict[KeyPath, str] = {}
    inert: dict[str, dict[str, None]] = {}
    top_keys, corpus_keys = set(Config.model_fields), CorpusConfig.known_keys()
    for path, level, used in levels:
        own_keys, other_keys = (corpus_keys, top_keys) if path else (top_keys, corpus_keys)
        for key in level.model_extra or {}:
            if key in used or key in ("src_lang", "tgt_lang"):  # which BLEU and `translate` read too
                continue
            if key in owners:
                where = f' on corpus "{path[1]}"' if path else ""
                inert.setdefault(" or ".join(owners[key][:3]), {})[key + where] = None
            elif key in other_keys:
                unknown[(*path, key)] = f"this key belongs {'at the top level' if path else 'on a corpus'}."
            else:
                unknown[(*path, key)] = f"unknown key.{suggest(key, {*own_keys, *owners, *used})}"
    for transforms, keys in inert.items():
        log.warning("No effect without the transform %s: %s", transforms, ", ".join(list(keys)[:8]))
    return unknown
