"""A plan to look at, which needs none of the files that `build_vocab` writes."""

import logging
from dataclasses import replace

from onthefly.buckets.plan import Plan, make_plan
from onthefly.buckets.recipe import Recipe, open_recipe
from onthefly.chain.assets import Assets
from onthefly.config.schema import Config
from onthefly.files import expand
from onthefly.stream.shares import mean_shares
from onthefly.vocab.learning import learn_model, model_to_learn
from onthefly.vocab.loading import provisional_vocabularies

log = logging.getLogger(__name__)
MOST_LINES = 10_000
MOST_PIECES = {"bpe": 2000, "sentencepiece": 8000}  # what each library learns in a few seconds


def preview_plan(config: Config) -> Plan:
    """What is missing is made in memory from a sample. Nothing is written."""
    if config.seed < 0:
        log.warning("With seed: -1 each run draws its own, so 1 is used here. Pass -seed with the one in a run's log.")
        config = config.model_copy(update={"seed": 1})
    # An empty side is something to show, even if it would stop training.
    recipe = open_recipe(config.model_copy(update={"skip_empty_level": "silent"}))
    recipe = replace(recipe, assets=Assets(_provisional_models(recipe)))
    return make_plan(recipe, provisional_vocabularies(recipe))


def models_to_learn(recipe: Recipe) -> list[str]:
    """The paths of the subword models that `build_vocab` has yet to write."""
    if not recipe.config.learn_subwords:
        return []
    return [path for path in model_to_learn(recipe)[1] if not expand(path).exists()]


def _provisional_models(recipe: Recipe) -> dict[str, bytes]:
    if not (missing := models_to_learn(recipe)):
        return {}
    log.warning("There is no subword model yet, so one is learned from a sample. That of build_vocab may differ.")
    config, (kind, _) = recipe.config, model_to_learn(recipe)
    lenient = {"hard_vocab_limit": False} if kind == "sentencepiece" else {}  # a sample may have too few pieces
    small = {
        "learn_subwords_lines": min(config.learn_subwords_lines, MOST_LINES),
        "learn_subwords_size": min(config.learn_subwords_size, MOST_PIECES[kind]),
        "learn_subwords_options": config.learn_subwords_options | lenient,
    }
    return dict.fromkeys(missing, learn_model(recipe, kind, config.model_copy(update=small), mean_shares))
