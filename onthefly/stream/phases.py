"""The phases of a stream: which positions of which corpora each bucket draws."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, cached_property, partial
from typing import Any

from onthefly.buckets.bucket import Order
from onthefly.buckets.plan import Plan
from onthefly.config.schema import Split
from onthefly.config.stream import UntilEpochs
from onthefly.stream.settings import Settings
from onthefly.stream.shares import Shares
from onthefly.stream.updates import UpdateCounter

LEAST_BUCKET = 8192  # below this, sorting would pad too much, so lines may repeat instead
BUCKET_BYTES = 12 << 20  # of text, on average, unless bucket_size is set
FINEST = 10**12  # the largest denominator of a remainder, which would otherwise grow with every phase
Positions = Mapping[str, int]


@dataclass(frozen=True)
class Steering:
    """What calls of `set_weights` leave behind, until their stage ends."""

    weights: Mapping[str, float] = field(default_factory=dict)  # in place of the config's, in the phases that follow
    remainders: Mapping[str, Fraction] = field(default_factory=dict)  # parts of a line that earlier phases still owe


@dataclass(frozen=True)
class Phase:
    """A stretch of the stream with constant shares. Without shares, it is the end of the stream."""

    number: int
    stage: int
    starts: Positions  # of every corpus
    stage_starts: Positions  # where they were when the stage began
    shares: Mapping[str, Fraction]  # of the lines; they sum to 1
    bucket_size: int
    length: Fraction | None  # in lines, unless only an update ends it
    steering: Steering = field(default_factory=Steering)

    def positions(self, buckets: int) -> dict[str, int]:
        """Where the corpora are after so many buckets."""
        (lines, per), positions = self._lines(buckets).as_integer_ratio(), dict(self.starts)
        for name, (part, whole, owed) in self._ratios.items():
            positions[name] += (lines * part + owed * per) // (per * whole)
        return positions

    @cached_property
    def _ratios(self) -> dict[str, tuple[int, int, int]]:
        """Each share's numerator, a denominator, and the remainder's numerator. Fractions take ten times as long."""
        ratios = {name: (share.numerator, share.denominator, 0) for name, share in self.shares.items()}
        for name, owed in self.steering.remainders.items():
            part, whole, _ = ratios.get(name, (0, 1, 0))
            ratios[name] = part * owed.denominator, whole * owed.denominator, owed.numerator * whole
        return ratios

    def steering_after(self, buckets: int) -> Steering:
        """For a phase that starts after so many buckets. A stream that is not steered carries no remainders."""
        if not self.steering.weights:
            return self.steering
        parts = {name: (lines % 1).limit_denominator(FINEST) for name, lines in self._drawn(buckets).items()}
        most = 1 - Fraction(1, FINEST)
        return Steering(self.steering.weights, {name: min(part, most) for name, part in parts.items() if part})

    def _lines(self, buckets: int) -> Fraction:
        lines = Fraction(buckets * self.bucket_size)
        return lines if self.length is None else min(lines, self.length)

    def _drawn(self, buckets: int) -> dict[str, Fraction]:
        lines = self._lines(buckets)
        drawn = {name: lines * share for name, share in self.shares.items()}
        return drawn | {name: part + drawn.get(name, 0) for name, part in self.steering.remainders.items()}

    def has(self, bucket: int) -> bool:
        return bool(self.shares) and (self.length is None or bucket * self.bucket_size < self.length)

    def order(self, seed: int, bucket: int) -> Order:
        starts, stops = self.positions(bucket), self.positions(bucket + 1)
        spans = {name: (starts[name], stops[name]) for name in sorted(starts) if stops[name] > starts[name]}
        return Order(seed, self.stage, spans)


class Phases:
    """Makes the phases of one split."""

    def __init__(self, plan: Plan, split: Split) -> None:
        config = plan.config
        self.plan, self.split, self.names = plan, split, config.names(split)
        self.schedule = config.schedule if split == "train" else []
        self._until = config.until if split == "train" else None
        self._epochs = config.epochs if split == "train" else 1
        self.sizes = plan.sizes
        self.settings = Settings(plan, split)
        self._shares = Shares.in_validation(plan.sizes)
        if split == "train":
            self._shares = Shares.in_training(config, plan.sizes, cache(partial(plan.pipeline, split)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process must import a user's mixing from its file."""
        return Phases, (self.plan, self.split)

    def first(self) -> Phase:
        zeros = dict.fromkeys(self.names, 0)
        return self.begin(0, 0, zeros, zeros)

    def begin(
        self, number: int, stage: int, starts: Positions, stage_starts: Positions, steering: Steering | None = None
    ) -> Phase:
        """The phase that starts at these positions, in this stage or, if that has nothing left, in a later one."""
        steering = steering or Steering()
        while True:
            ends = self._ends(stage, stage_starts)
            active = [
                name
                for name in self.names
                if steering.weights.get(name, self._shares.weight(name, stage))
                and not (self._epochs and starts[name] >= self._epochs * self.sizes[name])
            ]
            until = self.ending(stage)
            if active and not (isinstance(until, UntilEpochs) and starts[until.corpus] >= ends[until.corpus]):
                break
            if stage >= len(self.schedule):
                return Phase(number, stage, starts, stage_starts, {}, 0, None, steering)
            stage, stage_starts, steering = stage + 1, starts, Steering()
        shares, lines = self._shares.at(stage, active, starts, steering.weights)
        owed = steering.remainders
        lengths = [(ends[name] - starts[name] - owed.get(name, 0)) / shares[name] for name in shares if name in ends]
        length = min([*lengths, lines] if lines else lengths, default=None)
        return Phase(number, stage, starts, stage_starts, shares, self._bucket_size(shares), length, steering)

    def following(self, phase: Phase, buckets: int) -> Phase:
        """The phase that starts after so many buckets of this one."""
        starts, steering = phase.positions(buckets), phase.steering_after(buckets)
        return self.begin(phase.number + 1, phase.stage, starts, phase.stage_starts, steering)

    def has_weight(self, stage: int, weights: Mapping[str, float]) -> bool:
        """Whether any corpus has a weight, with these in place of the config's."""
        return any(weights.get(name, self._shares.weight(name, stage)) for name in self.names)

    def buckets(self, phase: Phase, bucket: int) -> Iterator[tuple[Phase, int]]:
        """From this bucket on, through the phases that follow unless an update ends one first."""
        while phase.shares:
            if phase.has(bucket):
                yield phase, bucket
                bucket += 1
            else:
                phase, bucket = self.following(phase, bucket), 0

    def ending(self, stage: int) -> int | UntilEpochs | None:
        """What ends the stage. The end of the last one is that of the stream."""
        return self.schedule[stage] if stage < len(self.schedule) else self._until

    def last_update(self, stage: int) -> int | None:
        """The update after which the stage ends, if an update ends it."""
        entry = self.ending(stage)
        return entry if isinstance(entry, int) else None

    def end_of(self, stage: int, updates: UpdateCounter) -> float:
        """The index of the first batch after the stage, if an update ends it, and otherwise infinity."""
        update = self.last_update(stage)
        return math.inf if update is None else updates.index_after(update)

    def _ends(self, stage: int, stage_starts: Positions) -> dict[str, int]:
        """The positions at which corpora end a phase: by running out, or by ending the stage."""
        ends = {name: self._epochs * self.sizes[name] for name in self.names if self._epochs}
        if isinstance(until := self.ending(stage), UntilEpochs):
            end = stage_starts[until.corpus] + math.ceil(Fraction(str(until.epochs)) * self.sizes[until.corpus])
            ends[until.corpus] = min(end, ends.get(until.corpus, end))
        return ends

    def _bucket_size(self, shares: Mapping[str, Fraction]) -> int:
        """Copies of a line in one bucket would be sorted into one batch, so small corpora get small buckets."""
        without_repeats = min(self.sizes[name] * part.denominator // part.numerator for name, part in shares.items())
        total = sum(self.sizes[name] for name in shares)
        most = self.plan.config.bucket_size
        if "bucket_size" not in self.plan.config.model_fields_set:
            most = min(most, self._lines_in(BUCKET_BYTES, shares))
        return min(most, total, max(LEAST_BUCKET, without_repeats))

    def _lines_in(self, size: int, shares: Mapping[str, Fraction]) -> int:
        """How many lines have so many bytes. The exact sum, which grows with every corpus, only decides close calls."""
        terms = [(share, self.plan.corpora[name].text_bytes, self.sizes[name]) for name, share in shares.items()]
        lines = size / max(math.fsum(float(share) * text / units for share, text, units in terms), 1)
        if abs(lines - round(lines)) > 1e-6:
            return math.ceil(lines)
        return math.ceil(size / max(sum(share * text / units for share, text, units in terms), 1))
