"""How a side marks the boundaries of its words."""

from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

T = TypeVar("T")
SideName = Literal["src", "tgt"]
SIDES: tuple[SideName, SideName] = ("src", "tgt")


def sides_of(has_target: bool) -> tuple[SideName, ...]:
    """The sides that hold text."""
    return SIDES if has_target else SIDES[:1]


class Pair(NamedTuple, Generic[T]):
    """One thing for each side."""

    src: T
    tgt: T

    def of(self, side: SideName) -> T:
        return self.src if side == "src" else self.tgt

    def swapped(self) -> "Pair[T]":
        return Pair(self.tgt, self.src)


@dataclass(frozen=True)
class Scheme:
    """A way to mark pieces. The chain knows each side's scheme; a token's spelling never decides it."""

    name: str
    continues: str = ""  # ends a piece that the next one is glued to
    continued: str = ""  # begins a piece that is glued to the one before
    starts: str = ""  # begins the first piece of a word

    def bare(self, piece: str) -> str:
        """The piece without its marks. A mark that stands alone is itself."""
        piece = piece.removesuffix(self.continues) or piece
        return piece.removeprefix(self.continued).removeprefix(self.starts) or piece

    def is_character(self, piece: str) -> bool:
        """Whether a tokenizer may need this piece because nothing smaller can stand in for it."""
        is_byte = len(piece) == 6 and piece.startswith("<0x") and piece.endswith(">")
        return self != WORDS and (len(self.bare(piece)) == 1 or is_byte)

    def starts_word(self, piece: str) -> bool:
        """Whether the piece allows a word boundary before it."""
        return piece.startswith(self.starts) and not (self.continued and piece.startswith(self.continued))

    def ends_word(self, piece: str) -> bool:
        """Whether the piece allows a word boundary after it."""
        return not (self.continues and piece.endswith(self.continues))


WORDS = Scheme("words")
BPE = Scheme("bpe", continues="@@")
SPACER = Scheme("spacer", starts="▁")
PRETOKENS = Scheme("pretokenized", starts=SPACER.starts)
JOINER = Scheme("joiner", continues="￭", continued="￭")
UNSEGMENTED = Pair(WORDS, WORDS)
