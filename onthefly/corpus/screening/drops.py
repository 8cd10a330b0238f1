"""The lines of a corpus that are dropped for one reason, and looking them up for many corpora at once."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from onthefly.corpus.cache.entry import Entry
from onthefly.corpus.index.gathering import gather
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array

REASONS = DECONTAMINATE, DEDUP = "decontaminate", "dedup"  # a line counts for the first that applies
_LEAST_MAPPED = 4096  # bytes: a map takes a page too, and a process can have only so many


class Drops:
    """A bit for each row. Pickling a large one sends only the name of its entry in the cache."""

    def __init__(self, entry: Entry, basis: object) -> None:
        self.count: int = entry.notes["count"]
        self.state = basis, entry.notes["sums"]["bits"]  # what was asked for, and what came of it
        self._bits = entry if entry.span("bits")[1] >= _LEAST_MAPPED else entry.array("bits").copy()

    @property
    def bits(self) -> Array:
        if not isinstance(self._bits, Entry):
            return self._bits
        try:
            return self._bits.array("bits")
        except FileNotFoundError:
            raise DataError(f"{self._bits.notes['about']} have left the cache. Start the job again.") from None


class DropTable:
    """The drops of some corpora, which are numbered by their places in `names`."""

    def __init__(self, drops: Mapping[str, Mapping[str, Drops]], names: Sequence[str]) -> None:
        self._drops, self._names = drops, names

    def look_up(self, corpus: str | Array, rows: Array) -> dict[str, Array]:
        """For each reason that applies to any of these rows, which they are. Each row may be of another corpus."""
        found, dropped = {}, np.zeros(len(rows), bool)
        for reason in REASONS if self._drops else ():
            if (held := self._bytes(reason, corpus, rows >> 3)) is not None:
                chosen = ((held >> (rows & 7)) & 1 == 1) & ~dropped
                if chosen.any():
                    found[reason], dropped = chosen, dropped | chosen
        return found

    def _bytes(self, reason: str, corpus: str | Array, places: Array) -> Array | None:
        if isinstance(corpus, str):
            return drops.bits[places] if (drops := self._of(corpus, reason)) else None
        starts = self._addresses[reason][corpus]
        if not len(wanted := np.flatnonzero(starts)):
            return None
        held = np.zeros(len(places), np.uint8)
        held[wanted] = gather(np.stack([starts[wanted] + places[wanted], np.ones_like(wanted)], axis=1)).values
        return held

    def _of(self, name: str, reason: str) -> Drops | None:
        drops = self._drops.get(name, {}).get(reason)
        return drops if drops and drops.count else None

    @cached_property
    def _addresses(self) -> dict[str, Array]:
        """Where each corpus's bits lie in memory, or 0."""
        return {
            reason: np.array([drops.bits.ctypes.data if (drops := self._of(n, reason)) else 0 for n in self._names])
            for reason in REASONS
        }
