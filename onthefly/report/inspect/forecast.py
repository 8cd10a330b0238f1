"""What a run will draw, worked out phase by phase from samples instead of by running it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from onthefly.buckets.builder import Builder
from onthefly.kernels.kernel import Array
from onthefly.report.inspect.survey import Survey
from onthefly.stream.phases import Phase, Phases
from onthefly.stream.updates import UpdateCounter

ENDLESS = 100_000  # the updates to look at, beyond the schedule, if nothing ends the run
MOST_PHASES = 10_000
MOST_BUCKET_LINES, MOST_BUCKET_BYTES = 1 << 16, 32 << 20


@dataclass(frozen=True)
class Batching:
    """The first bucket of a stage, really built."""

    stage: int
    batches: int
    examples: int
    tokens: int
    cells: int

    @property
    def padding(self) -> float:
        return 1 - self.tokens / self.cells if self.cells else 0


@dataclass
class Forecast:
    names: list[str]
    ending: str = ""  # what ends it, in words
    updates: list[int] = field(default_factory=lambda: [0])  # where the phases begin, and where the last ends
    lines: list[Array] = field(default_factory=list)  # for each phase, by corpus
    tokens: list[Array] = field(default_factory=list)
    batching: list[Batching] = field(default_factory=list)  # of each stage that is reached

    def total(self, amounts: list[Array]) -> dict[str, float]:
        return dict(zip(self.names, sum(amounts, np.zeros(len(self.names))).tolist(), strict=True))

    def shares(self, amounts: list[Array]) -> dict[str, float]:
        total = self.total(amounts)
        return {name: amount / (sum(total.values()) or 1) for name, amount in total.items()}


def forecast(phases: Phases, builder: Builder, survey_of: Callable[[str, int], Survey]) -> Forecast:
    """`survey_of` takes a corpus and a stage. The phases are the loader's own; only their batches are estimated."""
    config, result, rates = phases.plan.config, Forecast(phases.names), _Rates(phases, builder, survey_of)
    updates = UpdateCounter(config, config.world_size, 0, 0)
    scheduled = max((entry for entry in config.schedule if isinstance(entry, int)), default=0)
    until_data_ends = config.stream_ending and not config.train_steps
    end = math.inf if until_data_ends else updates.index_after(config.train_steps or scheduled + ENDLESS)
    phase, done = phases.first(), 0.0  # in batches
    result.ending = "train_steps" if config.train_steps else "as far as this looks; the run is endless"
    while phase.shares and done < end:
        last = phases.last_update(phase.stage)
        stop = end if last is None else min(end, updates.index_after(last))
        lines, ran_out = Fraction(0), False
        if done < stop:
            if not (batches := rates.batches_per_line(phase)) and phase.length is None:
                result.ending = "from there on, every line is dropped"
                break
            ran_out = phase.length is not None and phase.length * batches < stop - done
            lines = phase.length if phase.length and ran_out else Fraction((stop - done) / batches)
            done = done + lines * batches if ran_out else stop
            result.updates.append(updates.update_at(round(done)))
            result.lines.append(np.array([lines * phase.shares.get(name, 0) for name in phases.names], float))
            result.tokens.append(result.lines[-1] * rates.tokens_per_line(phase.stage))
        starts = phase.positions(math.ceil(lines / phase.bucket_size))
        stage, stage_starts = (phase.stage, phase.stage_starts) if ran_out else (phase.stage + 1, starts)
        if done < end and not (phase := phases.begin(phase.number + 1, stage, starts, stage_starts)).shares:
            result.ending = f"the data ends with {config.stream_ending}"
        if phase.number > MOST_PHASES:
            result.ending = "as far as this looks; the mix changes too often to follow it further"
            break
    result.batching = list(rates.batching.values())
    return result


class _Rates:
    """What a line yields. A sample tells the room that it takes, and a real bucket how much room a batch has."""

    def __init__(self, phases: Phases, builder: Builder, survey_of: Callable[[str, int], Survey]) -> None:
        self._phases, self._builder, self._survey_of = phases, builder, survey_of
        self.batching: dict[int, Batching] = {}
        self._room: dict[int, dict[str, float]] = {}
        self._tokens: dict[int, Array] = {}
        self._batches_per_room: dict[int, float] = {}

    def tokens_per_line(self, stage: int) -> Array:
        return self._tokens[stage]

    def batches_per_line(self, phase: Phase) -> float:
        if phase.stage not in self.batching:
            self._measure(phase)
        room = sum(self._room[phase.stage][name] * share for name, share in phase.shares.items())
        return room * self._batches_per_room[phase.stage]

    def _measure(self, phase: Phase) -> None:
        config, stage = self._phases.plan.config, phase.stage
        surveys = {name: self._survey_of(name, stage) for name in self._phases.names}
        by_width = config.batch_type == "tokens" or config.pack
        self._tokens[stage] = np.array([np.add(*each.lengths()).sum() / each.sampled for each in surveys.values()])
        self._room[stage] = room = {
            name: (np.maximum(*each.lengths()).sum() if by_width else each.examples) / each.sampled
            for name, each in surveys.items()
        }
        size = sum(surveys[name].bytes_per_line * share for name, share in phase.shares.items())
        lines = min(phase.bucket_size, MOST_BUCKET_LINES, math.ceil(MOST_BUCKET_BYTES / max(1, size)))
        order = replace(phase, bucket_size=lines, length=None).order(config.seed, 0)
        contents = self._builder(order).contents
        batches = len(contents)
        sums, cells = contents.sums(0, batches)
        self.batching[stage] = Batching(stage, batches, int(sums[:, 1].sum()), int(sums[:, 2].sum()), cells)
        taken = sum(room[name] * (stop - start) for name, (start, stop) in order.spans.items())
        self._batches_per_room[stage] = batches / taken if taken else 0
