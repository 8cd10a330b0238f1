"""Digests of the settings that shape the batches, by which a state and the other ranks notice a change."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from onthefly.buckets.plan import Plan
from onthefly.buckets.recipe import digest
from onthefly.chain.step import Step, keeper, short
from onthefly.config.schema import Split
from onthefly.config.stream import UntilEpochs
from onthefly.corpus.corpus import Corpus
from onthefly.subwords.joining import NEWLINE

# Stored states hold digests of these lists. A new key is appended to its group only where it is set.
BATCH_KEYS = (
    "model_task batch_type batch_size batch_size_multiple bucket_size pack src_seq_length_trunc tgt_seq_length_trunc"
)
MIX_KEYS = "mixing_temperature weight_unit epochs shuffle_block"
WHITE_SPACE = "white space that the tokenizer gets"
DROPS = "lines that dedup and decontaminate look for"
# Between lines that each begin with 0xFF: what splitting into words loses, or what may spell a special token.
IRREGULAR = re.compile(rb"[\r\n<\[]|  |\xff | \xff")
LINES_AT_ONCE = 256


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
        now = self.of_stage(stage)
        differing = [
            group for group in dict.fromkeys([*now, WHITE_SPACE, DROPS]) if stored.get(group) != now.get(group)
        ]
        earlier = self._digests(stage, whole_files=False) if differing else {}
        differing = [group for group in differing if stored.get(group) != earlier.get(group)]
        if WHITE_SPACE in differing and WHITE_SPACE not in stored and self._words_were_enough():
            differing.remove(WHITE_SPACE)
        return differing

    def _words_were_enough(self) -> bool:
        """Whether keeping white space gives the very ids that the words gave when a state was saved without it."""
        plan, names = self._plan, list(filter(self._plan.keeps_whitespace, self._names))
        chains = [steps for name in names for steps in plan.steps[name]]
        if not all(
            step is None or step.kind.Options.model_fields["whitespace"].default == "keep"
            for step in map(keeper, chains)
        ):
            return False
        if any(step.is_users or NEWLINE in step.kind.reserves(step.options) for steps in chains for step in steps):
            return False
        return all(_is_regular(plan.corpora[name]) for name in names)

    def _digests(self, stage: int, whole_files: bool) -> dict[str, str]:
        plan, config, names, files = self._plan, self._plan.config, self._names, self._file_digests
        code = {name: own.files if whole_files else own.definition for name, own in plan.code.items()}

        def described(step: Step) -> Any:
            values = step.options.model_dump(mode="json", exclude_defaults=True)
            if not step.is_users:
                values.pop("whitespace", None)  # it has a group of its own
            known = step.label, code.get(step.name), {key: files.get(str(v), v) for key, v in values.items()}
            return (*known, revision) if (revision := step.kind.revision(step.options, plan.assets)) else known

        mixing, start = config.mixing, config.decoder_start_token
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
            "vocabulary": [self._vocabulary_digest, start, *plan.vocabs.tgt.start_revision(start)],
            "batching": [getattr(config, key) for key in BATCH_KEYS.split()]
            + [self._split == "valid" and config.valid_batch_size]
            + [config.pack_mode] * (config.pack_mode != "whole")
            + ["fixed_shape"] * config.fixed_shape,
        }
        if keeping := list(filter(plan.keeps_whitespace, names)):
            groups[WHITE_SPACE] = [
                (name, plan.corpora[name].raw_digest) for name in keeping if keeper(plan.steps[name][stage])
            ]
        if screened := [(name, states) for name in names if (states := plan.drop_states(name))]:
            groups[DROPS] = screened
        return {group: digest(value) for group, value in groups.items()}

    @cached_property
    def _vocabulary_digest(self) -> str:
        return digest([vocabulary.tokens for vocabulary in self._plan.vocabs if vocabulary.tokens])

    @cached_property
    def _file_digests(self) -> dict[str, str]:
        return {path: hashlib.sha256(content).hexdigest() for path, content in self._plan.assets.files.items()}


def _is_regular(corpus: Corpus) -> bool:
    """Whether all text is plain words with single spaces. Reading ends at the first line that is not."""
    if corpus.raw_digest != corpus.digest:
        return False
    for first in range(0, corpus.size, LINES_AT_ONCE):
        lines = corpus.read(np.arange(first, min(first + LINES_AT_ONCE, corpus.size)))
        for side in (lines.src, lines.tgt):
            if side is not None and IRREGULAR.search(side.framed([0xFF], [0xFF]).values.tobytes()):
                return False
    return True


def fingerprint(plan: Plan) -> dict[str, str]:
    """What must be the same on every rank."""
    config, settings = plan.config, Settings(plan, "train")
    stages = [settings.of_stage(stage) for stage in range(config.stages)]
    return (
        {group: digest([digests[group] for digests in stages]) for group in stages[0]}
        | {key: str(getattr(config, key)) for key in ("seed", "accum_count", "accum_steps")}
        | {"schedule": schedule_digest([*config.schedule, *filter(None, [config.until])])}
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
