"""Early stopping, and which validation was the best."""

import logging
import math
from dataclasses import dataclass, field
from typing import Any

log = logging.getLogger(__name__)
LOWER_IS_BETTER = ("ppl", "TER")


@dataclass
class Standing:
    """The best validations so far, and how many since have failed to beat them. It holds plain values only."""

    basis: dict[str, Any] = field(default_factory=dict)
    """What was measured, and how. Scores on another basis cannot be compared."""
    records: dict[str, float] = field(default_factory=dict)
    """The scores of the last validation at which all criteria improved."""
    best_score: float | None = None
    best_step: int | None = None
    worse: int = 0
    mixed: int = 0

    def on(self, basis: dict[str, Any]) -> "Standing":
        """This standing if it has that basis, and otherwise a new one."""
        if basis == self.basis:
            return self
        if self.basis:
            log.info("validation is weighted or scored differently now, so early stopping and the best start anew")
        return Standing(basis)

    def enter(self, step: int, scores: dict[str, float]) -> None:
        """`scores` has the criteria in order: the first picks the best step."""
        gains = {name: -score if name in LOWER_IS_BETTER else score for name, score in scores.items()}
        gains = {name: -math.inf if math.isnan(gain) else gain for name, gain in gains.items()}  # nothing beats NaN
        improved = [name not in self.records or gain > self.records[name] for name, gain in gains.items()]
        if all(improved):
            self.records, self.worse, self.mixed = gains, 0, 0
        elif any(improved):
            self.mixed += 1
        else:
            self.worse += 1
        first = next(iter(gains.values()))
        if self.best_score is None or first > self.best_score:
            self.best_score, self.best_step = first, step

    def exhausts(self, patience: int) -> bool:
        return 0 < patience <= max(self.worse, self.mixed)
