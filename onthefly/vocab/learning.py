"""Learning a subword model from a bounded sample of the text that its tokenizer will see."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from onthefly.buckets.pipeline import Pipeline
from onthefly.buckets.recipe import Recipe
from onthefly.buckets.windows import draw_from
from onthefly.chain.chunk import Chunk
from onthefly.chain.step import Step, keeper
from onthefly.chain.tally import Tally
from onthefly.chain.text import Stretches, is_text
from onthefly.chain.transform import Transform
from onthefly.config.stream import CountingOptions
from onthefly.errors import ConfigError
from onthefly.subwords.learn import KEEPING_WHITESPACE, ModelKind, learn
from onthefly.subwords.tokenizer import Tokenizer
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SIDES, sides_of

log = logging.getLogger(__name__)
MOST_REPEATS = 8  # small corpora are repeated to get their shares, until the sample is this many times all the text
MeanShares = Callable[[Pipeline], Mapping[str, Fraction]]
"""Gives each corpus's share of the lines that training draws."""


def model_to_learn(recipe: Recipe) -> tuple[ModelKind, list[str]]:
    """The kind of model that the tokenizers read, and the paths that they read it from."""
    steps = list(filter(_reads_model, recipe.all_steps()))
    kinds = {kind for step in steps if issubclass(step.kind, Tokenizer) and (kind := step.kind.learnable(step.options))}
    paths = sorted({path for step in steps for side in SIDES if (path := step.values.get(f"{side}_subword_model"))})
    if len(kinds) != 1 or not paths:
        raise ConfigError(
            "learn_subwords needs src_subword_model and one kind of tokenizer among the transforms: bpe, "
            "sentencepiece, or onmt_tokenize with src_subword_type."
        )
    return kinds.pop(), paths


def learn_model(recipe: Recipe, kind: ModelKind, options: CountingOptions, shares: MeanShares) -> bytes:
    lines, size = list(_sample(recipe, options.learn_subwords_lines, shares)), options.learn_subwords_size
    log.info("Learning a %s model of size %s from %s lines.", kind, f"{size:,}", f"{len(lines):,}")
    keeping = kind == "sentencepiece" and any(map(recipe.keeps_whitespace, recipe.steps))
    return learn(kind, lines, size, (KEEPING_WHITESPACE if keeping else {}) | options.learn_subwords_options)


def sample_sizes(shares: Mapping[str, Fraction], sizes: Mapping[str, int], most_lines: int) -> dict[str, int]:
    """Lines of each corpus by its share: enough to cover all the text, within the bound."""
    covering = max(sizes[name] / share for name, share in shares.items() if share)
    total = min(Fraction(most_lines), covering, Fraction(MOST_REPEATS * sum(sizes.values())))
    return {name: math.ceil(total * share) for name, share in shares.items()}


def _sample(recipe: Recipe, most_lines: int, shares: MeanShares) -> Iterator[str]:
    config = recipe.config
    steps = {name: [_before_tokenizer(stages[0])] * len(stages) for name, stages in recipe.steps.items()}
    pipeline = Pipeline(replace(recipe, steps=steps), config.names("train"), "count")
    sizes = {name: pipeline.size(name) for name in pipeline.chains}
    for name, count in sample_sizes(shares(pipeline), sizes, most_lines).items():
        units = draw_from(recipe.corpora[name], max(config.seed, 0), sizes[name], 0, count)
        for chunk in pipeline.chunks(name, 0, 0, units, np.zeros_like(units), Tally()):
            for side in sides_of(config.has_target and config.data[name].parallel):
                words = chunk.side(side)
                if is_text(words):
                    yield from Stretches(words).texts.strings()
                    continue
                text = words.delete(np.flatnonzero(words.values < pipeline.symbols.reserved_count))
                yield from map(" ".join, pipeline.symbols.tokens(text))


def _reads_model(step: Step) -> bool:
    return "src_subword_model" in step.kind.Options.model_fields


def _before_tokenizer(steps: list[Step]) -> list[Step]:
    for number, step in enumerate(steps):
        if _reads_model(step):
            values = step.kind.before_model(step.options) if issubclass(step.kind, Tokenizer) else None
            if values is not None:
                return [*steps[:number], replace(step, values=values)]
            return steps[:number] + ([_TextStep(step.name, 0, {})] if keeper([step]) else [])
    return steps


class _AsItIs(Transform):
    """Stands in for a tokenizer that keeps white space, so that the chain ends in the text which that would get."""

    takes_text = True

    @classmethod
    def keeps_whitespace(cls, options: Any) -> bool:
        return True

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        return chunk


class _TextStep(Step):
    kind = _AsItIs
