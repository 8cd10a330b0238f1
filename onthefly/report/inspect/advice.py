"""Warnings in plain words: what was found, why it matters, and what to try."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from onthefly.report.changes import why_dropped
from onthefly.report.inspect.figures import number, percent
from onthefly.report.inspect.findings import Findings
from onthefly.report.inspect.survey import Survey
from onthefly.report.preview import models_to_learn
from onthefly.vocab.loading import has_vocabulary
from onthefly.wording import counted

MANY_EPOCHS, FEW_EPOCHS = 30, 0.5
MOST_DROPPED, MOST_UNKNOWN, MOST_COPIES, MOST_PADDING = 0.1, 0.01, 0.1, 0.2
MOST_PIECES_PER_WORD = 3
LONGEST_WORD = 25  # bytes on average; beyond it, a script has no spaces and its "words" are whole phrases
LEAST_CORRELATION, LEAST_EVIDENCE = 0.3, 200
MOST_OF_A_KIND = 3
SIDE_NAMES = {"src": "source", "tgt": "target"}
Remarks = Iterator[tuple[str, str]]
"""The kind of each warning, and its text."""


def advice(findings: Findings) -> list[str]:
    """What holds for many corpora is spelled out for the first few only."""
    kinds: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for survey in findings.surveys.values():
        for check in (_about_epochs, _about_leaks, _about_drops, _about_tokens, _about_pairs):
            for kind, text in check(findings, survey):
                kinds[kind].append((survey.name, text))
    found = []
    for remarks in kinds.values():
        found += [text for _, text in remarks[:MOST_OF_A_KIND]]
        if others := dict.fromkeys(f"`{name}`" for name, _ in remarks[MOST_OF_A_KIND:]):
            found.append(f"Much the same holds for {', '.join(others)}.")
    return [*found, *_about_the_run(findings)]


def _about_the_run(findings: Findings) -> Iterator[str]:
    reached = max((batching.stage for batching in findings.forecast.batching), default=0)
    if reached + 1 < findings.config.stages:
        yield f"The run ends in stage {reached}, before the later stages of the schedule begin. Check train_steps."
    for batching in findings.forecast.batching:
        if batching.padding > MOST_PADDING:
            stage = f" in stage {batching.stage}" if findings.config.schedule else ""
            yield (
                f"{percent(batching.padding)} of each batch is padding{stage}. A larger bucket_size, a smaller "
                "batch_size or pack would waste less."
            )
    if models_to_learn(findings.plan) or not has_vocabulary(findings.plan):
        yield "The vocabulary is provisional, and so are all counts of tokens. Run onthefly build_vocab."


def _about_epochs(findings: Findings, survey: Survey) -> Remarks:
    if (epochs := findings.epochs.get(survey.name)) is None:
        return
    name, run = f"`{survey.name}`", f"in {counted(findings.forecast.updates[-1], 'update')}"
    if epochs >= MANY_EPOCHS:
        remedy = "Lower its weight, or add noise" if len(findings.epochs) > 1 else "Add noise, or stop early"
        yield "often", f"{name} will be seen {number(epochs)} times {run}, so it may be learned by heart. {remedy}."
    elif not epochs:
        yield "never", f"{name} will not be used {run}. Check its weight and the schedule."
    elif epochs < FEW_EPOCHS:
        yield "partly", f"Only {percent(epochs)} of {name} will be seen {run}. Raise its weight, or train longer."


def _about_leaks(findings: Findings, survey: Survey) -> Remarks:
    for overlap in findings.overlaps:
        if overlap.train == survey.name and overlap.found:
            part = f" (of which {percent(overlap.scanned)} was searched)" if overlap.scanned < 1 else ""
            text = (
                f"{overlap.found:,} of the {overlap.lines:,} lines of `{overlap.valid}` also "
                f"{'occurs' if overlap.found == 1 else 'occur'} in `{overlap.train}`{part}, so validation may look "
                "better than it is. Set decontaminate: true on the training corpus."
            )
            yield f"leak of {overlap.valid}", text


def _about_drops(findings: Findings, survey: Survey) -> Remarks:
    name = f"`{survey.name}`"
    if survey.dropped_share > MOST_DROPPED:
        why = why_dropped(next(iter(survey.dropped)))
        remedy = "Check that this is meant" if survey.examples else "A corpus that yields nothing stops training"
        yield "drops", f"{percent(survey.dropped_share)} of {name} is dropped, mostly {why}. {remedy}."
    if findings.config.skip_empty_level == "error" and any(0 in side.before for side in survey.sides.values()):
        yield "empty", f"{name} has lines with an empty side, which stop training with skip_empty_level: error."


def _about_tokens(findings: Findings, survey: Survey) -> Remarks:
    for key, side in survey.sides.items():
        if side.unknown_rate > MOST_UNKNOWN:
            examples = ", ".join(f"`{token[:30]}`" for token, _ in side.unknown.most_common(3))
            text = (
                f"{percent(side.unknown_rate)} of the {SIDE_NAMES[key]} tokens of `{survey.name}` are unknown, such as "
                f"{examples}. Build the vocabulary again with this text, or raise its size."
            )
            yield "unknown", text
        if sum(side.sizes) < LONGEST_WORD * sum(side.before) and (side.pieces_per_word or 0) > MOST_PIECES_PER_WORD:
            text = (
                f"A {SIDE_NAMES[key]} word of `{survey.name}` becomes {number(side.pieces / side.words)} pieces on "
                "average. Unless that is meant, learn a larger subword model that includes this language."
            )
            yield "pieces", text


def _about_pairs(findings: Findings, survey: Survey) -> Remarks:
    entry = findings.config.data[survey.name]
    if not (findings.config.has_target and entry.parallel) or (entry.path_src and entry.path_src == entry.path_tgt):
        return
    src, tgt = (np.array(side.sizes) for side in survey.sides.values())
    if survey.copies > MOST_COPIES * len(src):
        text = (
            f"{percent(survey.copies / len(src))} of the pairs of `{survey.name}` have the same text on both sides, "
            "which teaches a model to copy. Unless that is meant, filter them out."
        )
        yield "copies", text
    if len(src) >= LEAST_EVIDENCE and src.std() and tgt.std() and np.corrcoef(src, tgt)[0, 1] < LEAST_CORRELATION:
        text = (
            f"The lengths of the two sides of `{survey.name}` have little to do with each other. If they are "
            "translations, check that the files are in step, line by line."
        )
        yield "out of step", text
