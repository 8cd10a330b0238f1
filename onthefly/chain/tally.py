"""Statistics of the work on some lines."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, SupportsInt

import numpy as np

from onthefly.kernels.kernel import Array

TYPED = "taken for text: "  # before an end token, the name under which a tokenizer counts it


class Tally:
    """Counts by path, as in ("news", "dropped", "empty").

    What is counted for many corpora at once stays in arrays, which are cheap to fill, to send and to merge.
    """

    def __init__(self) -> None:
        self.seconds = defaultdict[str, float](float)  # by step of the work
        self.warnings: list[str] = []  # for whoever gets it to log; neither merged nor stored
        self._counts = Counter[tuple[str, ...]]()
        self._names: Sequence[str] = ()
        self._columns: dict[tuple[str, ...], Array] = {}  # by the rest of the path: a count for each of the names

    @property
    def counts(self) -> Counter[tuple[str, ...]]:
        """All counts, to be read only."""
        if not self._columns:
            return self._counts
        counts = Counter[tuple[str, ...]]()
        for path, column in self._columns.items():
            amounts = zip(self._names, column.tolist(), strict=True)
            dict.update(counts, {(name, *path): amount for name, amount in amounts if amount})
        counts.update(self._counts)
        return counts

    def add(self, amount: SupportsInt, *path: str) -> None:
        if amount:
            self._counts[path] += int(amount)

    def number(self, names: Sequence[str]) -> None:
        """Say which corpora the numbers stand for that `add_each` is given."""
        if names is not self._names and names != self._names:
            self._counts, self._columns, self._names = self.counts, {}, names

    def add_each(self, amounts: Array, corpus: str | Array, *path: str) -> None:
        """Count for one corpus, or for the corpus whose number goes with each amount."""
        if isinstance(corpus, str):
            self.add(amounts.sum(), corpus, *path)
        elif amounts.any():
            np.add.at(self._column(path), corpus, amounts.astype(np.int64, copy=False))

    def sums(self, names: Sequence[str], *start: str) -> Array:
        """For each of these corpora, the sum of its counts whose paths go on with `start`."""
        numbered = names == self._names
        sums = dict.fromkeys(names, 0)
        for path, amount in (self._counts if numbered else self.counts).items():
            if path[1 : len(start) + 1] == start and path[0] in sums:
                sums[path[0]] += amount
        columns = [column for path, column in self._columns.items() if numbered and path[: len(start)] == start]
        return np.sum([np.fromiter(sums.values(), np.int64, len(sums)), *columns], axis=0)

    def paths(self) -> set[tuple[str, ...]]:
        """What has been counted for any corpus, without its name."""
        return {path[1:] for path in self._counts} | self._columns.keys()

    def copy(self) -> "Tally":
        other = Tally()
        other.merge(self)
        return other

    def merge(self, other: "Tally") -> None:
        self._counts.update(other._counts)
        if other._columns:
            self.number(other._names)
        for path, column in other._columns.items():
            self._column(path)[:] += column
        for step, seconds in other.seconds.items():
            self.seconds[step] += seconds

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[step] += time.perf_counter() - started

    def nested(self) -> dict[str, Any]:
        """The counts as dicts within dicts."""
        tree: dict[str, Any] = {}
        for (*inside, leaf), amount in sorted(self.counts.items()):
            node = tree
            for key in inside:
                node = node.setdefault(key, {})
            node[leaf] = amount
        return tree

    def add_nested(self, tree: dict[str, Any], *inside: str) -> None:
        for key, value in tree.items():
            if isinstance(value, dict):
                self.add_nested(value, *inside, key)
            else:
                self.add(value, *inside, key)

    def _column(self, path: tuple[str, ...]) -> Array:
        if path not in self._columns:
            self._columns[path] = np.zeros(len(self._names), np.int64)
        return self._columns[path]


def drops_by_rule(counts: dict[str, Any]) -> dict[str, int]:
    """The drops in one corpus's nested counts. A transform whose own counts add up to its drops has one per rule."""
    drops: dict[str, int] = {}
    for reason, amount in counts.get("dropped", {}).items():
        own = counts.get("transforms", {}).get(reason, {})
        rules = {f"{reason}'s {rule}": n for rule, n in own.items() if rule not in ("tokens_in", "tokens_out")}
        drops |= rules if sum(rules.values()) == amount else {reason: amount}
    return drops


def describe_drops(counts: dict[str, Any]) -> str:
    return ", ".join(f"{reason}: {amount:,}" for reason, amount in drops_by_rule(counts).items())
