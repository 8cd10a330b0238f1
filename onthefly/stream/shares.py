"""The corpora's shares of the lines: the one place where weights, their unit and the mixing meet."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from onthefly.buckets.pipeline import Pipeline
from onthefly.chain.tally import Tally
from onthefly.config.schema import Config
from onthefly.corpus.reading import sampling
from onthefly.stream import mixing

TOKEN_SAMPLE = 2000
MOST_QUESTIONS = 1000  # to a mixing function for its mean, on top of one for each corpus


@dataclass(frozen=True)
class Shares:
    mix: mixing.Mixing
    weight: Callable[[str, int], float]  # of a corpus in a stage
    sizes: Mapping[str, int]
    pipeline: Callable[[], Pipeline] | None = None  # to count tokens with, if they are the unit of the weights
    _tokens_per_line: dict[int, dict[str, Fraction]] = field(default_factory=dict)
    _measuring: threading.Lock = field(default_factory=threading.Lock)  # the dealer and the consumer both begin phases

    @staticmethod
    def in_training(config: Config, sizes: Mapping[str, int], pipeline: Callable[[], Pipeline]) -> "Shares":
        counter = pipeline if config.weight_unit == "tokens" else None
        return Shares(mixing.mixing_of(config), lambda name, stage: config.data[name].weight_at(stage), sizes, counter)

    @staticmethod
    def in_validation(sizes: Mapping[str, int]) -> "Shares":
        """One epoch of each corpus in turn, so that no batch mixes them."""
        return Shares(mixing.sequential, lambda name, stage: 1, sizes)

    def at(
        self, stage: int, active: Sequence[str], positions: Mapping[str, int], steered: Mapping[str, float]
    ) -> tuple[dict[str, Fraction], Fraction | None]:
        """The positive shares, which sum to 1, and the lines for which they hold, or None if there is no limit."""
        with self._measuring:
            units = self._units(stage, active)
        weights = {name: steered.get(name, self.weight(name, stage)) for name in active}
        sources = [
            mixing.Source(name, weights[name], round(size * units[name]), size, positions[name])
            for name, size in ((name, self.sizes[name]) for name in active)
        ]
        shares, lines = mixing.ask(self.mix, sources)
        if self.pipeline:  # rounded, or the state's fractions would grow with every corpus
            shares = {name: Fraction(f"{float(share / units[name]):.9g}") for name, share in shares.items()}
        total = sum(shares.values())
        shares = {name: share / total for name, share in shares.items()}
        # Long enough to draw a line, or the mixing would be asked the same question for ever.
        return shares, None if lines is None else max(Fraction(lines), 1 / max(shares.values()))

    def mean(self, stage: int) -> dict[str, Fraction]:
        """The shares over as many lines as the stage's corpora have, since a mixing may change them on the way."""
        active = [name for name in self.sizes if self.weight(name, stage)]
        drawn, left = dict.fromkeys(self.sizes, Fraction(0)), Fraction(sum(self.sizes[name] for name in active))
        for _ in range(MOST_QUESTIONS + len(active)):
            shares, lines = self.at(stage, active, {name: math.floor(drawn[name]) for name in active}, {})
            lines = min(left, lines or left)
            drawn |= {name: drawn[name] + lines * share for name, share in shares.items()}
            if not (left := left - lines):
                break
        total = sum(drawn.values())
        return {name: lines / total for name, lines in drawn.items()}

    @sampling()
    def _units(self, stage: int, names: Sequence[str]) -> Mapping[str, Fraction]:
        """What a line counts for: 1, or its mean tokens in a sample that is the same whatever the seed."""
        if self.pipeline is None:
            return dict.fromkeys(names, Fraction(1))
        if stage not in self._tokens_per_line:
            pipeline, means = self.pipeline(), {}
            for name in pipeline.chains:
                lines = min(TOKEN_SAMPLE, self.sizes[name])
                chunks = pipeline.chunks(name, stage, 0, *pipeline.draw(name, 0, 0, lines), Tally())
                means[name] = Fraction(max(lines, sum(chunk.tokens for chunk in chunks)), lines)
            self._tokens_per_line[stage] = means
        return self._tokens_per_line[stage]


def mean_shares(pipeline: Pipeline) -> dict[str, Fraction]:
    """Each corpus's share of the lines, averaged over the stages. Tokens are those that `pipeline` gives."""
    config, sizes = pipeline.recipe.config, {name: pipeline.size(name) for name in pipeline.chains}
    shares = Shares.in_training(config, sizes, lambda: pipeline)
    stages = [shares.mean(stage) for stage in range(config.stages)]
    return {name: sum(stage[name] for stage in stages) / Fraction(len(stages)) for name in sizes}
