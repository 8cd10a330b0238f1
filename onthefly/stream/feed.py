"""One rank's way through the stream: its batches, and the state and counts that all ranks share."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from onthefly.stream.course import Course
from onthefly.stream.state import State
from onthefly.stream.walk import Stretch
from onthefly.tokens.kernel import Array


def share(stretch: Stretch, rank: int, world_size: int) -> Stretch:
    """The stretch with the arrays of only one rank's batches, which is what a `Feed` takes."""
    numbers = stretch.numbers(rank, world_size)
    if len(numbers) == len(stretch.bucket) and not stretch.filler:
        return stretch
    return replace(stretch, bucket=stretch.bucket.select(numbers))


class Feed:
    """Takes the stream a round at a time: one batch for each rank. So every rank's state names the same place."""

    def __init__(self, course: Course, state: State, rank: int, supply: Callable[[], Stretch | None]) -> None:
        self._course, self._start, self._rank, self._supply = course, state, rank, supply
        self._world_size = state.clock.world_size
        self._tally, self._waited = state.tally.copy(), state.waited
        self.index = self._counted = state.place.index
        self._current: Stretch | None = None  # has the last batch that was taken
        self._ahead: deque[Stretch] = deque()
        self._ended = False

    def take(self) -> tuple[int, bool, dict[str, Array]] | None:
        """The index of this rank's next batch, whether it is a filler, and its flat arrays. None at the end."""
        end = self.index + self._world_size
        mine = self.index + (self._rank - self.index) % self._world_size
        holder = self._current
        if holder is None or holder.stop < end:
            self._receive(end)
            while self._ahead:
                if holder is None or holder.stop <= mine:
                    holder = self._ahead[0]
                self._enter(self._ahead.popleft())
        if holder is None or self._current is None:
            return None
        self.index = min(end, self._current.stop)
        if holder.stop <= mine:
            return None
        number = (mine - holder.place.index) // self._world_size
        return mine, holder.filler, {name: rows[number] for name, rows in holder.bucket.arrays.items()}

    def state(self) -> State:
        self._count_up_to(self.index)
        place = self._start.place if self._current is None else self._current.place_at(self.index)
        return replace(self._start, place=place, tally=self._tally, waited=self._waited)

    def _receive(self, end: int) -> None:
        """Wait until the round is there. An interruption here loses nothing that has been handed out."""
        started = time.perf_counter()
        while not self._ended and (not self._ahead or self._ahead[-1].stop < end):
            if (stretch := self._supply()) is None:
                self._ended = True
            else:
                self._ahead.append(stretch)
        self._waited += time.perf_counter() - started

    def _enter(self, stretch: Stretch) -> None:
        self._count_up_to(stretch.place.index)
        self._tally.merge(stretch.tally)
        self._current = stretch

    def _count_up_to(self, index: int) -> None:
        """Batches are counted in bulk, when someone asks or the bucket is left, and not as each is taken."""
        stretch, counted, self._counted = self._current, self._counted, index
        if stretch is None or stretch.filler or index == counted:
            return
        contents, first, last = stretch.bucket.contents, counted - stretch.place.first, index - stretch.place.first
        examples = slice(contents.corpus.offsets[first], contents.corpus.offsets[last])
        corpus = contents.corpus.values[examples]
        for key, weights in (("examples", None), ("tokens", contents.tokens[examples])):
            for name, amount in zip(self._course.names, np.bincount(corpus, weights).tolist(), strict=False):
                self._tally.add(amount, name, key)
        cells = contents.cells[first:last].sum()
        self._tally.add(cells, "", "cells")
        self._tally.add(cells - contents.tokens[examples].sum(), "", "padding")


def statistics(state: State, course: Course) -> dict[str, Any]:
    """What all ranks together have consumed."""
    counts, place = state.tally.nested(), state.place
    # The batches of a bucket are shuffled, so its corpora advance together.
    left = {name: (place.untaken or 0) * float(share) for name, share in place.phase.shares.items()}
    positions = {name: max(0, position - left.get(name, 0)) for name, position in place.positions().items()}
    totals = counts.get("", {})
    corpora = {
        name: {"epoch": positions[name] / course.sizes[name], "lines": 0, "examples": 0, "tokens": 0, "unknown": 0}
        | {"dropped": {}, "transforms": {}}
        | counts.get(name, {})
        for name in course.names
    }
    tokens = sum(corpus["tokens"] for corpus in corpora.values())
    return {
        "batches": state.place.index,
        "updates": state.clock.update_at(state.place.index),
        "examples": sum(corpus["examples"] for corpus in corpora.values()),
        "tokens": tokens,
        "padding": totals.get("padding", 0) / totals.get("cells", 1),
        "set_aside": totals.get("set_aside", 0),
        "waited_seconds": round(state.waited, 3),
        "corpora": corpora,
    }
