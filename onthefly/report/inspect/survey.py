"""Measuring a sample of one corpus on its way through the transforms."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from onthefly.buckets.windows import draw_from
from onthefly.chain.chunk import Chunk
from onthefly.chain.step import schemes_along
from onthefly.chain.tally import Tally, drops_by_rule
from onthefly.chain.text import to_words
from onthefly.chain.words import equal_rows
from onthefly.kernels.kernel import Array
from onthefly.report.trace import Selection, Trace, Tracer
from onthefly.tokens.scheme import WORDS, SideName

MOST_BYTES = 8 << 20  # of a sample of the usual size, if the lines are whole documents
USUAL_LINES = 5000
FIRST_LOOK, EXAMPLES, TIMINGS = 64, 2, 4


@dataclass
class Side:
    """Lengths are by example."""

    frequencies: Array  # by id
    sizes: list[int] = field(default_factory=list)  # as read, in bytes
    before: list[int] = field(default_factory=list)  # as read, in words
    after: list[int] = field(default_factory=list)  # in tokens
    unknown: Counter[str] = field(default_factory=Counter)
    words: int = 0  # that a tokenizer was given,
    pieces: int = 0  # and what it made of them

    @property
    def unknown_rate(self) -> float:
        return self.unknown.total() / max(1, sum(self.after))

    @property
    def pieces_per_word(self) -> float | None:
        return self.pieces / self.words if self.words else None


@dataclass
class Survey:
    name: str
    lines: int  # in the files
    sides: dict[SideName, Side]
    frame: int  # the tokens that a batch adds to each target
    sampled: int = 0  # lines, or groups of them
    copies: int = 0  # pairs that were read with the same words on both sides
    tally: Tally = field(default_factory=Tally)
    seconds: dict[str, float] = field(default_factory=dict)  # for one line, by step
    traces: list[Trace] = field(default_factory=list)

    @property
    def dropped(self) -> dict[str, int]:
        counts = drops_by_rule(self.tally.nested().get(self.name, {}))
        return dict(Counter(counts).most_common())

    @property
    def examples(self) -> int:
        return len(self.sides["src"].after)

    @property
    def dropped_share(self) -> float:
        lost = sum(self.dropped.values())
        return lost / max(1, lost + self.examples)

    @property
    def unknown_rate(self) -> float:
        sides = self.sides.values()
        return sum(side.unknown.total() for side in sides) / max(1, sum(sum(side.after) for side in sides))

    @property
    def bytes_per_line(self) -> float:
        return sum(sum(side.sizes) for side in self.sides.values()) / max(1, len(self.sides["src"].sizes))

    def lengths(self) -> tuple[Array, Array]:
        """Of the source and the target in a batch: the one is 0 in a language model, and the other is framed."""
        *src, tgt = (np.array(side.after, np.int64) for side in self.sides.values())
        return src[0] if src else np.zeros_like(tgt), tgt + self.frame


def survey(tracer: Tracer, name: str, count: int) -> Survey:
    """Of lines from all over the corpus, even if it is not shuffled."""
    plan, size = tracer.plan, tracer.pipeline.size(name)
    units = draw_from(plan.corpora[name], tracer.seed, size, 0, min(count, size))
    sample = Selection(name, units, np.zeros_like(units))

    def measured(lines: int) -> tuple[Survey, dict[str, int]]:
        sides = {side: Side(np.zeros(len(plan.vocabs.of(side)), np.int64)) for side in tracer.sides}
        found, lost = Survey(name, plan.corpora[name].size, sides, sum(plan.frame(name))), dict[str, int]()
        for part in next(sample.parts(lines)).parts(tracer.pipeline.chunk_size(name)):
            lost |= _measure(tracer, part, found)
        return found, lost

    first, _ = measured(FIRST_LOOK)
    affordable = MOST_BYTES * max(1, count / USUAL_LINES) / max(1, first.bytes_per_line)
    found, lost = measured(max(FIRST_LOOK, int(affordable)))
    # The best of a few: a step takes about a millisecond, which one pause on a busy machine would dwarf.
    runs = [measured(max(FIRST_LOOK, found.sampled // TIMINGS))[0] for _ in range(TIMINGS)]
    found.seconds = {
        step: min(run.tally.seconds[step] for run in runs) / runs[0].sampled for step in found.tally.seconds
    }
    found.traces += tracer.traces(next(sample.parts(EXAMPLES)))
    for trace in tracer.traces(tracer.at_lines(name, list(lost.values()))):
        if not any(trace.dropped.keys() == shown.dropped.keys() for shown in found.traces):
            found.traces.append(trace)
    return found


def _measure(tracer: Tracer, part: Selection, found: Survey) -> dict[str, int]:
    """Add to `found`. Returns, for each step that lost lines, one of them."""
    name, tally = part.corpus, found.tally
    symbols = tracer.pipeline.symbols
    chunks = {
        label: chunk.with_sides(to_words(chunk.src, symbols), to_words(chunk.tgt, symbols))
        for label, chunk in tracer.run(part, tally)
    }
    with tally.timing("the vocabulary"):
        chunks["fitting"] = final = tracer.builder.fitting(name, chunks["final"], tally)
        ids = tracer.builder.bare_ids(name, tracer.builder.encode(name, final, tally))
    swaps = tracer.pipeline.chains[name][tracer.stage].swaps_from(0)
    read = chunks["read"].swapped() if swaps else chunks["read"]  # so that a side is compared with itself
    found.sampled += len(part.units)
    found.copies += int(np.count_nonzero(equal_rows(read.src, read.tgt) & (read.src.lengths > 0)))
    for key, side in found.sides.items():
        side.sizes += read.text.of(key).lengths[read.source].tolist()
        side.before += read.side(key).lengths.tolist()
        side.after += final.side(key).lengths.tolist()
        side.frequencies += np.bincount(ids.of(key).values, minlength=len(side.frequencies))
        unknown = final.side(key).values[tracer.plan.vocabs.of(key).is_unknown(ids.of(key).values)]
        side.unknown.update(tracer.pipeline.symbols.strings(unknown))
    _count_pieces(tracer, chunks, found)
    groups = tracer.pipeline.groups(name)
    lost, lines = {}, 1 + (part.units if groups is None else groups[part.units])
    for label, chunk in chunks.items():
        kept = np.isin(lines, chunk.line)
        if not kept.all():
            lost[label] = int(lines[~kept][0])
        lines = lines[kept]
    return lost


def _count_pieces(tracer: Tracer, chunks: dict[str, Chunk], found: Survey) -> None:
    """At the step that turns words into pieces, so that noise and tags do not count."""
    steps, chain = tracer.plan.steps[found.name][tracer.stage], tracer.pipeline.chains[found.name][tracer.stage]
    schemes, inputs = schemes_along(steps), dict(zip(list(chunks)[1:], chunks.values(), strict=False))
    for number, step in enumerate(steps):
        if step.label in inputs and not step.kind.swaps_sides:
            finals = tracer.sides[::-1] if chain.swaps_from(number) else tracer.sides
            for key, final in zip(tracer.sides, finals, strict=True):
                if schemes[number].of(key) == WORDS != schemes[number + 1].of(key):
                    found.sides[final].words += len(inputs[step.label].side(key).values)
                    found.sides[final].pieces += len(chunks[step.label].side(key).values)
