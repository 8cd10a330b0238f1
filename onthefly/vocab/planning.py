"""From a config to its plan."""

from collections.abc import Collection

from onthefly.buckets.plan import Plan, make_plan
from onthefly.buckets.recipe import open_recipe
from onthefly.chain.assets import Assets
from onthefly.config.schema import Config, Split
from onthefly.tokens.scheme import Pair
from onthefly.tokens.vocabulary import Vocabulary
from onthefly.vocab.loading import extended, load_vocabularies, warn_of_other_tokenizers


def open_plan(
    config: Config, vocabs: Pair[Vocabulary] | None = None, assets: Assets | None = None, keep: Collection[Split] = ()
) -> Plan:
    """Index the corpora and load the vocabularies. Given ones are kept, with any new reserved tokens appended."""
    recipe = open_recipe(config, assets)
    warn_of_other_tokenizers(recipe)
    return make_plan(recipe, load_vocabularies(recipe) if vocabs is None else extended(recipe, vocabs), keep=keep)
