"""All that batches depend on, in one object that any process can be given."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, get_args

from onthefly.buckets.pipeline import Pipeline
from onthefly.buckets.recipe import Recipe
from onthefly.chain.location import Location
from onthefly.config.schema import Split
from onthefly.tokens.scheme import Pair
from onthefly.tokens.vocabulary import Vocabulary

NO_VOCABULARIES = Pair(*[Vocabulary([], [], [], 0, 0, 0, 0)] * 2)
"""For a stream of text, which has no ids."""


@dataclass(frozen=True)
class Plan(Recipe):
    """A recipe with its vocabularies and sizes. `make_plan` makes it."""

    vocabs: Pair[Vocabulary]
    sizes: Mapping[str, int]  # an epoch, in lines or in joined groups of them
    ready: Mapping[Split, Pipeline] = field(repr=False)  # in the process that made the plan

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"ready": {}}

    def pipeline(self, split: Split, location: Location | None = None) -> Pipeline:
        """A pipeline of the split's corpora. Its users in one process must take turns."""
        return self.ready.get(split) or _pipeline(self, self.vocabs, split, location)


def make_plan(
    recipe: Recipe, vocabs: Pair[Vocabulary], splits: Collection[Split] = get_args(Split), keep: Collection[Split] = ()
) -> Plan:
    """Make each transform of `splits` once, which finds its mistakes now and gathers its files in the assets.

    `keep` names the splits whose buckets this process will build, so that their transforms are not made again.
    """
    pipelines = {split: _pipeline(recipe, vocabs, split) for split in splits}
    sizes = {name: pipeline.size(name) for pipeline in pipelines.values() for name in pipeline.chains}
    parts = {part.name: getattr(recipe, part.name) for part in fields(Recipe)}
    return Plan(**parts, vocabs=vocabs, sizes=sizes, ready={split: pipelines[split] for split in keep})


def _pipeline(recipe: Recipe, vocabs: Pair[Vocabulary], split: Split, location: Location | None = None) -> Pipeline:
    return Pipeline(recipe, recipe.config.names(split), split, vocabs if len(vocabs.tgt) else None, location)
