"""Statistics of the work on some lines."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, SupportsInt

TYPED = "taken for text: "  # before an end token, the name under which a tokenizer counts it


@dataclass
class Tally:
    counts: Counter[tuple[str, ...]] = field(default_factory=Counter)  # by path, as in ("news", "dropped", "empty")
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))  # by step of the work
    warnings: list[str] = field(default_factory=list)  # for whoever gets it to log; neither merged nor stored

    def add(self, amount: SupportsInt, *path: str) -> None:
        if amount:
            self.counts[path] += int(amount)

    def copy(self) -> "Tally":
        return Tally(self.counts.copy(), self.seconds.copy())

    def merge(self, other: "Tally") -> None:
        self.counts.update(other.counts)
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
