"""The vocabularies of a config: from its files, from its tokenizer, or counted on the spot."""

import logging

from onthefly.buckets.recipe import Recipe
from onthefly.chain.step import schemes_along
from onthefly.config.vocabulary_files import vocabulary_files
from onthefly.files import expand
from onthefly.tokens.id_file import with_own_ids
from onthefly.tokens.reserved import is_marker
from onthefly.tokens.scheme import SIDES, WORDS, Pair, SideName
from onthefly.tokens.vocabulary import Vocabulary
from onthefly.tokens.vocabulary_file import Listed, ranked, read_vocabulary
from onthefly.vocab.counting import TokenCounter, count_tokens

log = logging.getLogger(__name__)
PROVISIONAL = 100_000


def dictated(recipe: Recipe) -> Pair[Vocabulary] | None:
    """The vocabularies of a tokenizer that brings its own ids."""
    for step in recipe.all_steps():
        src = step.kind.own_vocabulary(step.options, recipe.assets, "src")
        if src is not None:
            tgt = (
                src
                if recipe.config.has_one_vocabulary
                else step.kind.own_vocabulary(step.options, recipe.assets, "tgt")
            )
            return Pair(src, tgt or src)
    return None


def load_vocabularies(recipe: Recipe) -> Pair[Vocabulary]:
    if own := dictated(recipe):
        vocabs = extended(recipe, own)
        if added := list(filter(is_marker, vocabs.tgt.tokens[len(own.tgt) :])):
            log.warning(
                "The tokenizer lacks %s, which it gets after its own %s tokens. The model needs %s embeddings.",
                *(", ".join(added), f"{len(own.tgt):,}", f"{len(vocabs.tgt):,}"),
            )
        return vocabs
    src_path, tgt_path = vocabulary_files(recipe.config)
    if src_path is None or tgt_path is None:
        log.warning("Counting tokens, as src_vocab is not set. Set it and run `onthefly build_vocab` to do this once.")
        return _limited_pair(recipe, *_counted(recipe, recipe.config.n_sample))
    src = read_vocabulary(src_path)
    return _limited_pair(recipe, src, src if tgt_path == src_path else read_vocabulary(tgt_path))


def extended(recipe: Recipe, vocabs: Pair[Vocabulary]) -> Pair[Vocabulary]:
    src = vocabs.src.with_reserved(recipe.reserved)
    return Pair(src, src if vocabs.tgt == vocabs.src else vocabs.tgt.with_reserved(recipe.reserved))


def has_vocabulary(recipe: Recipe) -> bool:
    return bool(dictated(recipe)) or all(path and expand(path).exists() for path in vocabulary_files(recipe.config))


def provisional_vocabularies(recipe: Recipe) -> Pair[Vocabulary]:
    """Load the vocabularies or, before `build_vocab` has run, count the first lines of each corpus."""
    if has_vocabulary(recipe):
        return load_vocabularies(recipe)
    log.warning("There is no vocabulary yet, so one is counted from up to %s lines of each corpus.", f"{PROVISIONAL:,}")
    return _limited_pair(recipe, *_counted(recipe, PROVISIONAL))


def _counted(recipe: Recipe, most_lines: int) -> list[Listed]:
    return [Listed(ranked(counter), True) for counter in count_tokens(TokenCounter(recipe), most_lines).tokens]


def _limited_pair(recipe: Recipe, src: Listed, tgt: Listed) -> Pair[Vocabulary]:
    source = _limited(recipe, src, "src")
    return Pair(source, source if recipe.config.has_one_vocabulary else _limited(recipe, tgt, "tgt"))


def _limited(recipe: Recipe, listed: Listed, side: SideName) -> Vocabulary:
    config = recipe.config
    keys = SIDES[1 - SIDES.index(side)] if config.reverse and not config.has_one_vocabulary else side
    finals = {schemes_along(stages[0])[-1] for stages in recipe.steps.values()}
    schemes = {final.of(each) for final in finals for each in (SIDES if config.share_vocab else [side])}
    size, least = getattr(config, f"{keys}_vocab_size"), getattr(config, f"{keys}_words_min_frequency")
    path = vocabulary_files(config).of(side)
    if least and not listed.has_counts:
        log.warning("%s_words_min_frequency has no effect, because %s has no counts.", keys, path)
        least = 0
    if listed.has_ids:
        if f"{keys}_vocab_size" in config.model_fields_set and 0 < size < len(listed.counts):
            log.warning("%s_vocab_size has no effect, because %s fixes the ids.", keys, path)
        return _with_fixed_ids(recipe, list(listed.counts), path)
    vocabulary = Vocabulary.build(listed.counts, recipe.reserved, schemes, size, least, config.vocab_size_multiple)
    limits = {f"{keys}_vocab_size": size, f"{keys}_words_min_frequency": least}
    on_purpose = bool(config.model_fields_set & limits.keys())
    _tell_cut(listed, vocabulary, limits, as_unknown=WORDS in schemes, on_purpose=on_purpose)
    return vocabulary


def _with_fixed_ids(recipe: Recipe, tokens: list[str], path: str | None) -> Vocabulary:
    vocabulary, config = with_own_ids(tokens).with_reserved(recipe.reserved), recipe.config
    if added := vocabulary.tokens[len(tokens) :]:
        log.warning(
            "%s lacks %s. The ids from %s on stand for them, which a model that was made with this file does not have. "
            "Check the spelling, or give the model %s embeddings.",
            *(path, ", ".join(added), f"{len(tokens):,}", f"{len(vocabulary):,}"),
        )
    if config.share_vocab and config.tgt_vocab not in (None, path):
        log.warning("tgt_vocab has no effect with share_vocab: both sides get the ids of %s.", path)
    return vocabulary


def _tell_cut(listed: Listed, kept: Vocabulary, limits: dict[str, int], as_unknown: bool, on_purpose: bool) -> None:
    cut = [count for token, count in listed.counts.items() if token not in kept.ids]
    if not cut:
        return
    total = sum(listed.counts.values())
    log.log(
        logging.WARNING if as_unknown and not on_purpose else logging.INFO,
        "The vocabulary has %s tokens: %s cut %s of the %s listed. Those %s %s.",
        f"{len(kept):,}",
        " and ".join(f"{key}: {value}" for key, value in limits.items() if value),
        *(f"{len(cut):,}", f"{len(listed.counts):,}"),
        f"are {sum(cut) / total:.1%} of the text, and" if total else "now",
        "become <unk>" if as_unknown else "are split into smaller pieces",
    )
