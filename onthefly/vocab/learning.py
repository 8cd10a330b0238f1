"""Learning a subword model from a bounded sample of the text that its tokenizer will see."""

import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Literal

import numpy as np

from onthefly.buckets.draw import draw
from onthefly.buckets.pipeline import Pipeline
from onthefly.buckets.plan import Plan
from onthefly.chain.step import Step
from onthefly.chain.tally import Tally
from onthefly.errors import ConfigError
from onthefly.subwords.learn import learn
from onthefly.subwords.onmt.transform import OnmtTokenize
from onthefly.tokens.scheme import SIDES, sides_of

log = logging.getLogger(__name__)
Kind = Literal["bpe", "sentencepiece"]
MOST_REPEATS = 8  # small corpora are repeated to get their shares, until the sample is this many times all the text


def model_to_learn(plan: Plan) -> tuple[Kind, list[str]]:
    """The kind of model that the tokenizers read, and the paths that they read it from."""
    steps = [step for step in plan.all_steps() if "src_subword_model" in step.kind.Options.model_fields]
    kinds = {step.values.get("src_subword_type", step.name) for step in steps} & {"bpe", "sentencepiece"}
    paths = sorted({path for step in steps for side in SIDES if (path := step.values.get(f"{side}_subword_model"))})
    if len(kinds) != 1 or not paths:
        raise ConfigError(
            "learn_subwords needs src_subword_model and one kind of tokenizer among the transforms: bpe, "
            "sentencepiece, or onmt_tokenize with src_subword_type."
        )
    return "bpe" if "bpe" in kinds else "sentencepiece", paths


def learn_model(plan: Plan, kind: Kind) -> bytes:
    config = plan.config
    lines = list(_sample(plan))
    log.info(
        "Learning a %s model of size %s from %s lines.", kind, f"{config.learn_subwords_size:,}", f"{len(lines):,}"
    )
    return learn(kind, lines, config.learn_subwords_size, config.learn_subwords_options)


def _sample(plan: Plan) -> Iterator[str]:
    config = plan.config
    before = Plan(config, plan.corpora, plan.assets)
    before.steps.update({name: [_before_tokenizer(stages[0])] for name, stages in plan.steps.items()})
    pipeline = Pipeline(before, config.names("train"), "count")
    for name, count in sample_sizes(plan, {name: pipeline.size(name) for name in pipeline.chains}).items():
        units = draw(max(config.seed, 0), name, pipeline.size(name), 0, count)
        for chunk in pipeline.chunks(name, 0, 0, units, np.zeros_like(units), Tally()):
            for side in sides_of(config.has_target and config.data[name].parallel):
                words = chunk.side(side)
                text = words.delete(np.flatnonzero(words.values < pipeline.symbols.reserved_count))
                yield from map(" ".join, pipeline.symbols.tokens(text))


def sample_sizes(plan: Plan, sizes: dict[str, int]) -> dict[str, int]:
    """Lines of each corpus, by its mean share over the stages: enough to cover all the text, within the bound."""
    config = plan.config
    shares = dict.fromkeys(sizes, Fraction(0))
    for stage in range(config.stages):
        weights = {name: Fraction(str(config.data[name].weight_at(stage))) for name in sizes}
        if config.mixing == "temperature":
            scale = {name: Fraction(f"{size ** (1 / config.mixing_temperature):.9g}") for name, size in sizes.items()}
            weights = {name: weight * scale[name] for name, weight in weights.items()}
        for name, weight in weights.items():
            shares[name] += weight / sum(weights.values()) / config.stages
    covering = max(sizes[name] / share for name, share in shares.items() if share)
    total = min(Fraction(config.learn_subwords_lines), covering, Fraction(MOST_REPEATS * sum(sizes.values())))
    return {name: math.ceil(total * share) for name, share in shares.items()}


def _before_tokenizer(steps: list[Step]) -> list[Step]:
    first = next((n for n, step in enumerate(steps) if "src_subword_model" in step.kind.Options.model_fields), None)
    if first is not None and steps[first].kind is OnmtTokenize:  # its model sees pyonmttok's tokens, not our words
        values = OnmtTokenize.before_model(steps[first].options)
        return steps[:first] + ([] if values is None else [replace(steps[first], values=values)])
    return steps[:first]
