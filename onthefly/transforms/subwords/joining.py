"""Putting pieces together again."""

from collections.abc import Callable
from itertools import groupby, takewhile

from onthefly.tokens.reserved import is_marker
from onthefly.tokens.scheme import SPACER
from onthefly.tokens.symbols import Symbols


def join_between_markers(symbols: Symbols, pieces: list[str], text_of: Callable[[list[str]], str]) -> list[str]:
    """The words in the text of each stretch of pieces. A reserved marker is a word of its own."""
    words: list[str] = []
    for markers, group in groupby(pieces, lambda piece: piece in symbols.reserved and is_marker(piece)):
        stretch = list(group)
        words += stretch if markers else filter(None, text_of(stretch).split(" "))
    return words


def join_spaced(symbols: Symbols, pieces: list[str], text_of: Callable[[list[str]], str] = "".join) -> list[str]:
    """The words of pieces that spell spaces as spacers. The words of a prefix before them have none."""
    prefix = list(takewhile(symbols.reserved.__contains__, pieces))
    rest = pieces[len(prefix) :]
    return prefix + join_between_markers(symbols, rest, lambda stretch: text_of(stretch).replace(SPACER.starts, " "))


def byte_pieces(text: str) -> list[str]:
    return [f"<0x{byte:02X}>" for byte in text.encode()]
