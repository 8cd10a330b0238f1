"""The vocabularies of a config: from its files, from its tokenizer, or counted on the spot."""

import logging
from dataclasses import replace

from onthefly.buckets.plan import Plan
from onthefly.chain.step import schemes_along
from onthefly.config.schema import Config
from onthefly.errors import ConfigError
from onthefly.files import expand
from onthefly.tokens.scheme import SIDES, Pair, SideName
from onthefly.tokens.vocabulary import Vocabulary
from onthefly.tokens.vocabulary_file import Listed, ranked, read_vocabulary
from onthefly.vocab.counting import TokenCounter, count_tokens

log = logging.getLogger(__name__)
PROVISIONAL = 100_000


def vocabulary_files(config: Config) -> Pair[str | None]:
    if config.has_one_vocabulary:
        return Pair(config.src_vocab, config.src_vocab)
    if (config.src_vocab is None) != (config.tgt_vocab is None):
        raise ConfigError("set both src_vocab and tgt_vocab, or src_vocab with share_vocab: true.")
    files = Pair(config.src_vocab, config.tgt_vocab)
    return files.swapped() if config.reverse else files


def dictated(plan: Plan) -> Pair[Vocabulary] | None:
    """The vocabularies of a tokenizer that brings its own ids."""
    for step in plan.all_steps():
        src = step.kind.own_vocabulary(step.options, plan.assets, "src")
        if src is not None:
            tgt = src if plan.config.has_one_vocabulary else step.kind.own_vocabulary(step.options, plan.assets, "tgt")
            return Pair(src, tgt or src)
    return None


def load_vocabularies(plan: Plan) -> Pair[Vocabulary]:
    if own := dictated(plan):
        return extended(plan, own)
    src_path, tgt_path = vocabulary_files(plan.config)
    if src_path is None or tgt_path is None:
        log.warning("Counting tokens, as src_vocab is not set. Set it and run `onthefly build_vocab` to do this once.")
        return _limited_pair(plan, *_counted(plan))
    src = read_vocabulary(src_path)
    return _limited_pair(plan, src, src if tgt_path == src_path else read_vocabulary(tgt_path))


def extended(plan: Plan, vocabs: Pair[Vocabulary]) -> Pair[Vocabulary]:
    src = vocabs.src.with_reserved(plan.reserved)
    return Pair(src, src if vocabs.tgt == vocabs.src else vocabs.tgt.with_reserved(plan.reserved))


def has_vocabulary(plan: Plan) -> bool:
    return bool(dictated(plan)) or all(path and expand(path).exists() for path in vocabulary_files(plan.config))


def with_provisional_vocabulary(plan: Plan) -> Plan:
    """For tools that also work before `build_vocab` has run: they count the first lines of each corpus instead."""
    if has_vocabulary(plan):
        return replace(plan, vocabularies=load_vocabularies(plan))
    log.warning("There is no vocabulary yet, so one is counted from up to %s lines of each corpus.", f"{PROVISIONAL:,}")
    sampling = replace(plan, config=plan.config.model_copy(update={"n_sample": PROVISIONAL}))
    return replace(plan, vocabularies=_limited_pair(plan, *_counted(sampling)))


def _counted(plan: Plan) -> list[Listed]:
    return [Listed(ranked(counter), True) for counter in count_tokens(TokenCounter(plan)).tokens]


def _limited_pair(plan: Plan, src: Listed, tgt: Listed) -> Pair[Vocabulary]:
    source = _limited(plan, src, "src")
    return Pair(source, source if plan.config.has_one_vocabulary else _limited(plan, tgt, "tgt"))


def _limited(plan: Plan, listed: Listed, side: SideName) -> Vocabulary:
    config = plan.config
    keys = SIDES[1 - SIDES.index(side)] if config.reverse and not config.has_one_vocabulary else side
    finals = {schemes_along(stages[0])[-1] for stages in plan.steps.values()}
    schemes = {final.of(each) for final in finals for each in (SIDES if config.share_vocab else [side])}
    size, least = getattr(config, f"{keys}_vocab_size"), getattr(config, f"{keys}_words_min_frequency")
    least = least if listed.has_counts else 0
    return Vocabulary.build(listed.counts, plan.reserved, schemes, size, least, config.vocab_size_multiple)
