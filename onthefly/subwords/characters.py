"""Text as single characters."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import Field

from onthefly.kernels.kernel import Array
from onthefly.options import Many
from onthefly.subwords.joining import join_spaced
from onthefly.subwords.letters import atoms_pattern, interned
from onthefly.subwords.restriction import Split, into_characters
from onthefly.subwords.store import Splits
from onthefly.subwords.tokenizer import Segmenter, Tokenizer, WhitespaceOptions
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SPACER, SideName
from onthefly.tokens.symbols import Symbols


class Characters(Tokenizer):
    """Splits words into characters, and puts the token `▁` before each word. With `whitespace: keep`, `▁` begins the
    text and stands for each space.
    """

    name = "characters"
    scheme = SPACER

    class Options(WhitespaceOptions):
        character_atoms: Many[Annotated[str, Field(pattern="^[^ \n]+$")]] = []  # noqa: RUF012
        """Strings that stay whole, such as `[sch, ch]`. Where several match, the longest does."""

    def needs_model(self, side: SideName) -> bool:
        return False

    def segmenter(self, side: SideName) -> Segmenter:
        atoms = tuple(self.options.character_atoms)
        splits = self.context.shared(
            (Characters, atoms), lambda: Splits(self.context, partial(_spell, self.symbols, atoms))
        )
        return CharacterSegmenter(self.symbols, atoms, splits)


@dataclass(frozen=True)
class CharacterSegmenter(Segmenter):
    symbols: Symbols
    atoms: tuple[str, ...]
    splits: Splits

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        return self.splits(side)

    def split_texts(self, texts: Ragged, random: Random) -> Ragged:
        spaced = Ragged.from_strings(f" {text}".replace(" ", SPACER.starts) for text in texts.strings())
        return _letters(self.symbols, self.atoms, spaced)

    def spell(self, pieces: list[str]) -> str:
        return "".join(pieces).removeprefix(SPACER.starts).replace(SPACER.starts, " ")

    def splitter(self) -> Split:
        return into_characters

    def inventory(self, characters: set[str]) -> Iterable[str]:
        return [SPACER.starts, *sorted(characters), *filter(characters.issuperset, self.atoms)]

    def join(self, pieces: list[str]) -> list[str]:
        return join_spaced(self.symbols, pieces)


def _spell(symbols: Symbols, atoms: tuple[str, ...], words: Array) -> Ragged:
    return _letters(symbols, atoms, symbols.spellings.select(words)).framed(
        symbols.intern([SPACER.starts]).tolist(), ()
    )


def _letters(symbols: Symbols, atoms: tuple[str, ...], texts: Ragged) -> Ragged:
    return (
        interned(symbols, list(map(atoms_pattern(atoms).findall, texts.strings()))) if atoms else symbols.letters(texts)
    )
