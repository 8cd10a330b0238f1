"""Putting pieces together again."""

import re
from collections.abc import Callable
from itertools import groupby

from onthefly.tokens.reserved import is_marker
from onthefly.tokens.scheme import SPACER
from onthefly.tokens.symbols import Symbols

BYTE_PIECE = re.compile("<0x[0-9A-F]{2}>")


def join_between_markers(symbols: Symbols, pieces: list[str], text_of: Callable[[list[str]], str]) -> list[str]:
    """The words in the text of each stretch of pieces. A reserved marker is a word of its own."""
    words: list[str] = []
    for markers, stretch in groupby(pieces, lambda piece: piece in symbols.reserved and is_marker(piece)):
        words += stretch if markers else filter(None, text_of(list(stretch)).split(" "))
    return words


def join_spaced(symbols: Symbols, pieces: list[str]) -> list[str]:
    """The words of pieces that spell spaces as spacers."""
    return join_between_markers(symbols, pieces, lambda stretch: "".join(stretch).replace(SPACER.starts, " "))


def byte_pieces(text: str) -> list[str]:
    return [f"<0x{byte:02X}>" for byte in text.encode()]


def without_byte_pieces(pieces: list[str]) -> list[str]:
    """Each run of pieces such as `<0xC3>` replaced by the text that it spells."""
    result: list[str] = []
    for are_bytes, run in groupby(pieces, lambda piece: bool(BYTE_PIECE.fullmatch(piece))):
        result += [bytes(int(piece[3:5], 16) for piece in run).decode(errors="replace")] if are_bytes else run
    return result
