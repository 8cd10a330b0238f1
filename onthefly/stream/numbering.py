"""Numbering the batches of successive buckets, and ending stages at their updates."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from onthefly.buckets.bucket import Bucket, Order
from onthefly.chain.tally import Tally
from onthefly.stream.checks import StreamCheck
from onthefly.stream.phases import Phase, Phases
from onthefly.stream.state import Place, State


@dataclass(frozen=True)
class Orders:
    """The orders from one bucket on. Any thread may go through them, at its own pace."""

    phases: Phases
    seed: int
    phase: Phase
    bucket: int
    check_unknown: bool  # in the first of them

    def __iter__(self) -> Iterator[Order]:
        return self.every(1, 0)

    def every(self, step: int, first: int) -> Iterator[Order]:
        """The orders of one builder among `step`, which take turns."""
        for nth, (phase, number) in islice(enumerate(self.phases.buckets(self.phase, self.bucket)), first, None, step):
            yield replace(phase.order(self.seed, number), check_unknown=self.check_unknown and not nth)


Build = Callable[[Orders], Iterable[Bucket]]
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
        taken = min(index - self.place.first, len(self.bucket))
        return replace(self.place, index=index, untaken=self.bucket.contents.examples(taken, len(self.bucket)))

    def numbers(self, rank: int, world_size: int) -> Sequence[int]:
        """A rank's batches, by their numbers in the bucket."""
        start, first = self.place.index, self.place.first
        numbers = range(start + (rank - start) % world_size - first, self.stop - first, world_size)
        return [start - 1 - first] * len(numbers) if self.filler else numbers


def stream_check(phases: Phases) -> StreamCheck:
    config, sizes = phases.plan.config, {name: phases.sizes[name] for name in phases.names}
    shuffled = {name for name in sizes if config.data[name].shuffle}
    return StreamCheck(sizes, shuffled, warn_of_empty=config.skip_empty_level == "warning")


def number_batches(
    phases: Phases, state: State, build: Build, held: Place | None = None, check: StreamCheck | None = None
) -> Iterator[Portion]:
    """The stream from a state on, or from `held` if the caller has the rest of the state's bucket up to there.

    Each bucket taken from `build` gives one portion. If a training stream ends, fillers complete its last round.
    """
    last, start, check = None, state.place, check or stream_check(phases)
    check.restart()
    for portion in _portions(phases, state, held or start, build, checked=held is not None):
        check.see(portion.place.phase, portion.place.bucket, portion.bucket)
        yield portion
        last = portion if portion.stop > portion.place.index else last
    if last is None and held and (held.index - start.index) % state.updates.world_size:
        last = next(_portions(phases, state, start, build, checked=True))  # the batch to copy may be another rank's
        yield Portion(held, held.index, last.bucket, Tally())
    if last is None:
        check.end((held or start).index)
    elif phases.split == "train" and (missing := (start.index - last.stop) % state.updates.world_size):
        yield Portion(last.place_at(last.stop), last.stop + missing, last.bucket, Tally(), filler=True)


def _portions(phases: Phases, state: State, place: Place, build: Build, checked: bool) -> Iterator[Portion]:
    pending = Tally()
    while True:
        place = place.past_ended_stages(phases, state.updates, pending)
        if place.untaken == 0:
            place = Place(place.phase, place.bucket + 1, place.index, place.index)
        buckets = iter(build(Orders(phases, state.seed, place.phase, place.bucket, not checked)))
        for phase, number in phases.buckets(place.phase, place.bucket):
            if (phase.number, number) != (place.phase.number, place.bucket):
                place = Place(phase, number, place.index, place.index)
            end = phases.end_of(phase.stage, state.updates)
            if place.index >= end:  # a stage that ended by epochs outlasted the next one's update
                break
            bucket, checked = next(buckets), True
            if place.untaken is None:
                pending.merge(bucket.contents.tally)
            stop = max(place.index, int(min(place.first + len(bucket), end)))
            portion = Portion(place, stop, bucket, pending)
            yield portion
            place, pending = portion.place_at(stop), Tally()
            if stop >= end:
                break
        else:
            return
