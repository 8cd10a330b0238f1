"""Following single lines through the loader's own pipeline, from the file to the ids."""

import json
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from onthefly.buckets.builder import Builder
from onthefly.buckets.pipeline import Pipeline
from onthefly.buckets.plan import Plan
from onthefly.chain.chain import finished
from onthefly.chain.chunk import Chunk
from onthefly.chain.tally import Tally, drops_by_rule
from onthefly.chain.text import is_text, shown
from onthefly.config.schema import Split
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import SIDES, Pair, SideName, sides_of

Example = dict[SideName, list[str]]
"""The tokens of each side. A language model has only `src`."""


@dataclass(frozen=True)
class Snapshot:
    after: str  # "read", or a transform's label
    examples: list[Example]  # several if lines are yet to be joined or have been cut, and none once they are dropped


@dataclass(frozen=True)
class Encoded:
    """An example as it enters a batch."""

    tokens: Example
    unknown: dict[SideName, list[int]]  # the positions of the tokens that the vocabulary lacks
    ids: dict[str, list[int]]  # as a row of `batch.src`, `batch.tgt` and `batch.loss_mask`, without padding
    align: list[list[int]] | None  # a source and a target position for each link


@dataclass(frozen=True)
class Trace:
    corpus: str
    line: int
    epoch: int
    where: str | None  # the file and its line, unless the text was given
    steps: list[Snapshot]
    dropped: dict[str, int]  # examples, by transform or by reason
    final: list[Encoded]


@dataclass(frozen=True)
class Selection:
    """Lines to send through a corpus's transforms."""

    corpus: str
    units: Array  # rows of the corpus or its groups; with `text`, the rows whose randomness it gets
    epochs: Array
    text: Pair[Ragged] | None = None  # in the place of the corpus's files

    def parts(self, size: int) -> Iterator["Selection"]:
        for first in range(0, len(self.units), size):
            yield self.select(np.arange(first, min(first + size, len(self.units))))

    def select(self, rows: Array) -> "Selection":
        text = self.text and Pair(self.text.src.select(rows), self.text.tgt.select(rows))
        return Selection(self.corpus, self.units[rows], self.epochs[rows], text)

    def in_epochs(self, count: int) -> "Selection":
        """Each line in so many successive epochs."""
        rows, later = np.divmod(np.arange(len(self.units) * count), count)
        return replace(self.select(rows), epochs=self.epochs[rows] + later)


class Tracer:
    """Treats any of a plan's corpora as `split` would, in one stage of the schedule."""

    def __init__(self, plan: Plan, split: Split = "train", stage: int = 0) -> None:
        config = plan.config
        if not 0 <= stage < config.stages:
            raise ConfigError(f"there is no stage {stage}. The stages of this config are 0 to {config.stages - 1}.")
        self.builder = Builder(plan, Pipeline(plan, sorted(config.data), split, plan.vocabs))
        self.plan, self.pipeline, self.stage = plan, self.builder.pipeline, stage
        self.seed = config.seed if split == "train" else 0
        self.sides = sides_of(config.has_target)

    def in_stage(self, stage: int) -> "Tracer":
        other = copy(self)
        other.stage = stage
        return other

    def drawn(self, name: str, count: int, epoch: int = 0) -> Selection:
        """The first lines that an epoch draws."""
        size = self.pipeline.size(name)
        return Selection(name, *self.pipeline.draw(name, self.seed, epoch * size, epoch * size + min(count, size)))

    def at_lines(self, name: str, lines: Sequence[int], epoch: int = 0) -> Selection:
        """The lines with these numbers, from 1, or the groups that they are joined into."""
        size, groups = self.plan.corpora[name].size, self.pipeline.groups(name)
        for line in lines:
            if not 1 <= line <= size:
                raise ConfigError(f'corpus "{name}" has no line {line}. Its lines are numbered from 1 to {size:,}.')
        rows = np.array(lines, np.int64) - 1
        units = rows if groups is None else np.searchsorted(groups, rows, "right") - 1
        return Selection(name, units, np.full(len(units), epoch))

    def of_text(self, name: str, text: Pair[list[str]], epoch: int = 0, first_line: int = 1) -> Selection:
        rows = np.arange(len(text.src)) + first_line - 1
        if self.plan.config.data[name].messages_field:
            text = Pair(*[list(map(_as_conversation, *text))] * 2)
        return Selection(name, rows, np.full(len(rows), epoch), Pair(*map(Ragged.from_strings, text)))

    def traces(self, selection: Selection) -> Iterator[Trace]:
        """One line at a time, so that the tally tells why this one was dropped."""
        for single in selection.parts(1):
            name, tally, steps = single.corpus, Tally(), []
            for label, chunk in self.run(single, tally):
                steps.append(Snapshot(label, self._examples(chunk)))
            final = self._encoded(name, self.builder.fitting(name, chunk, tally))
            groups = None if single.text else self.pipeline.groups(name)
            row = int(single.units[0] if groups is None else groups[single.units[0]])
            where = None if single.text else self.plan.corpora[name].where(row)
            dropped = drops_by_rule(tally.nested().get(name, {}))
            yield Trace(name, row + 1, int(single.epochs[0]), where, steps[:-1], dropped, final)

    def results(self, selection: Selection, tally: Tally) -> Iterator[Example]:
        """Only what comes out at the end, which is quick for many lines."""
        for part in selection.parts(self.pipeline.chunk_size(selection.corpus)):
            chunk = finished(self.run(part, tally))
            yield from self._examples(self.builder.fitting(part.corpus, chunk, tally))

    def run(self, selection: Selection, tally: Tally) -> Iterator[tuple[str, Chunk]]:
        name, rows, epochs, text = selection.corpus, selection.units, selection.epochs, selection.text
        if text is None:
            yield from self.pipeline.run(name, self.stage, self.seed, rows, epochs, tally)
            return
        self.pipeline.symbols.trim()
        text = text.swapped() if self.plan.config.is_reversed(name) else text
        corpus = self.plan.corpora[name]
        chunk = self.pipeline.from_text(self.pipeline.chains[name][self.stage], self.seed, text, rows + 1, epochs)
        if self.plan.config.data[
            name
        ].field_names:  # text has none, so it borrows those of the lines that it stands for
            chunk = replace(chunk, fields=corpus.read(rows % corpus.size).fields)
        yield "read", chunk
        yield from self.pipeline.transform(name, self.stage, chunk, tally)

    def _examples(self, chunk: Chunk) -> list[Example]:
        names = SIDES if is_text(chunk.tgt) else self.sides  # a pair that `prompt` has yet to join
        sides = [shown(chunk.side(side), self.pipeline.symbols) for side in names]
        return [dict(zip(names, tokens, strict=True)) for tokens in zip(*sides, strict=True)]

    def _encoded(self, name: str, chunk: Chunk) -> list[Encoded]:
        examples = self.builder.encode(name, chunk, Tally())
        bare, vocabs = self.builder.bare_ids(name, examples), self.plan.vocabs
        links = None if chunk.links is None else chunk.alignment()
        return [
            Encoded(
                tokens,
                {side: np.flatnonzero(vocabs.of(side).is_unknown(bare.of(side)[row])).tolist() for side in tokens},
                {
                    side: examples.ragged[side][row].tolist()
                    for side in (*SIDES, "loss_mask")
                    if side in examples.ragged
                },
                None if links is None else links[row].reshape(-1, 2).tolist(),
            )
            for row, tokens in enumerate(self._examples(chunk))
        ]


def _as_conversation(message: str, reply: str) -> str:
    if message.startswith('{"messages"'):
        return message
    messages = [{"role": "user", "content": message}, {"role": "assistant", "content": reply}]
    return json.dumps({"messages": messages}, ensure_ascii=False)
