"""Finding the lines that share a side with a validation or test set."""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from onthefly.corpus.cache.names import hashed
from onthefly.corpus.corpus import Corpus
from onthefly.corpus.screening.blocks import blocks_of
from onthefly.corpus.screening.folding import BLANK, folded_hashes
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged


class Texts(NamedTuple):
    """A corpus as it is compared."""

    corpus: Corpus
    conversations: bool  # whether its lines are the JSON of messages

    def hashes(self, task: str) -> Iterator[list[Array]]:
        """For each block of lines, those of each side."""
        for _, sides in blocks_of(self.corpus, task):
            yield [folded_hashes(side) for side in (_first_exchanges(sides[0]) if self.conversations else sides)]


class HeldOut:
    """All validation and test sets as one set of texts. They are read only if a corpus has to be searched."""

    def __init__(self, sets: Sequence[Texts]) -> None:
        self._sets = {(texts.corpus.digest, texts.conversations): texts for texts in sets}
        self.digest = hashed(sorted(self._sets))
        self.key = self.digest, unicodedata.unidata_version  # all that the result depends on

    def find(self, texts: Texts) -> Iterator[Array]:
        """A bit for each row, block by block, set if either side is held out."""
        known = self._hashes
        for sides in texts.hashes("Looking for test lines in"):
            hashes = np.concatenate(sides)
            order = np.argsort(hashes)  # sorted, they are looked up several times as fast
            found = np.empty(len(hashes), bool)
            found[order] = known.take(np.searchsorted(known, hashes[order]), mode="clip") == hashes[order]
            found &= hashes != BLANK
            yield np.packbits(found.reshape(len(sides), -1).any(axis=0), bitorder="little")

    @cached_property
    def _hashes(self) -> Array:
        hashes = np.concatenate(
            [side for texts in self._sets.values() for sides in texts.hashes("Reading") for side in sides]
        )
        hashes.sort()
        return hashes


def _first_exchanges(lines: Ragged) -> list[Ragged]:
    """The first message of the user and of the assistant in each conversation. A system's is shared by many."""
    conversations: list[list[dict[str, str]]] = [
        json.loads(line)["messages"] if line else [] for line in lines.strings()
    ]
    return [
        Ragged.from_strings(next((one["content"] for one in each if one["role"] == role), "") for each in conversations)
        for role in ("user", "assistant")
    ]
