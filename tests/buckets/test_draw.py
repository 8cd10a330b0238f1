import numpy as np
import pytest
from scipy.stats import chisquare

from onthefly.buckets import draw as module
from onthefly.buckets.draw import draw

SIZES = [*range(1, 301), *(2**power + offset for power in range(9, 19) for offset in (-1, 0, 1))]


@pytest.mark.parametrize("block", [1, 7])
def test_each_epoch_is_a_permutation(block):
    for size in SIZES:
        for epoch in draw(1, "a", size, 0, 2 * size, block).reshape(2, size):
            assert np.array_equal(np.sort(epoch), np.arange(size)), size


def test_a_position_does_not_depend_on_the_span_asked_for():
    whole = draw(3, "a", 37, 0, 200)
    for start in range(0, 200, 9):
        assert np.array_equal(draw(3, "a", 37, start, min(200, start + 50)), whole[start : start + 50])


def test_order_differs_by_seed_name_and_epoch():
    orders = [
        draw(1, "a", 100, 0, 100),
        draw(2, "a", 100, 0, 100),
        draw(1, "b", 100, 0, 100),
        draw(1, "a", 100, 100, 200),
    ]
    assert len({tuple(order) for order in orders}) == 4


def test_all_orders_of_a_small_corpus_are_equally_likely():
    _, counts = np.unique(draw(1, "a", 4, 0, 4 * 6000).reshape(-1, 4), axis=0, return_counts=True)
    assert len(counts) == 24
    assert chisquare(counts).pvalue > 0.001


def test_the_first_bucket_draws_evenly_from_a_whole_sorted_file():
    rows = draw(1, "a", 100 * 4096, 0, 4096)
    assert chisquare(np.bincount(rows // 4096, minlength=100)).pvalue > 0.001


def test_a_large_corpus_is_drawn_in_blocks_of_neighbours():
    def neighbours(size):
        return np.mean(np.diff(draw(1, "a", size, 0, 3200)) == 1)

    assert neighbours(module.LARGE) < 0.01
    assert neighbours(3 * 2**31) == pytest.approx(127 / 128, abs=0.002)
