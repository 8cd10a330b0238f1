"""All that examples depend on, in one object that any process can be given."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from onthefly.buckets.screening import find_drops
from onthefly.buckets.suitability import check_corpus
from onthefly.chain.assets import Assets
from onthefly.chain.step import Step, distinct, frame_of, keeper, template_of
from onthefly.chain.transform import Joiner
from onthefly.config.chains import StepFinder
from onthefly.config.schema import Config
from onthefly.corpus.corpus import Corpus, open_corpora
from onthefly.corpus.screening.drops import Drops
from onthefly.user_code import definition_of, files_of, import_object


class Code(NamedTuple):
    """Digests of a function or a class of the user's."""

    files: str
    definition: str  # of its own lines alone, which is what the states of release 0.1 hold

    @staticmethod
    def of(name: str, value: Callable[..., Any]) -> "Code":
        definition = definition_of(value)
        return Code(digest(files_of(value, name)), "" if definition is None else digest(definition))


@dataclass(frozen=True)
class Recipe:
    """Enough to make examples and to count their tokens. A `Plan` adds what batches need."""

    config: Config
    corpora: Mapping[str, Corpus]
    assets: Assets
    steps: Mapping[str, list[list[Step]]]  # each corpus's chain in each stage
    code: Mapping[str, Code]  # of the user's transforms and mixing, by the names that the config gives them
    folder: str  # what the config's paths are relative to
    drops: Mapping[str, Mapping[str, Drops]]  # by corpus and reason, where it has `dedup` or `decontaminate`

    def all_steps(self) -> Iterator[Step]:
        return iter({step.key: step for steps in self._chains() for step in steps}.values())

    def _chains(self) -> Iterator[list[Step]]:
        return (steps for stages in self.steps.values() for steps in distinct(stages))

    @cached_property
    def reserved(self) -> list[str]:
        added = {token for steps in self._chains() for token in self._reserved_by(steps)}
        return list(dict.fromkeys([*self.config.default_specials, *sorted(added)]))

    def keeps_whitespace(self, name: str) -> bool:
        return any(map(keeper, distinct(self.steps[name])))

    def drop_states(self, name: str) -> list[Any]:
        """Plain values that change with the lines which a corpus drops. There are none without the keys."""
        return [[reason, *drops.state] for reason, drops in self.drops.get(name, {}).items()]

    def frame(self, name: str) -> tuple[int, int]:
        """How many tokens a batch adds before and after each target of a corpus."""
        return frame_of(self.steps[name][0], self.config.decoder_start_token)

    def _reserved_by(self, steps: list[Step]) -> Iterator[str]:
        tokenizer = keeper(steps)
        for step in steps:
            if not (tokenizer and issubclass(step.kind, Joiner)):  # which then joins with white space
                yield from step.kind.reserves(step.options)
        if tokenizer and template_of(steps):  # so that no noise touches a turn token
            own = tokenizer.kind.own_vocabulary(tokenizer.options, self.assets, "src")
            yield from own.reserved if own else ()

    def edited_transforms(self) -> list[str]:
        """The user's transforms whose files are no longer what they were when the recipe was made."""
        own = {step.name: step.definition for step in self.all_steps() if step.name in self.code}
        return [name for name, value in own.items() if Code.of(name, value).files != self.code[name].files]


def open_recipe(config: Config, assets: Assets | None = None, verify: bool = False) -> Recipe:
    """Index the corpora and look up the transforms. `assets` has files that need not be read again."""
    names = sorted(config.data)
    steps = dict(zip(names, map(StepFinder(config).stages, names), strict=True))
    own = {step.name: step.definition for stages in steps.values() for step in stages[0] if step.is_users}
    if ":" in config.mixing:
        own[config.mixing] = import_object(config.mixing)
    code = {name: Code.of(name, value) for name, value in own.items()}  # now, while the files hold what was imported
    for name in names:
        check_corpus(config, name, distinct(steps[name]))
    corpora = open_corpora({name: config.data[name] for name in names}, config, verify)
    return Recipe(
        config, corpora, assets or Assets(), steps, code, os.getcwd(), find_drops(config, corpora, steps, verify)
    )


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
