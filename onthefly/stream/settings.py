"""Digests of the settings that shape the batches, by which a state and the other ranks notice a change."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from onthefly.buckets.plan import Plan
from onthefly.buckets.recipe import digest
from onthefly.chain.step import Step, short
from onthefly.config.schema import Split
from onthefly.config.stream import UntilEpochs

# Stored states hold digests of these lists. A new key is appended to its group only where it is set.
BATCH_KEYS = (
    "model_task batch_type batch_size batch_size_multiple bucket_size pack src_seq_length_trunc tgt_seq_length_trunc"
)
MIX_KEYS = "mixing_temperature weight_unit epochs shuffle_block"


class Settings:
    """Paths play no part in the digests: files count by their content."""

    def __init__(self, plan: Plan, split: Split) -> None:
        self._plan, self._split, self._names = plan, split, plan.config.names(split)
        self._by_stage: dict[int, dict[str, str]] = {}

    def of_stage(self, stage: int) -> dict[str, str]:
        """A digest of each group of settings. They are kept, because every saved state has them."""
        if stage not in self._by_stage:
            self._by_stage[stage] = self._digests(stage, whole_files=True)
        return self._by_stage[stage]

    def changed(self, stage: int, stored: Mapping[str, str]) -> list[str]:
        """The groups that differ from the stored ones. States of release 0.1 know less of the user's code."""
        differing = [group for group, value in self.of_stage(stage).items() if stored.get(group) != value]
        earlier = self._digests(stage, whole_files=False) if differing else {}
        return [group for group in differing if stored.get(group) != earlier[group]]

    def _digests(self, stage: int, whole_files: bool) -> dict[str, str]:
        plan, config, names, files = self._plan, self._plan.config, self._names, self._file_digests
        code = {name: own.files if whole_files else own.definition for name, own in plan.code.items()}

        def described(step: Step) -> Any:
            values = step.options.model_dump(mode="json", exclude_defaults=True)
            parts = step.label, code.get(step.name), {key: files.get(str(v), v) for key, v in values.items()}
            return (*parts, step.kind.revision) if step.kind.revision else parts

        mixing = config.mixing
        groups = {
            "weights": [(name, config.data[name].weight_at(stage)) for name in names],
            "mixing": [(short(mixing), code[mixing]) if whole_files and mixing in code else mixing]
            + [getattr(config, key) for key in MIX_KEYS.split()]
            + [(name, "in order") for name in names if not config.data[name].shuffle]
            + [(name, "shuffle_shards", window) for name in names if (window := config.data[name].shuffle_shards)],
            "transforms": sorted(
                json.dumps([name, config.is_reversed(name), [*map(described, plan.steps[name][stage])]], sort_keys=True)
                for name in names
            ),
            "vocabulary": [self._vocabulary_digest, config.decoder_start_token],
            "batching": [getattr(config, key) for key in BATCH_KEYS.split()]
            + [self._split == "valid" and config.valid_batch_size]
            + [config.pack_mode] * (config.pack_mode != "whole")
            + ["fixed_shape"] * config.fixed_shape,
        }
        return {group: digest(value) for group, value in groups.items()}

    @cached_property
    def _vocabulary_digest(self) -> str:
        return digest([vocabulary.tokens for vocabulary in self._plan.vocabs if vocabulary.tokens])

    @cached_property
    def _file_digests(self) -> dict[str, str]:
        return {path: hashlib.sha256(content).hexdigest() for path, content in self._plan.assets.files.items()}


def fingerprint(plan: Plan) -> dict[str, str]:
    """What must be the same on every rank."""
    config, settings = plan.config, Settings(plan, "train")
    stages = [settings.of_stage(stage) for stage in range(config.stages)]
    return (
        {group: digest([digests[group] for digests in stages]) for group in stages[0]}
        | {key: str(getattr(config, key)) for key in ("seed", "accum_count", "accum_steps")}
        | {"schedule": schedule_digest(config.schedule)}
        | {f'corpus "{name}"': corpus.digest for name, corpus in plan.corpora.items()}
    )


def ending_digest(entry: int | UntilEpochs | None) -> str:
    """Only an ending in epochs shapes its stage's buckets. The spelling is part of the state's format."""
    return digest(f"corpus={entry.corpus!r} epochs={entry.epochs!r}" if isinstance(entry, UntilEpochs) else "None")


def schedule_digest(schedule: Sequence[int | UntilEpochs]) -> str:
    """The spelling is part of the state's format, whatever the class is called."""
    entries = (
        str(entry) if isinstance(entry, int) else f"UntilEpochs(corpus={entry.corpus!r}, epochs={entry.epochs!r})"
        for entry in schedule
    )
    return digest(f"[{', '.join(entries)}]")
