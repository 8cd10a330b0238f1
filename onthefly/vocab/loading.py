"""The vocabularies of a config: from its files, from its tokenizer, or counted on the spot."""

import logging
from collections.abc import Iterable
from itertools import takewhile

from onthefly.buckets.recipe import Recipe
from onthefly.chain.step import Step
from onthefly.config.vocabulary_files import vocabulary_files
from onthefly.errors import DataError
from onthefly.files import expand
from onthefly.tokens.id_file import with_own_ids
from onthefly.tokens.reserved import is_marker
from onthefly.tokens.scheme import Pair, SideName, sides_of
from onthefly.tokens.vocabulary import Vocabulary
from onthefly.tokens.vocabulary_file import Listed, ranked, read_vocabulary
from onthefly.vocab.counting import TokenCounter, count_tokens
from onthefly.vocab.limits import Limits

log = logging.getLogger(__name__)
PROVISIONAL = 100_000


def dictated(recipe: Recipe, steps: Iterable[Step] | None = None) -> Pair[Vocabulary] | None:
    """The vocabularies of a tokenizer that brings its own ids: the first among `steps`, or else among all."""
    for step in recipe.all_steps() if steps is None else steps:
        if (src := step.kind.own_vocabulary(step.options, recipe.assets, "src")) is not None:
            if recipe.config.has_one_vocabulary:
                return Pair(src, src)
            return Pair(src, step.kind.own_vocabulary(step.options, recipe.assets, "tgt") or src)
    return None


def warn_of_other_tokenizers(recipe: Recipe) -> None:
    """Where one tokenizer dictates the ids, name the corpora that lack it. It may have no <unk> to give them away."""
    if (own := dictated(recipe)) and (
        others := [name for name, stages in recipe.steps.items() if dictated(recipe, stages[0]) != own]
    ):
        log.warning(
            'The ids are those of the tokenizer of corpus "%s", which %s not use. Tokens that it lacks become %s. '
            "Give all corpora the same tokenizer.",
            next(name for name in recipe.steps if name not in others),
            f'corpus "{others[0]}" ' + (f"and {len(others) - 1:,} more do" if others[1:] else "does"),
            own.tgt.tokens[own.tgt.unk],
        )


def load_vocabularies(recipe: Recipe) -> Pair[Vocabulary]:
    if own := dictated(recipe):
        if recipe.config.src_vocab:
            log.warning("src_vocab has no effect, because the tokenizer brings its own ids.")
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


def differing_files(recipe: Recipe, vocabs: Pair[Vocabulary]) -> list[str]:
    """The config's vocabulary files that would give other tokens or ids than these, reserved ones apart."""
    if dictated(recipe):
        return []
    paths, sides = vocabulary_files(recipe.config), sides_of(not recipe.config.has_one_vocabulary)
    return [path for side in sides if (path := paths.of(side)) and _differs(recipe, path, side, vocabs.of(side))]


def _differs(recipe: Recipe, path: str, side: SideName, kept: Vocabulary) -> bool:
    try:
        listed = read_vocabulary(path)
    except DataError:
        return expand(path).exists()
    if listed.has_ids:
        tokens = with_own_ids(list(listed.counts)).tokens
        return tokens != kept.tokens[: len(tokens)]
    # Tags that were appended later took no place within the size limit.
    first = list(takewhile(kept.reserved.__contains__, kept.tokens))
    return Limits(recipe, side).apply(listed, first).with_reserved(kept.reserved).ordinary() != kept.ordinary()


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
    limits = Limits(recipe, side)
    if listed.has_ids:
        vocabulary = _with_fixed_ids(recipe, list(listed.counts), vocabulary_files(recipe.config).of(side))
    else:
        vocabulary = limits.apply(listed, recipe.reserved)
    limits.tell(listed, vocabulary)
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
