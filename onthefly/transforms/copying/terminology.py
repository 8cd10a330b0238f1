"""Hints at the translations of single words, which alignments supply."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from onthefly.chain.chunk import Chunk
from onthefly.chain.transform import Context, Transform
from onthefly.chain.words import require_words
from onthefly.kernels.kernel import Array
from onthefly.options import Many, Probability
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SIDES, SPACER, SideName
from onthefly.transforms.copying.noise_words import NoiseWordOptions
from onthefly.transforms.copying.templates import HintTemplate, TermTemplate

NOISE_LENGTHS, NOISE_WORDS = range(2, 11), 3
ROUNDING = 1e-9


class Terminology(Transform):
    """Writes the translation of some source words into the source, so that a user can dictate terms. It needs
    alignments, and picks among the words that are linked one to one with a different word. A hint is linked to the
    target as its word is. This is not OpenNMT-py's transform of that name, which reads a term base.
    """

    name = "terminology"
    when = "train"
    needs_alignment = True

    class Options(NoiseWordOptions, Transform.Options):
        prob: Probability = 0.01
        """The share of such words that are picked."""
        term_template: TermTemplate = "__source__ {src} __target__ {trg} __done__"
        """What stands for a picked word, with `{src}` for it and `{trg}` for the hint. Add its tags to
        `default_specials` to keep them whole."""
        term_augment: Probability = 0.0
        """The share of picked words that get no hint, but the same 1 to 3 random words after them on both sides."""
        term_replace: Probability = 0.0
        """The share of picked words whose translation is replaced by such random words, which are then the hint."""
        term_spacers: Many[SideName] = Field([])
        """The sides that spell their spaces as `▁` for a later `detokenize`, so that new words get one around them."""

        @model_validator(mode="after")
        def _check_shares(self) -> Self:
            if self.term_augment + self.term_replace > 1 + ROUNDING:
                raise ValueError("term_augment and term_replace add up to more than 1. Lower one")
            return self

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        require_words(context, SIDES)
        self._template = HintTemplate(options.term_template)

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        if not self.options.prob:  # as in a stage that has no hints
            return chunk
        # Drawing first spares most examples the work on their links.
        drawn = random.per_token(chunk.src).uniform() < self.options.prob
        rows = np.flatnonzero(chunk.src.sum(drawn))
        part, random = chunk.select(rows), random.select(rows)
        src, tgt = self._terms(part, chunk.src.with_values(drawn).select(rows).values)
        self.count("words", np.bincount(rows[part.src.rows()[src]], minlength=len(chunk)))
        return chunk.with_rows(rows, self._rewritten(part, src, tgt, random.fork("term").at(part.src, src)))

    def inventory(self, side: SideName, characters: set[str]) -> Iterable[str]:
        options = self.options
        hints = self._template.own_words() if side == "src" and options.term_augment < 1 else []
        noise = options.noise_characters() if options.term_augment or options.term_replace else ()
        return [*hints, *noise] if options.prob else ()

    def _terms(self, chunk: Chunk, drawn: Array) -> tuple[Array, Array]:
        """The ascending places of the drawn source words that can be terms, and those of their translations."""
        links = chunk.alignment()
        rows = links.rows()[::2]
        src, tgt = chunk.src.offsets[rows] + links.values[::2], chunk.tgt.offsets[rows] + links.values[1::2]
        word, translation = chunk.src.values[src], chunk.tgt.values[tgt]
        fit = drawn[src] & (np.bincount(src)[src] == 1) & (np.bincount(tgt)[tgt] == 1) & (word != translation)
        fit = np.flatnonzero(fit & (np.minimum(word, translation) >= self.symbols.reserved_count))
        fit = fit[np.argsort(src[fit])]
        return src[fit], tgt[fit]

    def _rewritten(self, chunk: Chunk, src: Array, tgt: Array, random: Random) -> Chunk:
        """With the terms at these places rewritten. `random` has a key for each."""
        assert chunk.links is not None
        luck, ones = random.fork("way").uniform(), np.ones_like(src)
        augmented = np.flatnonzero(luck < self.options.term_augment)
        noisy = np.flatnonzero(luck < self.options.term_augment + self.options.term_replace)
        replaced = np.setdiff1d(noisy, augmented)
        noise = self.options.noise_words(NOISE_LENGTHS, NOISE_WORDS, self.symbols, random.select(noisy))
        noise = Ragged.empty(len(src)).with_rows(noisy, noise)
        noise = replace(noise, origin=chunk.unused_origin() + np.arange(len(noise.values), dtype=np.int32))

        word, translation = chunk.src.slices(src, ones), chunk.tgt.slices(tgt, ones)
        hint = replace(translation, origin=word.origin).with_rows(replaced, noise.select(replaced))
        new_src = self._template.filled({"src": word, "trg": hint}, self.symbols)
        new_src = new_src.with_rows(augmented, Ragged.side_by_side([word, noise]).select(augmented))
        new_tgt = Ragged.side_by_side([translation, noise]).with_rows(replaced, noise.select(replaced))

        # Noise is linked to its copy, and to the source word if it stands for that word's translation.
        assert word.origin is not None and noise.origin is not None
        terms = noise.rows()
        sources = np.stack([noise.origin, word.origin[terms]], axis=1)
        wanted = np.stack([np.ones(len(terms), bool), np.isin(terms, replaced)], axis=1)
        pairs = np.stack([sources[wanted], np.repeat(noise.origin, wanted.sum(axis=1))], axis=1)
        rows = np.repeat(chunk.src.rows()[src][terms], 2 * wanted.sum(axis=1))
        links = chunk.links.insert(rows, chunk.links.lengths[rows], pairs.ravel())
        sides = self._spaced("src", new_src, augmented), self._spaced("tgt", new_tgt, augmented)
        return replace(chunk, src=chunk.src.spliced(src, sides[0]), tgt=chunk.tgt.spliced(tgt, sides[1]), links=links)

    def _spaced(self, side: SideName, words: Ragged, augmented: Array) -> Ragged:
        """If the side has spacers, with one around each word of the rows that have several, but not before a term."""
        if side not in self.options.term_spacers:
            return words
        (spacer,), several = self.symbols.intern([SPACER.starts]), words.lengths > 1
        places = np.flatnonzero(np.repeat(several, words.lengths))
        words = words.insert(words.rows()[places], words.positions()[places] + 1, spacer)
        rows = np.setdiff1d(np.flatnonzero(several), augmented)
        return words.insert(rows, np.zeros_like(rows), spacer)
