"""All that `inspect` finds out about a config's data."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from onthefly.buckets.plan import Plan
from onthefly.config.schema import Config
from onthefly.progress import progress
from onthefly.report.inspect.forecast import Forecast, forecast
from onthefly.report.inspect.overlap import Overlap, overlaps
from onthefly.report.inspect.survey import USUAL_LINES, Survey, survey
from onthefly.report.preview import preview_plan
from onthefly.report.trace import Tracer
from onthefly.stream.phases import Phases

LINES_IN_ALL, LEAST_LINES = 100_000, 300  # many corpora get smaller samples


@dataclass(frozen=True)
class Findings:
    config: Config  # as it was given
    plan: Plan
    surveys: dict[str, Survey]  # of each training corpus in the first stage that draws it, then of the validation sets
    forecast: Forecast
    overlaps: list[Overlap]

    @cached_property
    def line_shares(self) -> dict[str, float]:
        return self.forecast.shares(self.forecast.lines)

    @cached_property
    def token_shares(self) -> dict[str, float]:
        return self.forecast.shares(self.forecast.tokens)

    @cached_property
    def epochs(self) -> dict[str, float]:
        return {name: lines / self.plan.sizes[name] for name, lines in self.forecast.total(self.forecast.lines).items()}

    @cached_property
    def seconds_per_line(self) -> dict[str, float]:
        """By step of the work, for an average line of the mix, slowest first."""
        seconds: dict[str, float] = defaultdict(float)
        for name, share in self.line_shares.items():
            for step, spent in self.surveys[name].seconds.items():
                seconds[step] += share * spent
        return {step: spent for step, spent in sorted(seconds.items(), key=lambda item: -item[1]) if spent}


def examine(config: Config, lines: int | None = None, scan_all: bool = False) -> Findings:
    """`lines` is the size of each corpus's sample."""
    plan = preview_plan(config)
    count = lines or max(LEAST_LINES, min(USUAL_LINES, LINES_IN_ALL // len(config.data)))
    tracer, known = Tracer(plan), dict[tuple[str, int], Survey]()

    def survey_of(name: str, stage: int) -> Survey:
        stage = plan.steps[name].index(plan.steps[name][stage])  # the first with these options
        if (name, stage) not in known:
            known[name, stage] = survey(tracer.in_stage(stage), name, count)
        return known[name, stage]

    surveys = {}
    with progress("Sampling", len(config.data), "corpora") as advance:
        for name in config.names("train"):
            surveys[name] = survey_of(name, next((n for n, w in enumerate(config.data[name].weight) if w), 0))
            advance(1)
        validator = Tracer(plan, "valid")
        for name in config.names("valid"):
            surveys[name] = survey(validator, name, count)
            advance(1)
    planned = forecast(Phases(plan, "train"), tracer.builder, survey_of)
    return Findings(config, plan, surveys, planned, overlaps(plan, surveys, scan_all))
