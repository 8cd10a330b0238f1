"""Reading a SentencePiece model file, and normalising text as it says."""

import re
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from onthefly.errors import DataError
from onthefly.subwords.joining import NEWLINE
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import SPACER

REMEDY = "Use the .model file that SentencePiece wrote, or the transform bpe for a merge file of subword-nmt."
BUILT_IN_RULES = (b"nmt_nfkc", b"nmt_nfkc_cf", b"nfkc", b"nfkc_cf", b"identity")
DIVIDER = "\U0010fffd".encode()  # for private use, so no built-in rule changes it


class Algorithm(IntEnum):
    UNIGRAM, BPE, WORD, CHAR = 1, 2, 3, 4


class Kind(IntEnum):
    NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = 1, 2, 3, 4, 5, 6


class SpmFile:
    """The library checks the file and normalises. It does not tell all that is in the file, so that is read here."""

    def __init__(self, content: bytes, path: str) -> None:
        import sentencepiece

        self.scores: dict[str, float] = {}  # of the pieces that text can be split into, unused ones included
        self.unused: set[str] = set()
        self.user_defined: set[str] = set()
        self.library = sentencepiece.SentencePieceProcessor()
        try:
            self.library.LoadFromSerializedProto(content)
            self._read(content)
        except (RuntimeError, OSError, ValueError, LookupError, TypeError, AttributeError, struct.error) as error:
            raise DataError(f"{path} is not a SentencePiece model, or it is damaged. {REMEDY}") from error
        self._path = path

    def _read(self, content: bytes) -> None:
        specs: dict[int, dict[int, Any]] = {2: {}, 3: {}}
        for number, message in _fields(content):
            if number == 1:
                piece = dict(_fields(message))
                self._add(piece[1], struct.unpack("<f", piece.get(2, bytes(4)))[0], piece.get(3, Kind.NORMAL))
            elif number in specs:
                specs[number].update(_fields(message))
        trainer, normalizer = specs[2], specs[3]
        self.algorithm = Algorithm(trainer.get(3, Algorithm.UNIGRAM))
        self.spacer_last, self.byte_fallback = bool(trainer.get(24)), bool(trainer.get(35))
        self.removes_spaces = bool(normalizer.get(4, True))
        own_rules = bool(normalizer.get(2)) and normalizer.get(1) not in BUILT_IN_RULES
        self.starts_every_word = bool(normalizer.get(3, True) and normalizer.get(5, True)) and not self.spacer_last
        spans_spaces = bool(re.search(f" |[^\0{SPACER.starts}]{SPACER.starts}", "\0".join(self.scores)))
        self.by_word = self.starts_every_word and not own_rules and not spans_spaces

    def _add(self, spelling: bytes, score: float, kind: int) -> None:
        if kind in (Kind.NORMAL, Kind.USER_DEFINED, Kind.UNUSED):
            self.scores[piece := spelling.decode()] = score
            if kind != Kind.NORMAL:
                (self.unused if kind == Kind.UNUSED else self.user_defined).add(piece)

    def normalize(self, texts: list[str]) -> list[str]:
        texts = [text.replace(NEWLINE, "\n") for text in texts]
        try:
            normalized: list[str] = self.library.normalize(texts) if texts else []
        except (RuntimeError, UnicodeDecodeError) as error:
            raise DataError(f"{self._path} has damaged normalisation rules. {REMEDY}") from error
        return normalized

    def normalize_rows(self, words: Ragged) -> Ragged:
        """`normalize` for rows of UTF-8 bytes. Plain words go in one call, with a divider after each."""
        text = words.framed((), list(b" %b " % DIVIDER)).values.tobytes()
        if self.by_word and SPACER.starts.encode() not in text and text.count(DIVIDER) == len(words):
            (normalized,) = self.normalize([text.removesuffix(b" ").decode()])
            *rows, _ = normalized.encode().split(SPACER.starts.encode() + DIVIDER)
            if len(rows) == len(words):
                lengths = np.fromiter(map(len, rows), np.int64, len(rows))
                return Ragged.from_lengths(np.frombuffer(bytearray().join(rows), np.uint8), lengths)
        return Ragged.from_strings(self.normalize(words.strings()))

    def needs_neighbours(self, word: str) -> bool:
        """Whether a word can end in a spacer, which the next word's would join, in a model that works `by_word`."""
        return SPACER.starts in word or (not self.removes_spaces and self.normalize([word])[0].endswith(SPACER.starts))


def looks_like_spm(content: bytes) -> bool:
    """Whether the file begins as a list of pieces does, with a score after the first. No text file has that byte."""
    return content[:3:2] == b"\n\n" and b"\x15" in content[:64]


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """The number and the value of each field of a protocol buffer: an integer, or else its bytes."""
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        if tag & 7 == 0:
            value, at = _varint(message, at)
            yield tag >> 3, value
        else:
            size, at = _varint(message, at) if tag & 7 == 2 else ({1: 8, 5: 4}[tag & 7], at)
            yield tag >> 3, message[at : at + size]
            at += size


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while message[at] > 0x7F:
        value, shift, at = value | (message[at] & 0x7F) << shift, shift + 7, at + 1
    return value | message[at] << shift, at + 1
