"""Numbering the batches of successive buckets, and ending stages at their updates."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import tee

import numpy as np

from onthefly.buckets.bucket import Bucket, Order
from onthefly.chain.tally import Tally
from onthefly.stream.checks import StreamCheck
from onthefly.stream.phases import Phases
from onthefly.stream.state import Place, State

Build = Callable[[Iterator[Order]], Iterable[Bucket]]
"""Builds buckets in the order asked for. It may read ahead, and may be abandoned."""


@dataclass(frozen=True)
class Portion:
    """Consecutive batches of one bucket: those from `place.index` up to `stop`."""

    place: Place
    stop: int
    bucket: Bucket
    tally: Tally  # what to count on entering it
    filler: bool = False  # copies of batch `place.index - 1`

    def place_at(self, index: int) -> Place:
        """The place once the batches before `index` are taken."""
        offsets = self.bucket.contents.corpus.offsets
        taken = min(index - self.place.first, len(self.bucket))
        return replace(self.place, index=index, untaken=int(offsets[-1] - offsets[taken]))

    def numbers(self, rank: int, world_size: int) -> np.ndarray:
        """A rank's batches, by their numbers in the bucket."""
        start = self.place.index
        indexes = np.arange(start + (rank - start) % world_size, self.stop, world_size)
        return (np.minimum(indexes, start - 1) if self.filler else indexes) - self.place.first


def number_batches(phases: Phases, state: State, build: Build) -> Iterator[Portion]:
    """The stream from a state on. If a training stream ends, fillers complete its last round."""
    last, config = None, phases.plan.config
    sizes = {name: phases.sizes[name] for name in phases.names}
    shuffled = {name for name in sizes if config.data[name].shuffle}
    check = StreamCheck(sizes, shuffled, warn_of_empty=config.skip_empty_level == "warning")
    for portion in _portions(phases, state, build):
        check.see(portion.place.phase, portion.place.bucket, portion.bucket)
        yield portion
        last = portion if portion.stop > portion.place.index else last
    if last is None:
        check.end(state.place.index)
    elif phases.split == "train" and (missing := (state.place.index - last.stop) % state.updates.world_size):
        yield Portion(last.place_at(last.stop), last.stop + missing, last.bucket, Tally(), filler=True)


def _portions(phases: Phases, state: State, build: Build) -> Iterator[Portion]:
    def end_of(stage: int) -> float:
        update = phases.last_update(stage)
        return math.inf if update is None else state.updates.index_after(update)

    place, pending, checked = state.place, Tally(), False
    while True:
        while place.index >= end_of(place.phase.stage):
            starts = place.positions()
            place = place.leave(phases.begin(place.phase.number + 1, place.phase.stage + 1, starts, starts), pending)
        if place.untaken == 0:
            place = Place(place.phase, place.bucket + 1, place.index, place.index)
        slots, ahead = tee(phases.buckets(place.phase, place.bucket))
        orders = (
            replace(phase.order(state.seed, number), check_unknown=not checked and not nth)
            for nth, (phase, number) in enumerate(ahead)
        )
        for (phase, number), bucket in zip(slots, build(orders), strict=True):
            checked = True
            if (phase.number, number) != (place.phase.number, place.bucket):
                place = Place(phase, number, place.index, place.index)
            if place.index >= end_of(phase.stage):  # a stage that ended by epochs outlasted the next one's update
                break
            if place.untaken is None:
                pending.merge(bucket.contents.tally)
            stop = max(place.index, int(min(place.first + len(bucket), end_of(phase.stage))))
            portion = Portion(place, stop, bucket, pending)
            yield portion
            place, pending = portion.place_at(stop), Tally()
            if stop >= end_of(phase.stage):
                break
        else:
            return
