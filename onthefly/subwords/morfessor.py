"""Segmenting with a lexicon of Morfessor EM+Prune, or with a table of words."""

import bz2
import gzip
import logging
import math
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from onthefly.chain.transform import Context
from onthefly.errors import DataError
from onthefly.files import decode, split_lines
from onthefly.kernels.kernel import Array
from onthefly.options import Options
from onthefly.subwords.joining import is_tag, join_spaced
from onthefly.subwords.restriction import Allowed, Split, best_split, into_characters
from onthefly.subwords.store import Splits, sparing
from onthefly.subwords.tokenizer import MAX_NBEST, Segmenter, Tokenizer, require_words
from onthefly.subwords.unigram.lattice import Lattices
from onthefly.subwords.unigram.model import Unigram
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import PRETOKENS, SPACER, Pair, Scheme, SideName
from onthefly.tokens.symbols import SymbolMap

LONGEST_MORPH = 30
log = logging.getLogger(__name__)


class LexiconOptions(Options):
    segmentation_model: str = ""
    """The model for both sides: a Morfessor EM+Prune lexicon, or the table of `deterministic_segmentation`."""


class MorfessorOptions(LexiconOptions):
    seg_n_samples: Annotated[int, Field(ge=1, le=MAX_NBEST)] = 5
    """In training, each word draws among this many of its best segmentations."""
    seg_theta: Annotated[float, Field(ge=0, le=100)] = 0.5
    """The power to which the counts of morphs are raised: the lower, the more even."""


class LexiconTokenizer(Tokenizer):
    """A tokenizer that adds no marks: its words have spacers already, from `pretokenize` or in the files."""

    scheme = SPACER
    reads_mark = SPACER.starts
    model_key = "segmentation_model"

    @classmethod
    def schemes(cls, options: Any, before: Pair[Scheme]) -> Pair[Scheme]:
        if before != (PRETOKENS, PRETOKENS):
            require_words(cls.name, before)
        return Pair(SPACER, SPACER)

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        return tokens if self.context.schemes.of(side) == PRETOKENS else super().undo(side, tokens)


class MorfessorEm(LexiconTokenizer):
    """Splits words into the morphs of a Morfessor EM+Prune lexicon. In training, each occurrence of a word draws among
    its best segmentations. Words must carry their spacers, so put `pretokenize` first if the text is raw.
    """

    name = "morfessor_em"

    class Options(MorfessorOptions):
        pass

    def segmenter(self, side: SideName) -> Segmenter:
        model = Lexicon.load(self.context, self.model_path(side), self.options.seg_theta)
        nbest = self.options.seg_n_samples if self.context.mode == "train" else 1
        return MorfessorSegmenter(model, nbest)


@dataclass(frozen=True)
class MorfessorSegmenter(Segmenter):
    model: "Lexicon"
    nbest: int

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        return side.split(self.model.sampling(side, random, self.nbest, alpha=1.0, by_word=True))

    def splitter(self) -> Split:
        return self.model.split

    def inventory(self, characters: set[str]) -> Iterable[str]:
        return [*(morph for morph in self.model.scores if characters.issuperset(morph)), *sorted(characters)]

    def join(self, pieces: list[str]) -> list[str]:
        return join_spaced(self.model.symbols, pieces)


class Lexicon:
    """A morph with count c scores `theta * ln c - ln N`, where N is the sum of all counts."""

    def __init__(self, context: Context, path: str, theta: float) -> None:
        self.symbols, self._path, self._checked = context.symbols, path, context.mode != "count"
        counts = _read_counts(context, path)
        total = math.log(sum(counts.values()))
        self.scores = {
            morph: theta * math.log(count) - total
            for morph, count in counts.items()
            if len(morph) <= LONGEST_MORPH and not is_tag(self.symbols, morph)
        }
        letters = Counter("".join(counts))
        self._morphs, self._letters, self._has_spacers = len(counts), letters.total(), SPACER.starts in letters
        self._uses = SymbolMap(self.symbols, lambda new: [letters[letter] or 1 for letter in self.symbols.strings(new)])
        pieces, scores = self.symbols.intern(self.scores), np.array(list(self.scores.values()))
        spell = partial(sparing, context, self._spell)
        self.sampling = Unigram(context, Lattices(self.symbols, pieces, scores, spell, self._unknown_scores))

    @staticmethod
    def load(context: Context, path: str, theta: float) -> "Lexicon":
        return context.shared((Lexicon, path, theta), lambda: Lexicon(context, path, theta))

    def split(self, piece: str, allowed: Allowed) -> list[str]:
        return [piece] if allowed(piece) else best_split(piece, self.scores, allowed)

    def _spell(self, words: Array) -> Ragged:
        text = self.symbols.spellings.select(words)
        if not self._checked and self._has_spacers and len(words) > 20:
            self._checked = True
            if SPACER.starts.encode() not in text.values.tobytes():
                log.warning("%s marks words with spacers, but the text has none. Put pretokenize first.", self._path)
        return self.symbols.letters(text)

    def _unknown_scores(self, words: Ragged) -> Array:
        """An unlisted letter costs as much as adding its whole word to the lexicon would."""
        size = words.lengths + 1
        familiarity = np.bincount(words.rows(), np.log(self._uses(words.values)), len(words))
        scores: Array = familiarity + math.log(self._morphs + 1) - size * np.log(self._letters + size) - 1
        return scores


class DeterministicSegmentation(LexiconTokenizer):
    """Replaces each word by its pieces in a file of `word TAB piece piece ...` lines. An unlisted word is an error."""

    name = "deterministic_segmentation"

    class Options(LexiconOptions):
        pass

    def segmenter(self, side: SideName) -> Segmenter:
        path = self.model_path(side)
        table = self.context.shared((Table, path), lambda: Table(self.context, path))
        return TableSegmenter(table)


class Table:
    def __init__(self, context: Context, path: str) -> None:
        self.symbols, self._path, self.splits = context.symbols, path, Splits(context, self._look_up)
        self.pieces: dict[str, str] = {}
        for number, line in enumerate(_lines(context, path), 1):
            word, _, pieces = line.rpartition("\t")
            if word and pieces.strip(" "):
                self.pieces[word] = pieces
            elif line.strip():
                raise DataError(f"{path}, line {number:,}: expected a word, a tab and pieces, but found {line[:60]!r}.")

    def _look_up(self, words: Array) -> Ragged:
        try:
            return self.symbols.words(Ragged.from_strings(self.pieces[word] for word in self.symbols.strings(words)))
        except KeyError as error:
            raise DataError(f"{self._path} does not list the word {error}. Add it, or use morfessor_em.") from error


@dataclass(frozen=True)
class TableSegmenter(Segmenter):
    table: Table

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        return self.table.splits(side)

    def splitter(self) -> Split:
        return into_characters

    def inventory(self, characters: set[str]) -> Iterable[str]:
        return sorted(characters)

    def join(self, pieces: list[str]) -> list[str]:
        return join_spaced(self.table.symbols, pieces)


def _lines(context: Context, path: str) -> list[str]:
    content = context.assets.read(path)
    try:
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        elif content.startswith(b"BZh") and content[4:10] == b"1AY&SY":
            content = bz2.decompress(content)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise DataError(f"cannot unpack {path}: {error}. Get the file anew.") from error
    return split_lines(decode(content, path))


def _read_counts(context: Context, path: str) -> dict[str, float]:
    counts: dict[str, float] = {}
    for number, line in enumerate(_lines(context, path), 1):
        if line.strip() and not line.startswith("#"):
            amount, _, morph = line.strip(" ").partition(" ")
            try:
                count = float(amount)
            except ValueError:
                count = math.nan
            if not (morph and " " not in morph and 0 <= count < 1e100):
                raise DataError(
                    f"{path}, line {number:,}: expected a count, a space and a morph, but found {line[:60]!r}. "
                    "Use the lexicon that Morfessor EM+Prune saves."
                )
            if count:
                counts[morph] = counts.get(morph, 0) + count
    if not counts:
        raise DataError(f"{path} lists no morphs. Use the lexicon that Morfessor EM+Prune saves.")
    return counts
