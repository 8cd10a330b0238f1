"""Finding validation lines in the training data."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import compress

import numpy as np

from onthefly.buckets.pipeline import CHUNK_LINES
from onthefly.buckets.plan import Plan
from onthefly.corpus.corpus import Corpus
from onthefly.kernels.kernel import Array
from onthefly.progress import progress
from onthefly.report.inspect.survey import Survey

MOST_LINES, MOST_BYTES = 2_000_000, 300 << 20  # of all training corpora together: a second or two of reading
MOST_VALID_LINES = 100_000
EXAMPLES = 5


@dataclass(frozen=True)
class Leak:
    valid_where: str
    train_where: str
    text: str


@dataclass(frozen=True)
class Overlap:
    valid: str
    train: str
    lines: int  # of the validation set
    found: int  # those of which a side is a side of a training line
    whole: int  # those that are there with both sides, in one line
    scanned: float  # the share of the training corpus that was searched
    examples: list[Leak]


@dataclass(frozen=True)
class _Hits:
    rows: dict[bytes, int]  # a training row for each text that was found
    lines: set[frozenset[bytes]]  # the sides of each training line with such a text
    scanned: float


def overlaps(plan: Plan, surveys: Mapping[str, Survey], scan_all: bool) -> list[Overlap]:
    """For each validation set and each training corpus. Texts must be equal byte for byte.

    A corpus with `decontaminate` has been searched already, and gives no such line.
    """
    config, corpora = plan.config, plan.corpora
    valid = {
        name: list(zip(*_sides(corpora[name], np.arange(min(corpora[name].size, MOST_VALID_LINES))), strict=True))
        for name in config.names("valid")
    }
    if not valid:
        return []
    wanted = {text for lines in valid.values() for sides in lines for text in sides if text.strip()}
    searched = {name: corpora[name].digest for name in config.names("train") if not config.data[name].decontaminate}
    distinct = {digest: name for name, digest in searched.items()}  # the same files may serve twice
    blocks = {
        name: _blocks(corpora[name], None if scan_all else _allowance(surveys[name], len(distinct)))
        for name in distinct.values()
    }
    with progress(
        "Looking for validation lines", sum(len(rows) for each in blocks.values() for rows in each), "lines"
    ) as advance:
        hits = {digest: _scan(corpora[name], blocks[name], wanted, advance) for digest, name in distinct.items()}
    return [
        _overlap(
            corpora[name], lines, corpora[train], hits[searched[train]] if train in searched else _Hits({}, set(), 1)
        )
        for name, lines in valid.items()
        for train in config.names("train")
    ]


def _allowance(survey: Survey, corpora: int) -> int:
    return math.ceil(min(MOST_LINES, MOST_BYTES / max(1, survey.bytes_per_line)) / corpora)


def _blocks(corpus: Corpus, allowance: int | None) -> list[range]:
    """All rows, or blocks of them that are spread evenly over the corpus, or over its first window."""
    size = corpus.size if allowance is None or not corpus.window else int(corpus.firsts[: corpus.window + 1][-1])
    if allowance is None or allowance >= size:
        return [range(first, min(size, first + CHUNK_LINES)) for first in range(0, size, CHUNK_LINES)]
    count = -(-allowance // CHUNK_LINES)
    return [range(size * n // count, size * n // count + allowance // count) for n in range(count)]


def _scan(corpus: Corpus, blocks: list[range], wanted: set[bytes], advance: Callable[[int], object]) -> _Hits:
    hits = _Hits({}, set(), sum(map(len, blocks)) / corpus.size)
    for block in blocks:
        sides = _sides(corpus, np.arange(block.start, block.stop))
        for texts in sides:
            for row in compress(range(len(block)), map(wanted.__contains__, texts)):
                hits.rows.setdefault(texts[row], block[row])
                if all(side[row] in wanted for side in sides):
                    hits.lines.add(frozenset(side[row] for side in sides))
        advance(len(block))
    return hits


def _sides(corpus: Corpus, rows: Array) -> list[list[bytes]]:
    lines = corpus.read(rows)
    texts = (side for side in (lines.src, lines.tgt) if side is not None)
    return [text.framed([], [ord("\n")]).values.tobytes().split(b"\n")[:-1] for text in texts]


def _overlap(valid: Corpus, lines: list[tuple[bytes, ...]], train: Corpus, hits: _Hits) -> Overlap:
    found = {row: text for row, sides in enumerate(lines) for text in sides[::-1] if text in hits.rows}
    whole = sum(frozenset(lines[row]) in hits.lines for row in found)
    examples = [
        Leak(valid.where(row), train.where(hits.rows[text]), text.decode()) for row, text in [*found.items()][:EXAMPLES]
    ]
    return Overlap(valid.name, train.name, len(lines), len(found), whole, hits.scanned, examples)
