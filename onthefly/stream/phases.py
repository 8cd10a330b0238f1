"""The phases of a stream: which positions of which corpora each bucket draws."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial
from typing import Any

from onthefly.buckets.bucket import Order
from onthefly.buckets.plan import Plan
from onthefly.config.schema import Split
from onthefly.config.stream import UntilEpochs
from onthefly.stream.settings import Settings
from onthefly.stream.shares import Shares

LEAST_BUCKET = 8192  # below this, sorting would pad too much, so lines may repeat instead
BUCKET_BYTES = 12 << 20  # of text, on average, unless bucket_size is set
Positions = Mapping[str, int]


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

    def positions(self, buckets: int) -> dict[str, int]:
        """Where the corpora are after so many buckets."""
        lines = Fraction(buckets * self.bucket_size)
        lines = lines if self.length is None else min(lines, self.length)
        return {name: start + math.floor(lines * self.shares.get(name, 0)) for name, start in self.starts.items()}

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

    def begin(self, number: int, stage: int, starts: Positions, stage_starts: Positions) -> Phase:
        """The phase that starts at these positions, in this stage or, if that has nothing left, in a later one."""
        while True:
            ends = self._ends(stage, stage_starts)
            active = [
                name
                for name in self.names
                if self._shares.weight(name, stage)
                and not (self._epochs and starts[name] >= self._epochs * self.sizes[name])
            ]
            until = self.schedule[stage] if stage < len(self.schedule) else None
            if active and not (isinstance(until, UntilEpochs) and starts[until.corpus] >= ends[until.corpus]):
                break
            if until is None:
                return Phase(number, stage, starts, stage_starts, {}, 0, None)
            stage, stage_starts = stage + 1, starts
        shares, lines = self._shares.at(stage, active, starts)
        lengths = [(ends[name] - starts[name]) / shares[name] for name in shares if name in ends]
        length = min([*lengths, lines] if lines else lengths, default=None)
        return Phase(number, stage, starts, stage_starts, shares, self._bucket_size(shares), length)

    def buckets(self, phase: Phase, bucket: int) -> Iterator[tuple[Phase, int]]:
        """From this bucket on, through the phases that follow unless an update ends one first."""
        while phase.shares:
            if phase.has(bucket):
                yield phase, bucket
                bucket += 1
            else:
                phase, bucket = (
                    self.begin(phase.number + 1, phase.stage, phase.positions(bucket), phase.stage_starts),
                    0,
                )

    def last_update(self, stage: int) -> int | None:
        """The update after which the stage ends, if an update ends it."""
        entry = self.schedule[stage] if stage < len(self.schedule) else None
        return entry if isinstance(entry, int) else None

    def _ends(self, stage: int, stage_starts: Positions) -> dict[str, int]:
        """The positions at which corpora end a phase: by running out, or by ending the stage."""
        ends = {name: self._epochs * self.sizes[name] for name in self.names if self._epochs}
        if stage < len(self.schedule) and isinstance(until := self.schedule[stage], UntilEpochs):
            end = stage_starts[until.corpus] + math.ceil(Fraction(str(until.epochs)) * self.sizes[until.corpus])
            ends[until.corpus] = min(end, ends.get(until.corpus, end))
        return ends

    def _bucket_size(self, shares: Mapping[str, Fraction]) -> int:
        """Copies of a line in one bucket would be sorted into one batch, so small corpora get small buckets."""
        without_repeats = min(math.floor(self.sizes[name] / share) for name, share in shares.items())
        total = sum(self.sizes[name] for name in shares)
        most = self.plan.config.bucket_size
        if "bucket_size" not in self.plan.config.model_fields_set:
            mean = sum(share * self.plan.corpora[name].text_bytes / self.sizes[name] for name, share in shares.items())
            most = min(most, math.ceil(BUCKET_BYTES / max(mean, 1)))
        return min(most, total, max(LEAST_BUCKET, without_repeats))
