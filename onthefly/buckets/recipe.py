"""All that examples depend on, in one object that any process can be given."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from onthefly.chain.assets import Assets
from onthefly.chain.step import Step
from onthefly.config.chains import steps_of
from onthefly.config.schema import Config
from onthefly.corpus.corpus import Corpus, open_corpora
from onthefly.user_code import definition_of, files_of, import_object

log = logging.getLogger(__name__)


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

    def all_steps(self) -> Iterator[Step]:
        return (step for stages in self.steps.values() for steps in stages for step in steps)

    @cached_property
    def reserved(self) -> list[str]:
        added = {token for step in self.all_steps() for token in step.kind.reserves(step.options)}
        return list(dict.fromkeys([*self.config.default_specials, *sorted(added)]))

    def edited_transforms(self) -> list[str]:
        """The user's transforms whose files are no longer what they were when the recipe was made."""
        own = {step.name: step.definition for step in self.all_steps() if step.name in self.code}
        return [name for name, value in own.items() if Code.of(name, value).files != self.code[name].files]


def open_recipe(config: Config, assets: Assets | None = None, verify: bool = False) -> Recipe:
    """Index the corpora and look up the transforms. `assets` has files that need not be read again."""
    names = sorted(config.data)
    steps = {name: [steps_of(config, name, stage) for stage in range(config.stages)] for name in names}
    own = {step.name: step.definition for stages in steps.values() for step in stages[0] if step.is_users}
    if ":" in config.mixing:
        own[config.mixing] = import_object(config.mixing)
    code = {name: Code.of(name, value) for name, value in own.items()}  # now, while the files hold what was imported
    corpora = open_corpora({name: config.data[name] for name in names}, config, verify)
    for name, entry in config.data.items():
        if not config.has_target and entry.parallel and entry.path_tgt != entry.path_src:
            log.warning('corpus "%s": model_task: lm reads only the source side.', name)
    return Recipe(config, corpora, assets or Assets(), steps, code, os.getcwd())


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
