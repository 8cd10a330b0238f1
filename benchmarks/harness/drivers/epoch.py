"""One epoch of documents in packed rows, timed and counted alike for every system."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from harness.drivers.timing import timed

ROW, ROWS = 2048, 8  # the tokens in a row, and the rows in a batch


def counted(batches: Iterable[tuple[Any, Any]], specials: list[int]) -> dict[str, Any]:
    """The CPU time that the batches of ids and loss masks took, and how often each id but the `specials` came."""
    seconds, learned, counts = 0.0, 0, np.zeros(1 << 16, np.int64)
    for (ids, mask), spent in timed(batches):
        np.add.at(counts, np.asarray(ids).ravel(), 1)
        seconds, learned = seconds + spent, learned + (0 if mask is None else int(mask.sum()))
    counts[specials] = 0
    return {"seconds": seconds, "tokens": int(counts.sum()), "learned": learned, "counts": counts.tolist()}
