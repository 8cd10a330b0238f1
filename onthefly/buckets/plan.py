"""All that a stream depends on, in one object that any process can be given."""

import hashlib
import inspect
import json
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, get_args

from onthefly.chain import registry
from onthefly.chain.assets import Assets
from onthefly.chain.step import Step
from onthefly.config.chains import steps_of
from onthefly.config.schema import Config, Split
from onthefly.corpus.corpus import Corpus, open_corpus
from onthefly.tokens.scheme import Pair
from onthefly.tokens.vocabulary import Vocabulary

log = logging.getLogger(__name__)
BATCH_KEYS = (
    "model_task batch_type batch_size batch_size_multiple bucket_size pack src_seq_length_trunc tgt_seq_length_trunc"
)
MIX_KEYS = "mixing mixing_temperature weight_unit epochs shuffle_block"


@dataclass(frozen=True)
class Plan:
    config: Config
    corpora: dict[str, Corpus]
    assets: Assets
    vocabularies: Pair[Vocabulary] | None = None  # None until they are loaded
    sizes: dict[str, int] = field(default_factory=dict)  # an epoch, in lines or in joined groups of them
    folder: str = field(default_factory=os.getcwd)  # what the config's paths are relative to

    @staticmethod
    def open(config: Config, vocabs: Pair[Vocabulary] | None = None, assets: Assets | None = None) -> "Plan":
        """Index the corpora and load the vocabularies. Given ones are kept, with any new reserved tokens appended."""
        from onthefly.buckets.pipeline import Pipeline  # both work on a plan that is not yet complete
        from onthefly.vocab.loading import extended, load_vocabularies

        plan = Plan.without_vocabulary(config, assets)
        plan = replace(plan, vocabularies=load_vocabularies(plan) if vocabs is None else extended(plan, vocabs))
        # Making each transform once finds its mistakes now, and gathers its files in `assets`.
        for split in get_args(Split):
            pipeline = Pipeline(plan, config.names(split), split)
            plan.sizes.update({name: pipeline.size(name) for name in config.names(split)})
        _ = plan.code  # read now, while the files hold the code that was imported
        return plan

    @staticmethod
    def without_vocabulary(config: Config, assets: Assets | None = None) -> "Plan":
        corpora = {name: open_corpus(name, config.data[name], config) for name in sorted(config.data)}
        for name, entry in config.data.items():
            if not config.has_target and entry.parallel and entry.path_tgt != entry.path_src:
                log.warning('corpus "%s": model_task: lm reads only the source side.', name)
        return Plan(config, corpora, assets or Assets())

    @property
    def vocabs(self) -> Pair[Vocabulary]:
        assert self.vocabularies is not None
        return self.vocabularies

    @cached_property
    def steps(self) -> dict[str, list[list[Step]]]:
        """Each corpus's chain in each stage."""
        stages = range(self.config.stages)
        return {name: [steps_of(self.config, name, stage) for stage in stages] for name in sorted(self.config.data)}

    def all_steps(self) -> Iterator[Step]:
        return (step for stages in self.steps.values() for steps in stages for step in steps)

    @cached_property
    def reserved(self) -> list[str]:
        added = {token for step in self.all_steps() for token in step.kind.reserves(step.options)}
        return list(dict.fromkeys([*self.config.default_specials, *sorted(added)]))

    @cached_property
    def code(self) -> dict[str, str]:
        """A digest of the source of each transform that is the user's own."""
        return {
            step.name: source_digest(step.name) for step in self.all_steps() if step.name not in registry.built_in()
        }

    def settings(self, split: Split, stage: int) -> dict[str, str]:
        """A digest of each group of settings that shapes the batches in a stage. Paths play no part in them."""
        config, names = self.config, self.config.names(split)
        files, code = self._file_digests, self.code

        def described(step: Step) -> Any:
            values = step.options.model_dump(mode="json", exclude_defaults=True)
            return step.label, code.get(step.name), {key: files.get(str(v), v) for key, v in values.items()}

        groups = {
            "weights": [(name, config.data[name].weight_at(stage)) for name in names],
            "mixing": [getattr(config, key) for key in MIX_KEYS.split()]
            + [(name, "in order") for name in names if not config.data[name].shuffle],
            "transforms": sorted(
                json.dumps([name, config.is_reversed(name), [*map(described, self.steps[name][stage])]], sort_keys=True)
                for name in names
            ),
            "vocabulary": [self._vocabulary_digest, config.decoder_start_token],
            "batching": [getattr(config, key) for key in BATCH_KEYS.split()]
            + [split == "valid" and config.valid_batch_size],
        }
        return {group: digest(value) for group, value in groups.items()}

    def fingerprint(self) -> dict[str, str]:
        """What must be the same on every rank."""
        config = self.config
        stages = [self.settings("train", stage) for stage in range(config.stages)]
        return (
            {group: digest([settings[group] for settings in stages]) for group in stages[0]}
            | {key: str(getattr(config, key)) for key in ("seed", "schedule", "accum_count", "accum_steps")}
            | {f'corpus "{name}"': corpus.digest for name, corpus in self.corpora.items()}
        )

    @cached_property
    def _vocabulary_digest(self) -> str:
        return digest([vocabulary.tokens for vocabulary in self.vocabularies or ()])

    @cached_property
    def _file_digests(self) -> dict[str, str]:
        return {path: hashlib.sha256(content).hexdigest() for path, content in self.assets.files.items()}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def source_digest(transform: str) -> str:
    kind = registry.find(transform)
    try:
        return digest(inspect.getsource(getattr(kind, "function", kind)))
    except (OSError, TypeError):
        return ""
