"""Checks that come with a run's first bucket: corpora that lose every line, and text that does not suit its chain."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from onthefly.buckets.bucket import Order
from onthefly.buckets.pipeline import Pipeline
from onthefly.chain.chunk import Chunk
from onthefly.chain.step import Step, schemes_along
from onthefly.chain.tally import Tally, describe_drops
from onthefly.corpus.reading import sampling
from onthefly.errors import DataError
from onthefly.tokens.reserved import GLUE, inline_tags
from onthefly.tokens.scheme import UNSEGMENTED
from onthefly.tokens.scripts import is_unspaced, unspaced

log = logging.getLogger(__name__)
# These bound the cost, however many corpora there are and however large.
MOST_CORPORA, MOST_LINES, SAMPLE_LINES, SAMPLE_CHARACTERS = 128, 4096, 24, 300
LEAST_EVIDENCE = 32  # lines, so that a filter which samples has had its chance
MARKS = {"@@": r"\w@@ \S", "▁": "^▁.* ▁", "￭": r"\S￭ | ￭\S", "##": r"\w ##[^\W\d]", "Ġ": r" Ġ[a-z].* Ġ[a-z]"}
Fitting = Callable[[str, Chunk, Tally], Chunk]


@sampling()
def first_look(pipeline: Pipeline, order: Order, tally: Tally, fitting: Fitting | None = None) -> None:
    """Follow the work on `order`, which `tally` has counted and which takes the warnings."""
    unproven = _unproven(pipeline, order, tally)
    for name, stage in unproven.items():
        _require_example(pipeline, name, stage, order.seed, fitting)
    largest = sorted(order.spans, key=lambda name: order.spans[name][0] - order.spans[name][1])
    starts = {name: order.spans[name][0] for name in largest} | dict.fromkeys(unproven, 0)
    for name in list(starts)[:MOST_CORPORA]:
        tally.warnings += _text_warnings(pipeline, name, order.seed, starts[name])


def all_dropped(name: str, lines: int, reasons: str) -> DataError:
    return DataError(
        f'corpus "{name}": every one of {lines:,} lines was dropped ({reasons}). '
        "Check those transforms and limits, or remove the corpus."
    )


@sampling()
def warn_of_text(pipeline: Pipeline) -> None:
    """Log what seems wrong with the first lines, in a process that has the log."""
    for name in list(pipeline.chains)[:MOST_CORPORA]:
        for warning in _text_warnings(pipeline, name, 0, 0):
            log.warning("%s", warning)


def _text_warnings(pipeline: Pipeline, name: str, seed: int, start: int) -> list[str]:
    """What seems wrong with the lines that a corpus supplies from position `start` on."""
    recipe, steps = pipeline.recipe, pipeline.recipe.steps[name][0]
    if recipe.config.data[name].messages_field:  # whose lines are JSON
        return []
    # A pretrained tokenizer finds its own tokens wherever they stand.
    owns = [own.ids for step in steps if (own := step.kind.own_vocabulary(step.options, recipe.assets, "src"))]
    reserved = [token for token in recipe.reserved if not any(token in own for own in owns)]
    rows, _ = pipeline.draw(name, seed, start, start + min(SAMPLE_LINES, pipeline.size(name)))
    lines, found = recipe.corpora[name].read(rows, raw=recipe.keeps_whitespace(name)), dict[str, None]()
    for side in (lines.src, lines.tgt if recipe.config.has_target else None):
        if side is not None:
            sample = [_ends(line) for line in side.strings()]
            found |= dict.fromkeys(_doubts(sample, steps, reserved))
    return [f'corpus "{name}": {doubt}' for doubt in found]


def _unproven(pipeline: Pipeline, order: Order, tally: Tally) -> dict[str, int]:
    """The small corpora that gave no example, each with its next stage. The lightest would be found out last."""
    config, counts, found = pipeline.recipe.config, tally.nested(), []
    for name in pipeline.chains:
        own, entry = counts.get(name, {}), config.data[name]
        if own.get("lines", 0) <= sum(own.get("dropped", {}).values()) and pipeline.size(name) <= MOST_LINES:
            stages = [stage for stage in range(order.stage, config.stages) if entry.weight_at(stage)]
            found += [(entry.weight_at(stage), pipeline.size(name), name, stage) for stage in stages[:1]]
    return {name: stage for *_, name, stage in sorted(found)[:MOST_CORPORA]}


def _require_example(pipeline: Pipeline, name: str, stage: int, seed: int, fitting: Fitting | None) -> None:
    """Transform ever more lines until one is kept, which is usually the first."""
    size, epochs = pipeline.size(name), pipeline.recipe.config.epochs
    tally, start, lines = Tally(), 0, min(max(size, LEAST_EVIDENCE), size * (epochs or LEAST_EVIDENCE))
    while start < lines:
        stop = min(lines, 8 * start + 2)
        for chunk in pipeline.chunks(name, stage, seed, *pipeline.draw(name, seed, start, stop), tally):
            if len(fitting(name, chunk, tally) if fitting else chunk):
                return
        start = stop
    raise all_dropped(name, lines, describe_drops(tally.nested()[name]))


def _ends(line: str) -> str:
    half = SAMPLE_CHARACTERS // 2
    return line if len(line) <= SAMPLE_CHARACTERS else f"{line[:half]} {line[-half:]}"


def _doubts(lines: list[str], steps: Sequence[Step], reserved: Iterable[str]) -> Iterator[str]:
    def is_common(pattern: str) -> bool:
        return 4 * sum(map(bool, map(re.compile(pattern).search, lines))) > len(lines)

    splits = next((n for n, schemes in enumerate(schemes_along(steps)[1:]) if schemes != UNSEGMENTED), None)
    on_words = steps[:splits]
    if any(step.is_users for step in on_words):  # it may mend any of this
        return
    if is_common(r"^ *<s>|</s> *$"):
        yield (
            "its lines have <s> or </s> around them, which in a file are only text and not the start and the end. "
            "Remove them: targets get both anyway, and `src_suffix: </s>` with the transform suffix ends a source."
        )
    for mark, pattern in MARKS.items() if splits is not None else ():
        if is_common(pattern) and not any(step.kind.reads_mark == mark for step in steps):
            yield (
                f"its text is already in pieces, marked with {mark}, and {steps[splits or 0].name} splits them again. "
                "Give it the raw text, or take the tokenizer out of its transforms."
            )
    tags = [] if GLUE in reserved else inline_tags(reserved)
    text = " ".join(lines).replace("\r\n", " ").replace("\n", " ")
    if touching := next((word for tag in tags if tag in text for word in text.split(" ") if tag in word != tag), None):
        yield f"a tag that touches text, as in {touching!r:.60}, is not one token. List the transform split_tags first."
    counting = [step.name for step in on_words if step.kind.counts_tokens]
    if (counting or splits is None) and _has_long_runs(text):
        rest = f"for {', '.join(counting)}, before the tokenizer. Put the tokenizer first if you can."
        rest = "without a tokenizer. Add one, such as sentencepiece." if splits is None else rest
        yield f"its script has no spaces between words, so a whole phrase is one token {rest}"


def _has_long_runs(text: str) -> bool:
    return is_unspaced(text) and unspaced(text)[1] > 2 * len(text.split())
