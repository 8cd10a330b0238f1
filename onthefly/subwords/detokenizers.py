"""Turning tokenized text back into plain words, and into pieces from there, with alignments that follow."""

import re
from collections.abc import Callable
from typing import Annotated

import numpy as np
from pydantic import AfterValidator

from onthefly.chain.chunk import Chunk
from onthefly.chain.transform import Context, Transform
from onthefly.chain.words import rewritten
from onthefly.errors import ConfigError, import_extra
from onthefly.kernels.kernel import Array, kernel
from onthefly.options import Options
from onthefly.subwords.joining import begins_spacer, glued, without_spacers
from onthefly.subwords.store import Splits
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import PRETOKENS, SIDES, SPACER, UNSEGMENTED, WORDS, Pair, Scheme
from onthefly.tokens.symbols import SymbolMap, Symbols

SPACERS, NONE, MOSES = "spacers", "none", "moses:"


def _check_detokenizer(name: str) -> str:
    if not re.fullmatch(rf"{SPACERS}|{NONE}|{MOSES}[\w-]+", name):
        raise ValueError(f"it must be {SPACERS}, {NONE}, or {MOSES} and a language, as in {MOSES}en")
    return name


DetokenizerName = Annotated[str, AfterValidator(_check_detokenizer)]


class DetokenizerOptions(Options):
    src_detokenizer: DetokenizerName = SPACERS
    """`spacers` removes the source's spaces and turns each `▁` into one. `moses:en` applies Moses's rules for that
    language, with the extra `normalize`. `none` leaves the words."""
    tgt_detokenizer: DetokenizerName = SPACERS
    """The same for the target."""


class Detokenizer:
    """Leaves a side as it is. Subclasses join its tokens."""

    def __init__(self, context: Context) -> None:
        self.context, self.symbols = context, context.symbols

    def parts(self, side: Ragged) -> Ragged:
        """The tokens, cut so that each lies within one word."""
        return side

    def words(self, parts: Ragged) -> tuple[Ragged, Array]:
        """The words, and for each part the position of its word, or -1 if it is in none."""
        return parts, parts.positions()

    def texts(self, parts: Array) -> Ragged:
        """What each part adds to the text, apart from spaces and spacers."""
        return self.symbols.spellings.select(parts)


class SpacerDetokenizer(Detokenizer):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._parts, self._bare = Splits(context, self._split_before_spacers), without_spacers(self.symbols)
        (self._nothing,) = self.symbols.intern([""])

    def parts(self, side: Ragged) -> Ragged:
        return self._parts(side)

    def words(self, parts: Ragged) -> tuple[Ragged, Array]:
        bare, reserved = self._bare(parts.values), parts.values < self.symbols.reserved_count
        begins = (bare != parts.values) | reserved | np.roll(reserved, 1) | (parts.positions() == 0)
        words = glued(self.symbols, parts.with_values(bare), np.flatnonzero(~begins))
        empty = words.values == self._nothing
        words = words.delete(np.flatnonzero(empty))
        positions = np.full(len(empty), -1)
        positions[~empty] = words.positions()
        return words, positions[np.cumsum(begins) - 1]

    def _split_before_spacers(self, tokens: Array) -> Ragged:
        text = self.symbols.spellings.select(tokens)
        begins = np.append(begins_spacer(text.values), True)
        begins[text.offsets] = True
        edges = np.flatnonzero(begins)
        return Ragged(
            self.symbols.intern_spans(text.values, edges[:-1], edges[1:]), np.searchsorted(edges, text.offsets)
        )


class MosesRules(Detokenizer):
    def __init__(self, context: Context, language: str) -> None:
        super().__init__(context)
        self._moses = import_extra("sacremoses", "normalize", "Moses's detokenizer").MosesDetokenizer(language)
        self._part_sizes, self._word_sizes = sizes_of(self.symbols, self._unescaped), sizes_of(self.symbols, str)

    def words(self, parts: Ragged) -> tuple[Ragged, Array]:
        words = rewritten(parts, lambda text: self._moses.detokenize([text]), self.symbols)
        found = overlaps(
            parts.with_values(self._part_sizes(parts.values)), words.with_values(self._word_sizes(words.values))
        )
        return words, np.where(found.lengths > 0, np.append(found.values, -1)[found.offsets[:-1]], -1)

    def texts(self, parts: Array) -> Ragged:
        return Ragged.from_strings(map(self._unescaped, self.symbols.strings(parts)))

    def _unescaped(self, part: str) -> str:
        """Moses undoes its escapes, such as `&amp;` and `@-@`."""
        return str(self._moses.detokenize([part])) if "&" in part or "@" in part else part


def detokenizer_of(name: str, context: Context) -> Detokenizer:
    def make() -> Detokenizer:
        if name.startswith(MOSES):
            return MosesRules(context, name.removeprefix(MOSES))
        return SpacerDetokenizer(context) if name == SPACERS else Detokenizer(context)

    return context.shared((Detokenizer, name), make)


def sizes_of(symbols: Symbols, spelled: Callable[[str], str]) -> SymbolMap:
    """The function from tokens to the bytes of what they spell, without white space. A reserved token counts one."""

    def sizes(tokens: Array) -> Array:
        found = [len("".join(spelled(token).split()).encode()) for token in symbols.strings(tokens)]
        return np.where(tokens < symbols.reserved_count, 1, found)

    return SymbolMap(symbols, sizes)


def overlaps(old: Ragged, new: Ragged) -> Ragged:
    """Given the sizes of two sets of tokens for the same rows of text: for each old one, the new ones that it meets."""
    positions, offsets = np.empty(len(old.values) + len(new.values), np.int32), np.zeros(len(old.values) + 1, np.int64)
    _overlap(old.values, old.offsets, new.values, new.offsets, positions, offsets)
    return Ragged(positions[: offsets[-1]], offsets)


class Detokenize(Transform):
    """Makes plain words of text that was split into tokens. By default that was done with spacers: it removes the
    spaces and turns each `▁` into one.
    """

    name = "detokenize"
    reads_mark = SPACER.starts

    class Options(DetokenizerOptions, Transform.Options):
        pass

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self._src, self._tgt = (detokenizer_of(getattr(options, f"{side}_detokenizer"), context) for side in SIDES)

    @classmethod
    def schemes(cls, options: Options, before: Pair[Scheme]) -> Pair[Scheme]:
        for name, scheme in zip((options.src_detokenizer, options.tgt_detokenizer), before, strict=True):
            if name == SPACERS and scheme not in (WORDS, PRETOKENS, SPACER):
                raise ConfigError(f"detokenize joins text with spacers, but gets {scheme.name} pieces. Put it first.")
            if name != SPACERS and scheme != WORDS:
                raise ConfigError(f"detokenize with {name} needs words, but gets {scheme.name} pieces. Put it first.")
        return UNSEGMENTED

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        parts = chunk.with_sides(self._src.parts(chunk.src), self._tgt.parts(chunk.tgt))
        (src, src_words), (tgt, tgt_words) = self._src.words(parts.src), self._tgt.words(parts.tgt)
        if chunk.links is None:
            return chunk.with_sides(src, tgt)
        found = (Ragged.from_lengths(words[words >= 0], words >= 0) for words in (src_words, tgt_words))
        return parts.regrouped(src, tgt, *found)


@kernel
def _overlap(old: Array, old_offsets: Array, new: Array, new_offsets: Array, positions: Array, offsets: Array) -> None:
    """Fill (`positions`, `offsets`) for `overlaps`. A token without a size meets none."""
    count = 0
    for row in range(len(old_offsets) - 1):
        place, used = new_offsets[row], 0
        for token in range(old_offsets[row], old_offsets[row + 1]):
            left = old[token]
            while left > 0 and place < new_offsets[row + 1]:
                taken = min(left, new[place] - used)
                positions[count] = place - new_offsets[row]
                count, left, used = count + (taken > 0), left - taken, used + taken
                if used == new[place]:
                    place, used = place + 1, 0
            offsets[token + 1] = count
