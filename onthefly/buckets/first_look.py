"""Checks that come with a run's first bucket: corpora that lose every line, and text that does not suit its chain."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from onthefly.buckets.bucket import Order
from onthefly.buckets.pipeline import Pipeline
from onthefly.buckets.recipe import Recipe
from onthefly.chain.chunk import Chunk
from onthefly.chain.step import Step, schemes_along
from onthefly.chain.tally import Tally, describe_drops
from onthefly.corpus.reading import sampling
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array
from onthefly.tokens.reserved import GLUE, inline_tags
from onthefly.tokens.scheme import UNSEGMENTED, Pair, SideName, sides_of
from onthefly.tokens.scripts import is_unspaced, unspaced

log = logging.getLogger(__name__)
# These bound the cost, however many corpora there are and however large.
MOST_CORPORA, MOST_LINES, SAMPLE_LINES, SAMPLE_CHARACTERS = 128, 4096, 24, 300
LEAST_EVIDENCE = 32  # lines, so that a filter which samples has had its chance
MARKS = {"@@": r"\w@@ \S", "▁": "^▁.* ▁", "￭": r"\S￭ | ￭\S", "##": r"\w ##[^\W\d]", "Ġ": r" Ġ[a-z].* Ġ[a-z]"}
Fitting = Callable[[str, Chunk, Tally], Chunk]


@sampling()
def first_look(
    pipeline: Pipeline, order: Order, tally: Tally, fitting: Fitting | None = None, as_text: bool = False
) -> None:
    """Follow the work on `order`, which `tally` has counted and which takes the warnings.

    A stream `as_text` needs no tokenizer, since its reader may have one.
    """
    unproven = _unproven(pipeline, order, tally)
    for name, stage in unproven.items():
        _require_example(pipeline, name, stage, order.seed, fitting)
    largest = sorted(order.spans, key=lambda name: order.spans[name][0] - order.spans[name][1])
    starts = {name: order.spans[name][0] for name in largest} | dict.fromkeys(unproven, 0)
    for name in list(starts)[:MOST_CORPORA]:
        rows, _ = pipeline.draw(name, order.seed, starts[name], starts[name] + min(SAMPLE_LINES, pipeline.size(name)))
        tally.warnings += _text_warnings(pipeline, name, rows, as_text)


def all_dropped(name: str, lines: int, reasons: str) -> DataError:
    return DataError(
        f'corpus "{name}": every one of {lines:,} lines was dropped ({reasons}). '
        "Check those transforms and limits, or remove the corpus."
    )


@sampling()
def warn_of_text(pipeline: Pipeline) -> None:
    """Log what seems wrong with the first lines, in a process that has the log."""
    for name in list(pipeline.chains)[:MOST_CORPORA]:
        for warning in _text_warnings(pipeline, name, np.arange(min(SAMPLE_LINES, pipeline.size(name)))):
            log.warning("%s", warning)


def _text_warnings(pipeline: Pipeline, name: str, rows: Array, as_text: bool = False) -> list[str]:
    """What seems wrong with these lines of a corpus."""
    recipe = pipeline.recipe
    if recipe.config.data[name].messages_field:  # whose lines are JSON
        return []
    lines, tags = recipe.corpora[name].read(rows, raw=recipe.keeps_whitespace(name)), _tags_to_split(recipe, name)
    steps = [step for step in recipe.steps[name][0] if pipeline.mode != "valid" or step.kind.when != "train"]
    texts = Pair(lines.src, lines.src if lines.tgt is None else lines.tgt)
    texts, found = texts.swapped() if recipe.config.is_reversed(name) else texts, dict[str, None]()
    for side in sides_of(pipeline.chains[name][0].reads_pairs):
        sample = [_ends(line) for line in texts.of(side).strings()]
        found |= dict.fromkeys(_doubts(sample, side, steps, tags, as_text))
    return [f'corpus "{name}": {doubt}' for doubt in found]


def _tags_to_split(recipe: Recipe, name: str) -> list[str]:
    """The tags that must stand alone to be found. A tokenizer with ids of its own finds its tokens anywhere."""
    if GLUE in recipe.reserved or not (tags := inline_tags(recipe.reserved)):
        return []
    owns = (step.kind.own_vocabulary(step.options, recipe.assets, "src") for step in recipe.steps[name][0])
    own = next(filter(None, owns), None)
    return [tag for tag in tags if own is None or tag not in own.ids]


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


def _doubts(lines: list[str], side: SideName, steps: Sequence[Step], tags: list[str], as_text: bool) -> Iterator[str]:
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
    text = " ".join(lines).replace("\r\n", " ").replace("\n", " ")
    if touching := next((word for tag in tags if tag in text for word in text.split(" ") if tag in word != tag), None):
        yield f"a tag that touches text, as in {touching!r:.60}, is not one token. List the transform split_tags first."
    counting = [step.name for step in on_words if step.kind.counts_tokens]
    phrases = "its script has no spaces between words, so a whole phrase is one token"
    if splits is None and not as_text and _has_long_runs(text):
        yield f"{phrases} without a tokenizer. Add one, such as sentencepiece."
    elif counting and _has_long_runs(text):
        yield (
            f"{phrases} for {', '.join(counting)}, before any tokenizer. "
            "Put a tokenizer first if you can, or allow for that in the options."
        )
    yield from filter(None, (step.kind.doubt(step.options, side, text) for step in on_words))


def _has_long_runs(text: str) -> bool:
    return is_unspaced(text) and unspaced(text)[1] > 2 * len(text.split())
