"""Warnings in plain words: what was found, why it matters, and what to try."""

from collections.abc import Iterator

import numpy as np

from onthefly.report.changes import why_dropped
from onthefly.report.figures import number, percent
from onthefly.report.findings import Findings
from onthefly.report.preview import models_to_learn
from onthefly.report.survey import Survey
from onthefly.stream.vocabularies import has_vocabulary

MANY_EPOCHS, FEW_EPOCHS = 30, 0.5
MOST_DROPPED, MOST_UNKNOWN, MOST_COPIES, MOST_PADDING = 0.1, 0.01, 0.1, 0.2
MOST_PIECES_PER_WORD = 3
LEAST_CORRELATION, LEAST_EVIDENCE = 0.3, 200  # translations reach 0.8 to 0.95, and lines out of step about 0
SIDE_NAMES = {"src": "source", "tgt": "target"}


def advice(findings: Findings) -> list[str]:
    found = [*_about_the_plan(findings), *_about_leaks(findings)]
    for name, survey in findings.surveys.items():
        found += [*_about_drops(findings, survey), *_about_tokens(survey)]
        entry = findings.config.data[name]
        if findings.config.has_target and entry.parallel and (not entry.path_src or entry.path_src != entry.path_tgt):
            found += _about_pairs(survey)
    for batching in findings.forecast.batching:
        if batching.padding > MOST_PADDING:
            stage = f" in stage {batching.stage}" if findings.config.schedule else ""
            found.append(
                f"{percent(batching.padding)} of each batch is padding{stage}. A larger bucket_size, a smaller "
                "batch_size or pack would waste less."
            )
    if models_to_learn(findings.plan) or not has_vocabulary(findings.plan):
        found.append("The vocabulary is provisional, and so are all counts of tokens. Run onthefly build_vocab.")
    return found


def _about_the_plan(findings: Findings) -> Iterator[str]:
    updates = f"{findings.forecast.updates[-1]:,} updates"
    for name, epochs in findings.epochs.items():
        if epochs >= MANY_EPOCHS:
            remedy = "Lower its weight, or add noise" if len(findings.epochs) > 1 else "Add noise, or stop early"
            yield f"`{name}` will be seen {number(epochs)} times in {updates}, so it may be learned by heart. {remedy}."
        elif not epochs:
            yield f"`{name}` will not be used in {updates}. Check its weight and the schedule."
        elif epochs < FEW_EPOCHS:
            yield f"Only {percent(epochs)} of `{name}` will be seen in {updates}. Raise its weight, or train longer."
    reached = max((batching.stage for batching in findings.forecast.batching), default=0)
    if reached + 1 < findings.config.stages:
        yield f"The run ends in stage {reached}, before the later stages of the schedule begin. Check train_steps."


def _about_leaks(findings: Findings) -> Iterator[str]:
    for overlap in findings.overlaps:
        if overlap.found:
            part = f" (of which {percent(overlap.scanned)} was searched)" if overlap.scanned < 1 else ""
            yield (
                f"{overlap.found:,} of the {overlap.lines:,} lines of `{overlap.valid}` also occur in "
                f"`{overlap.train}`{part}, so validation may look better than it is. Remove them from one of the two."
            )


def _about_drops(findings: Findings, survey: Survey) -> Iterator[str]:
    if survey.dropped_share > MOST_DROPPED:
        yield (
            f"{percent(survey.dropped_share)} of `{survey.name}` is dropped, mostly "
            f"{why_dropped(next(iter(survey.dropped)))}. Check that this is meant."
        )
    if findings.config.skip_empty_level == "error" and any(0 in side.before for side in survey.sides.values()):
        yield f"`{survey.name}` has lines with an empty side, which stop training with skip_empty_level: error."


def _about_tokens(survey: Survey) -> Iterator[str]:
    for key, side in survey.sides.items():
        if side.unknown_rate > MOST_UNKNOWN:
            examples = ", ".join(f"`{token[:30]}`" for token, _ in side.unknown.most_common(3))
            yield (
                f"{percent(side.unknown_rate)} of the {SIDE_NAMES[key]} tokens of `{survey.name}` are unknown, such as "
                f"{examples}. Build the vocabulary again with this text, or raise its size."
            )
        has_spaces = sum(side.sizes) < 25 * sum(side.before)  # else a "word" is a whole phrase
        if has_spaces and (side.pieces_per_word or 0) > MOST_PIECES_PER_WORD:
            yield (
                f"A {SIDE_NAMES[key]} word of `{survey.name}` becomes {number(side.pieces / side.words)} pieces on "
                "average. Unless that is meant, learn a larger subword model that includes this language."
            )


def _about_pairs(survey: Survey) -> Iterator[str]:
    src, tgt = (np.array(side.sizes) for side in survey.sides.values())
    if survey.copies > MOST_COPIES * len(src):
        yield (
            f"{percent(survey.copies / len(src))} of the pairs of `{survey.name}` have the same text on both sides, "
            "which teaches a model to copy. Unless that is meant, filter them out."
        )
    if len(src) >= LEAST_EVIDENCE and src.std() and tgt.std() and np.corrcoef(src, tgt)[0, 1] < LEAST_CORRELATION:
        yield (
            f"The lengths of the two sides of `{survey.name}` have little to do with each other. If they are "
            "translations, check that the files are in step, line by line."
        )
