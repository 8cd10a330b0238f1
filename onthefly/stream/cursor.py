"""One rank's place in the stream: its batches, and the state and counts that all ranks share."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from onthefly.kernels.kernel import Array
from onthefly.stream.numbering import Portion
from onthefly.stream.state import Place, State


def share(portion: Portion, rank: int, world_size: int) -> Portion:
    """The portion with the arrays of only one rank's batches, which is what a `Cursor` takes."""
    numbers = portion.numbers(rank, world_size)
    if len(numbers) == len(portion.bucket) and not portion.filler:
        return portion
    return replace(portion, bucket=portion.bucket.select(numbers))


class Cursor:
    """Takes the stream a round at a time: one batch for each rank. So every rank's state names the same place."""

    def __init__(self, names: Sequence[str], state: State, rank: int, supply: Callable[[], Portion | None]) -> None:
        self._names, self._start, self._rank, self._supply = names, state, rank, supply
        self._world_size = state.updates.world_size
        self._tally, self._waited = state.tally.copy(), state.waited
        self.index = self._counted = state.place.index
        self._current: Portion | None = None  # has the last batch that was taken
        self._ahead: deque[Portion] = deque()
        self._ended = False

    def take(self) -> tuple[int, bool, dict[str, Array]] | None:
        """The index of this rank's next batch, whether it is a filler, and its flat arrays. None at the end."""
        end = self.index + self._world_size
        mine = self.index + (self._rank - self.index) % self._world_size
        holder = self._current
        if holder is None or holder.stop < end:
            self._receive(end)
            while self._ahead and (self._current is None or self._current.stop < end):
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

    def wait_for(self, rounds: int) -> None:
        """Wait until so many rounds are there, so that an error among them comes before any is taken."""
        end = self.index + rounds * self._world_size
        if self._current is None or self._current.stop < end:
            self._receive(end)

    def is_over(self) -> bool:
        self.wait_for(1)
        return all(portion.stop <= self.index for portion in (self._current, *self._ahead) if portion)

    def turn(self, state: State) -> Place | None:
        """Go on from `state`, which is this place with other buckets ahead. Gives the end of the batches that stay."""
        self._start, self._tally, self._ended = state, state.tally.copy(), False
        self._ahead.clear()
        if self._current is None or state.place.untaken is None:
            self._current = None
            return None
        self._current = replace(self._current, place=replace(self._current.place, phase=state.place.phase))
        return self._current.place_at(self._current.stop)

    def state(self) -> State:
        self._count_up_to(self.index)
        place = self._start.place if self._current is None else self._current.place_at(self.index)
        return replace(self._start, place=place, tally=self._tally, waited=self._waited)

    def _receive(self, end: int) -> None:
        """Wait until the round is there. An interruption here loses nothing that has been handed out."""
        started = time.perf_counter()
        while not self._ended and (not self._ahead or self._ahead[-1].stop < end):
            if (portion := self._supply()) is None:
                self._ended = True
            else:
                self._ahead.append(portion)
        self._waited += time.perf_counter() - started

    def _enter(self, portion: Portion) -> None:
        self._count_up_to(portion.place.index)
        self._tally.merge(portion.tally)
        self._current = portion

    def _count_up_to(self, index: int) -> None:
        """Batches are counted in bulk, when someone asks or the bucket is left, and not as each is taken."""
        portion, counted, self._counted = self._current, self._counted, index
        if portion is None or portion.filler or index == counted:
            return
        sums, cells = portion.bucket.contents.sums(counted - portion.place.first, index - portion.place.first)
        for corpus, examples, tokens in sums.tolist():
            self._tally.add(examples, self._names[corpus], "examples")
            self._tally.add(tokens, self._names[corpus], "tokens")
        self._tally.add(cells, "", "cells")
        self._tally.add(cells - sums[:, 2].sum(), "", "padding")
