"""Transforms that join neighbouring lines, or cut long ones."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, model_validator

from onthefly.chain.chunk import Chunk
from onthefly.chain.sampling import ProbOptions
from onthefly.chain.text import tag
from onthefly.chain.transform import Context, Joiner, Transform
from onthefly.chain.words import equal_rows
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged, offsets_of
from onthefly.tokens.random import Random

NEWLINE = "｟newline｠"
UNLIMITED = 1 << 62


class LineJoiner(Joiner):
    """Joins runs of lines. A run ends at a line with a blank side, which is left out, or at one of two limits."""

    separator: ClassVar[str | None] = None

    def limits(self, lines: Chunk) -> tuple[Array, int]:
        """The most lines of a run that begins at each of these, and the most tokens on a side of any run."""
        raise NotImplementedError

    @classmethod
    def reserves(cls, options: Transform.Options) -> Iterable[str]:
        return [cls.separator] if cls.separator else []

    def group_starts(self, blocks: Iterable[Chunk]) -> Iterator[Array]:
        room = np.zeros(3, np.int64)
        for lines in blocks:
            most_lines, most_tokens = self.limits(lines)
            begins = lines.source == 0
            _begin_runs(*self._lengths(lines), int(bool(self.separator)), most_lines, most_tokens, room, begins)
            yield lines.source[begins]

    def join(self, lines: Chunk, offsets: Array) -> Chunk:
        examples = lines.select(offsets[:-1])
        present = np.minimum(*self._lengths(lines)) > 0
        lines, offsets = lines.keep(present), offsets_of(present)[offsets]
        firsts = np.repeat(offsets[:-1], np.diff(offsets))  # for each line, the first of its group
        links = lines.links
        if links is not None:
            shifts = np.stack([_words_before(side, firsts) for side in (lines.src, lines.tgt)], axis=1)
            links = Ragged(links.values + shifts[links.rows()[::2]].ravel(), links.offsets[offsets])
        src, tgt = (self._join_side(side, firsts, offsets) for side in (lines.src, lines.tgt))
        return replace(examples, src=src, tgt=tgt if self.context.has_target else examples.tgt, links=links)

    def _join_side(self, side: Ragged, firsts: Array, offsets: Array) -> Ragged:
        if side.origin is not None:
            side = replace(side, origin=side.origin + np.repeat(_words_before(side, firsts), side.lengths))
        if between := self._between():
            later = np.repeat(np.flatnonzero(np.arange(len(side)) > firsts), len(between))
            side = side.insert(later, np.zeros_like(later), np.resize(between, len(later)))
        return replace(side, offsets=side.offsets[offsets])

    def _between(self) -> list[int]:
        if not self.context.on_text:
            return [self.symbols.reserved[self.separator]] if self.separator else []
        if not self.separator or self.context.tokenizer is not None:
            return list(b"\n" if self.separator else b" ")
        return list(tag(self.symbols.reserved[self.separator]))

    def _lengths(self, lines: Chunk) -> tuple[Array, Array]:
        return lines.src.lengths, (lines.tgt if self.context.has_target else lines.src).lengths


class Docify(LineJoiner):
    """Joins neighbouring lines of a document, with the token `｟newline｠` between them, or with a line break if the
    tokenizer keeps white space. A blank line ends a document. It must come first in its chain. An example has the line
    number and the fields of its first line.
    """

    counts_tokens = True
    name = "docify"
    separator = NEWLINE

    class Options(Transform.Options):
        doc_length: PositiveInt = 200
        """The most words and separators on a side. A line that would exceed it begins the next example."""
        max_context: NonNegativeInt = 1
        """The most lines that are added to an example's first line."""

    def limits(self, lines: Chunk) -> tuple[Array, int]:
        return np.full(len(lines), self.options.max_context + 1), self.options.doc_length


class Merge(LineJoiner):
    """Makes some examples out of a few neighbouring lines, so that the model learns to translate more than one
    sentence. It must come first in its chain, and joins the same lines in every epoch, never across a blank one.
    """

    name = "merge"
    when = "train"

    class Options(ProbOptions):
        merge_min_lines: PositiveInt = 2
        """The fewest lines of such an example."""
        merge_max_lines: PositiveInt = 4
        """The most lines of such an example."""

        @model_validator(mode="after")
        def _check_lines(self) -> Self:
            if self.merge_min_lines > self.merge_max_lines:
                raise ValueError("merge_min_lines is above merge_max_lines. Lower it, or raise that")
            return self

    def limits(self, lines: Chunk) -> tuple[Array, int]:
        random = lines.random.fork(self.name)
        least, most = self.options.merge_min_lines, self.options.merge_max_lines
        sizes = least + random.fork("lines").integers(most - least + 1)
        return np.where(self.options.touches(random), sizes, 1), UNLIMITED


class Window(Transform):
    """Cuts a long example into overlapping windows, each an example of its own. Put tags and noise after it.

    It cuts the text of a language model, and pairs whose sides are the same. A translation has no known place to
    cut, so such a pair stays whole. After a tokenizer that samples, `duplicate_mono` makes the sides the same again.
    """

    counts_tokens = True
    name = "window"
    when = "corpus"

    class Options(Transform.Options):
        size: PositiveInt = 128
        """The most tokens in a window. Only the last window of an example may have fewer."""
        stride: PositiveInt | None = None
        """The tokens from the start of one window to the start of the next. The default is half of `size`."""

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.stride = options.stride or (options.size + 1) // 2
        if self.stride > options.size:
            raise ConfigError(f"it would skip text: stride is {self.stride}. Make it at most size, {options.size}.")

    @classmethod
    def cuts_to(cls, options: Options) -> int:
        return options.size

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        excess = chunk.src.lengths - self.options.size
        cut = excess > 0
        if self.context.has_target:
            differs = cut & ~equal_rows(chunk.src, chunk.tgt)
            self.count("left whole because the sides differ", differs)
            cut &= ~differs
        counts = np.where(cut, 1 + -(-excess // self.stride), 1)
        parents = Ragged.from_lengths(np.repeat(np.arange(len(chunk)), counts), counts)
        rows, starts = parents.values, parents.positions() * self.stride
        widths = np.where(cut, self.options.size, UNLIMITED)[rows]

        def windows(side: Ragged) -> Ragged:
            return side.slices(side.offsets[rows] + starts, np.clip(side.lengths[rows] - starts, 0, widths))

        return chunk.children(counts, windows(chunk.src), windows(chunk.tgt))


def _words_before(side: Ragged, firsts: Array) -> Array:
    """For each line, how many words of its group come before it."""
    return (side.offsets[:-1] - side.offsets[firsts]).astype(np.int32)


@kernel
def _begin_runs(
    src: Array, tgt: Array, separator: int, most_lines: Array, most_tokens: int, room: Array, begins: Array
) -> None:
    """Mark the lines that begin a run, given the lengths of their sides and of the separator.

    `room` holds the lines, source tokens and target tokens that the open run can still take, from block to block.
    """
    for line in range(len(src)):
        room[0] -= 1
        room[1] -= separator + src[line]
        room[2] -= separator + tgt[line]
        if src[line] == 0 or tgt[line] == 0:
            room[0] = 0
        elif min(room[0], room[1], room[2]) < 0:
            begins[line] = True
            room[0], room[1], room[2] = most_lines[line] - 1, most_tokens - src[line], most_tokens - tgt[line]
