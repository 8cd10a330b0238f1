"""Scores on the validation sets. Ranks take uneven shares and exchange their results once, at the end."""

import errno
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from onthefly.buckets.first_look import warn_of_text
from onthefly.buckets.plan import Plan
from onthefly.chain.tally import describe_drops
from onthefly.errors import DataError
from onthefly.files import expand, replacing
from onthefly.loader import Loader
from onthefly.subwords.joining import NEWLINE, RETURN
from onthefly.training.distributed.ranks import Ranks
from onthefly.training.inputs import Inputs, Uploader
from onthefly.training.loss import Objective
from onthefly.training.reporting import perplexity
from onthefly.training.scoring import Scorer
from onthefly.translation.codec import Codec
from onthefly.translation.translator import Translator

log = logging.getLogger(__name__)
Results = dict[str, dict[str, float]]
"""By validation set: `loss`, `ppl`, `accuracy`, the examples `dropped` from those, and the scores of translations."""
LINES_AT_ONCE = 512
MOST_UNKNOWN = 0.1  # of the tokens of a set, without a warning
GREEDY = {"beam_size": 1, "max_length_ratio": 0}
"""The ratio keeps the usual limit on the length, without the advice to raise it, which `train` has no key for."""


@dataclass
class RankResults:
    """What one rank found."""

    sums: dict[str, list[float]] = field(default_factory=dict)  # surprise, correct, tokens
    translations: dict[str, list[str]] = field(default_factory=dict)


@contextmanager
def _unless_full() -> Iterator[None]:
    try:
        yield
    except DataError as error:
        if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            raise
        log.warning("%s Training goes on without this file.", error)


class Validation:
    def __init__(self, plan: Plan, objective: Objective, ranks: Ranks, upload: Uploader) -> None:
        self.plan, self.objective, self.ranks, self.upload = plan, objective, ranks, upload
        self.config = config = plan.config
        self.names = config.names("valid")
        wanted = dict.fromkeys([*config.valid_metrics, *config.early_stopping_criteria])
        self.metrics = [name for name in wanted if name not in ("ppl", "accuracy")]
        self.loader = Loader(plan, rank=ranks.rank, world_size=ranks.world_size, split="valid")
        self.texts = {name: self._text(name) for name in self.names if self.metrics}
        self.scorers = {
            name: Scorer(config, name, self._swapped(name), self.metrics, references)
            for name, (_, references) in self.texts.items()
        }
        self.told: set[str] = set()
        warn_of_text(plan.pipeline("valid"))
        self.codecs = {name: Codec(config, plan.vocabs, plan.assets, name, plan.code, stage=0) for name in self.texts}

    def run(self, step: int, interrupted: Callable[[], bool]) -> Results | None:
        """None if any rank was interrupted."""
        self.objective.eval()
        # Compiling for evaluation and for decoding would use up the few variants that torch allows a layer.
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            found = RankResults(
                self._sums(interrupted), {name: self._translate(name, interrupted) for name in self.texts}
            )
        self.objective.train()
        by_rank = [found for found in self.ranks.gather(None if interrupted() else found) if found is not None]
        if len(by_rank) < self.ranks.world_size:
            return None
        return {name: self._results(name, by_rank, step) for name in self.names}

    def basis(self, stage: int) -> dict[str, Any]:
        weights = self.config.valid_weights(stage)
        sets = {
            name: [weight / sum(weights.values()), self.plan.corpora[name].digest]
            for name, weight in weights.items()
            if weight
        }
        unusual = {name: scorer.basis for name, scorer in self.scorers.items() if scorer.basis and name in sets}
        basis = {"sets": sets, "criteria": list(self.config.early_stopping_criteria)}
        return basis | ({"tokenizers": unusual} if unusual else {})

    def overall(self, results: Results, stage: int) -> dict[str, float]:
        """The weighted means, with that of the losses for perplexity. Empty if no set has a weight."""
        weights = {name: weight for name, weight in self.config.valid_weights(stage).items() if weight}
        if not weights:
            return {}
        means = {
            key: sum(weight * results[name][key] for name, weight in weights.items()) / sum(weights.values())
            for key in results[self.names[0]]
            if key != "dropped"
        }
        return means | {"ppl": perplexity(means["loss"])}

    def _sums(self, interrupted: Callable[[], bool]) -> dict[str, list[float]]:
        names = self.loader.corpus_names
        sums = torch.zeros(len(names), 3, dtype=torch.float64, device=self.ranks.device)
        for batch in self.loader:
            if interrupted():
                break
            inputs = self.upload(Inputs.of(batch))
            scores = self.objective(inputs)
            sums[int(batch.corpus[0])] += torch.stack([scores.surprise, scores.correct, inputs.scored.sum().float()])
        return dict(zip(names, sums.tolist(), strict=True))

    def _text(self, name: str) -> tuple[list[str], list[str]]:
        """The raw sources and references, in the direction that the model translates."""
        corpus = self.plan.corpora[name]
        lines = corpus.read(np.arange(corpus.size), raw=self.plan.keeps_whitespace(name))
        sides = [side.strings() for side in (lines.src, lines.src if lines.tgt is None else lines.tgt)]
        pairs = [
            pair for pair in zip(*sides[:: -1 if self._swapped(name) else 1], strict=True) if all(map(str.strip, pair))
        ]
        return [source for source, _ in pairs], [self._scored(name, reference) for _, reference in pairs]

    def _swapped(self, name: str) -> bool:
        return (
            self.config.is_reversed(name) + sum(step.kind.swaps_sides for step in self.plan.steps[name][0])
        ) % 2 == 1

    def _tell_losses(self, name: str, counts: dict[str, Any]) -> None:
        """Say what makes a set's perplexity look better than it is."""
        if counts["unknown"] > MOST_UNKNOWN * counts["tokens"]:
            log.warning(
                'validation set "%s": %.0f%% of its tokens are <unk>. Is its tokenizer that of training?',
                *(name, 100 * counts["unknown"] / counts["tokens"]),
            )
        if dropped := sum(counts["dropped"].values()):
            message = 'validation set "%s": perplexity and accuracy leave out %s of %s lines (%s).'
            log.warning(message, name, f"{dropped:,}", f"{counts['lines']:,}", describe_drops(counts))

    def _translate(self, name: str, interrupted: Callable[[], bool]) -> list[str]:
        translator = Translator.from_parts(self.objective.model, self.codecs[name], self.plan.vocabs, **GREEDY)
        sources = self.texts[name][0][self.ranks.rank :: self.ranks.world_size]
        translations: list[str] = []
        while len(translations) < len(sources) and not interrupted():
            translations += translator.translate(sources[len(translations) :][:LINES_AT_ONCE])
        return translations

    def _results(self, name: str, by_rank: list[RankResults], step: int) -> dict[str, float]:
        surprise, correct, tokens = np.sum([found.sums[name] for found in by_rank], axis=0).tolist()
        if not tokens:
            raise DataError(
                f'validation set "{name}": every example was dropped, or has no token to learn. '
                "Check its filters and its files."
            )
        loss = surprise / tokens
        results = {"loss": loss, "ppl": perplexity(loss), "accuracy": 100 * correct / tokens}
        counts = self.loader.stats()["corpora"][name]
        results["dropped"] = sum(counts["dropped"].values())
        if name not in self.told:
            self.told.add(name)
            self._tell_losses(name, counts)
        if not self.metrics:
            return results
        translations = [""] * len(self.texts[name][1])
        for rank, found in enumerate(by_rank):
            translations[rank :: len(by_rank)] = found.translations[name]
        if self.config.dump_preds and self.ranks.rank == 0:
            path = expand(self.config.dump_preds) / f"{name.replace('/', '_')}_step_{step}.txt"
            with _unless_full(), replacing(path) as file:
                file.write(
                    "".join(line.replace("\n", NEWLINE).replace("\r", RETURN) + "\n" for line in translations).encode()
                )
        return results | self.scorers[name]([self._scored(name, line) for line in translations])

    def _scored(self, name: str, line: str) -> str:
        """Where white space is kept, a tokenizer may give a line feed back for the `NEWLINE` of a file."""
        return line.replace(NEWLINE, "\n") if self.plan.keeps_whitespace(name) else line
