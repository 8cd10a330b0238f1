"""Which batches make up each update."""

from bisect import bisect_right
from dataclasses import dataclass

from onthefly.config.stream import BatchOptions


@dataclass(frozen=True)
class UpdateCounter:
    """Counts on from one known point: `update` updates were complete at batch number `index`."""

    options: BatchOptions
    world_size: int
    update: int
    index: int

    def index_after(self, update: int) -> int:
        """The number of batches taken when this update is complete."""
        done, index = self.update, self.index
        while done < update:
            until = min(update, self._next_change(done) or update)
            index += (until - done) * self._batches(done)
            done = until
        return index

    def update_at(self, index: int) -> int:
        """The updates that so many batches complete."""
        done = self.update
        while (change := self._next_change(done)) and self.index_after(change) <= index:
            done = change
        return done + (index - self.index_after(done)) // self._batches(done)

    def _batches(self, done: int) -> int:
        return self.world_size * self.options.accumulation(done)

    def _next_change(self, done: int) -> int | None:
        steps = self.options.accum_steps
        following = bisect_right(steps, done)
        return steps[following] if following < len(steps) else None
