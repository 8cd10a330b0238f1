"""The keys that limit a vocabulary's size, and what the log says of their effect."""

import logging
from collections.abc import Sequence

from onthefly.buckets.recipe import Recipe
from onthefly.chain.step import schemes_along
from onthefly.config.vocabulary_files import vocabulary_files
from onthefly.tokens.scheme import SIDES, WORDS, SideName
from onthefly.tokens.vocabulary import Vocabulary
from onthefly.tokens.vocabulary_file import Listed

log = logging.getLogger(__name__)


class Limits:
    """Those of one side. With `reverse` they follow its file."""

    def __init__(self, recipe: Recipe, side: SideName) -> None:
        self._config = config = recipe.config
        keys = SIDES[1 - SIDES.index(side)] if config.reverse and not config.has_one_vocabulary else side
        self._size_key, self._least_key = f"{keys}_vocab_size", f"{keys}_words_min_frequency"
        self._size, self._least = getattr(config, self._size_key), getattr(config, self._least_key)
        finals = {schemes_along(stages[0])[-1] for stages in recipe.steps.values()}
        self._schemes = {final.of(each) for final in finals for each in (SIDES if config.share_vocab else [side])}
        self._path = vocabulary_files(config).of(side)

    def apply(self, listed: Listed, reserved: Sequence[str]) -> Vocabulary:
        least, multiple = self._least * listed.has_counts, self._config.vocab_size_multiple
        return Vocabulary.build(listed.counts, reserved, self._schemes, self._size, least, multiple)

    def tell(self, listed: Listed, kept: Vocabulary) -> None:
        """Log what they cut, or that they cannot apply."""
        given = self._config.model_fields_set
        if self._least and not listed.has_counts:
            log.warning("%s has no effect, because %s has no counts.", self._least_key, self._path)
        if listed.has_ids:
            if self._size_key in given and 0 < self._size < len(listed.counts):
                log.warning("%s has no effect, because %s fixes the ids.", self._size_key, self._path)
        elif cut := [count for token, count in listed.counts.items() if token not in kept.ids]:
            limits = {self._size_key: self._size, self._least_key: self._least * listed.has_counts}
            total, as_unknown = sum(listed.counts.values()), WORDS in self._schemes
            log.log(
                logging.WARNING if as_unknown and not given & limits.keys() else logging.INFO,
                "The vocabulary has %s tokens: %s cut %s of the %s listed. Those %s %s.",
                f"{len(kept):,}",
                " and ".join(f"{key}: {value}" for key, value in limits.items() if value),
                *(f"{len(cut):,}", f"{len(listed.counts):,}"),
                f"are {sum(cut) / total:.1%} of the text, and" if total else "now",
                "become <unk>" if as_unknown else "are split into smaller pieces",
            )
