import mmap
from types import SimpleNamespace

import numpy as np
import pytest

from onthefly.corpus.index import gathering

TEXT = np.random.default_rng(0).integers(256, size=1 << 21, dtype=np.uint8)


def stretches(starts, length):
    return np.array([(TEXT.ctypes.data + start, length) for start in starts], np.int64).reshape(-1, 2)


@pytest.mark.parametrize(
    ("starts", "length"),
    [([], 0), (range(0, 99000, 33), 30), (range(2_000_000, 0, -999), 70), ([5, 0, 5], 600_000), ([7] * 2000, 0)],
)
def test_any_number_and_size_of_stretches_is_copied(starts, length):
    expected = [TEXT[start : start + length].tolist() for start in starts]
    assert gathering.gather(stretches(starts, length)).lists() == expected


def test_the_disk_is_asked_for_runs_of_neighbours_and_for_nothing_else(monkeypatch):
    asked = []
    monkeypatch.setattr(gathering, "_libc", SimpleNamespace(madvise=lambda start, size, _: asked.append((start, size))))
    assert not gathering.announce(stretches(range(0, 2_000_000, 5000), 50))
    assert asked == []
    assert gathering.announce(stretches([*range(900_000, 901_000, 50), *range(10_000, 11_000, 50)], 50))
    for (start, size), first in zip(asked, (900_000, 10_000), strict=True):
        assert start % mmap.PAGESIZE == 0 <= TEXT.ctypes.data + first - start < mmap.PAGESIZE
        assert start + size == TEXT.ctypes.data + first + 1000
