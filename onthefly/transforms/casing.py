"""Noise that changes the case of whole examples."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.chain.sampling import ProbOptions
from onthefly.chain.transform import Context, Transform
from onthefly.chain.words import require_words
from onthefly.kernels.kernel import Array
from onthefly.options import Probability
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SIDES, SideName, sides_of
from onthefly.tokens.symbols import SymbolMap

# Not every combining mark: those of Devanagari or Thai, for instance, are vowels.
ACCENTS = re.compile("[\u0300-\u036f]")
RARE = 500  # characters for each accent, as in English with a foreign name


class Casing(Transform):
    """Applies `recase` to every ordinary word of a share of the examples."""

    when = "train"
    sides: ClassVar[tuple[SideName, ...]] = SIDES

    class Options(ProbOptions):
        pass

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.active = [name for name in sides_of(context.has_target) if name in self.sides]
        require_words(context, self.active)
        self.recased = context.shared(
            (Casing, self.name, repr(options)), lambda: SymbolMap(self.symbols, self._recase_symbols)
        )

    @classmethod
    def doubt(cls, options: Any, side: SideName, text: str) -> str | None:
        if side in cls.sides and text.count("\u0131") * RARE > len(text):
            return f"{cls.name} does not know the dotted and dotless i of Turkish, so it may misspell words there."
        return None

    def recase(self, word: str) -> str:
        raise NotImplementedError

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        touched = self.options.touches(random)
        self.count("touched", touched)
        changed = {name: self._recase_rows(chunk.side(name), touched) for name in self.active}
        return chunk.with_sides(changed.get("src"), changed.get("tgt"))

    def inventory(self, side: SideName, characters: set[str]) -> Iterable[str]:
        return sorted({new for old in characters for new in self.recase(old)}) if side in self.sides else ()

    def _recase_rows(self, side: Ragged, touched: Array) -> Ragged:
        places = np.flatnonzero(np.repeat(touched, side.lengths))
        values = side.values.copy()
        values[places] = self.recased(values[places])
        return side.with_values(values)

    def _recase_symbols(self, old: Array) -> Array:
        new = self.symbols.intern(self.recase(word) or word for word in self.symbols.strings(old))
        # A tag stays as it is, and no word may turn into one.
        return np.where(np.minimum(old, new) < self.symbols.reserved_count, old, new)


class UpperCase(Casing):
    """Writes both sides of some examples in capitals. It removes accents unless `keep_accents` is set."""

    name = "uppercase"

    class Options(Casing.Options):
        upper_corpus_ratio: Probability | None = None
        """OpenNMT-py's name for the `prob` of `uppercase`. If both are set, this one counts."""
        keep_accents: bool = False
        """Write `schön` as `SCHÖN` and not `SCHON`, as most languages need. The default is OpenNMT-py's."""

    @classmethod
    def doubt(cls, options: Options, side: SideName, text: str) -> str | None:
        accented = ACCENTS.findall(unicodedata.normalize("NFD", text))
        if "keep_accents" not in options.model_fields_set and len(accented) * RARE > len(text):
            return "uppercase removes its accents, as in OpenNMT-py. Set keep_accents: true, or false if that is meant."
        return super().doubt(options, side, text)

    def __init__(self, options: Options, context: Context) -> None:
        if options.upper_corpus_ratio is not None:
            options = options.model_copy(update={"prob": options.upper_corpus_ratio})
        super().__init__(options, context)

    def recase(self, word: str) -> str:
        return (
            word.upper()
            if self.options.keep_accents or word.isascii()
            else "".join(map(_without_accents, word.upper()))
        )


class TitleCase(Casing):
    """Begins every word with a capital, on both sides of some examples."""

    name = "titlecase"

    def recase(self, word: str) -> str:
        return word[:1].title() + word[1:]


class LowerCase(Casing):
    """Writes the source of some examples in small letters, so that the model learns to restore the case."""

    name = "lowercase"
    sides = ("src",)

    def recase(self, word: str) -> str:
        return word.lower()


def _without_accents(letter: str) -> str:
    bare, accents = ACCENTS.subn("", unicodedata.normalize("NFD", letter))
    return bare if accents and unicodedata.category(letter)[0] in "LM" else letter  # "≠" is no accented "="
