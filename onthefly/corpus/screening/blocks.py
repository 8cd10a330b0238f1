"""Going through all lines of a corpus, in bounded memory and one shard after another."""

from collections.abc import Iterator

import numpy as np

from onthefly.corpus.corpus import Corpus
from onthefly.progress import progress
from onthefly.tokens.ragged import Ragged

MOST_LINES, MOST_BYTES = 8192, 2 << 20  # of a block, the bytes on average


def blocks_of(corpus: Corpus, task: str, raw: bool = False) -> Iterator[tuple[int, list[Ragged]]]:
    """Each block's first row and its sides. All but the last have a multiple of 8 lines, which fill whole bytes."""
    step = max(8, min(MOST_LINES, MOST_BYTES * corpus.size // max(1, corpus.text_bytes)) // 8 * 8)
    with progress(f"{task} {corpus.name}", corpus.size, "lines") as advance:
        for first in range(0, corpus.size, step):
            lines = corpus.read(np.arange(first, min(first + step, corpus.size)), raw)
            yield first, [side for side in (lines.src, lines.tgt) if side is not None]
            advance(len(lines.src))
