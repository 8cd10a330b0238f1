import random

import numpy as np
import pytest
from transform_support import Bench, assert_follows

from onthefly.errors import ConfigError


def joined(bench, chunk, block=1000):
    blocks = (chunk.select(np.arange(at, min(at + block, len(chunk)))) for at in range(0, len(chunk), block))
    starts = np.concatenate(list(bench.transform.group_starts(blocks)))
    return bench.transform.join(chunk, np.append(starts, len(chunk)))


def slow_docify(pairs, doc_length, max_context):
    documents = [[]]
    for pair in pairs:
        longer = [*documents[-1], pair]
        length = max(len(" | ".join(side).split()) for side in zip(*longer, strict=True))
        if not all(pair):
            documents.append([])
        elif len(longer) > max_context + 1 or length > doc_length:
            documents.append([pair])
        else:
            documents[-1] = longer
    return [tuple(" ｟newline｠ ".join(side) for side in zip(*lines, strict=True)) for lines in documents if lines]


@pytest.mark.parametrize("block", [1, 7, 1000])
@pytest.mark.parametrize(("doc_length", "max_context"), [(200, 0), (200, 1), (9, 3), (4, 100)])
def test_docify_equals_its_slow_twin_for_any_blocks(doc_length, max_context, block):
    rng = random.Random(0)
    pairs = [tuple(" ".join([f"{side}{n}"] * rng.choice([0, 1, 1, 2, 2, 3, 5])) for side in "st") for n in range(200)]
    bench = Bench("docify", doc_length=doc_length, max_context=max_context)
    result = joined(bench, bench.chunk(*zip(("", ""), *pairs, strict=True)), block)
    result = result.keep(result.src.lengths > 0)
    assert list(zip(*bench.lines(result), strict=True)) == slow_docify(pairs, doc_length, max_context)
    assert [f"s{line - 2}" for line in result.line] == [line.split()[0] for line in bench.lines(result).src]


def test_a_language_model_joins_its_one_side():
    bench = Bench("docify", has_target=False)
    assert bench.lines(joined(bench, bench.chunk(["a", "b", "c", "", "d"]))) == (
        ["a ｟newline｠ b", "c", "d"],
        [""] * 3,
    )


def test_merge_joins_a_share_of_the_examples_and_loses_no_line():
    bench, lines = Bench("merge", prob=0.3), [f"w{n}" for n in range(20_000)]
    src, tgt = bench.lines(joined(bench, bench.chunk(lines)))
    assert_follows([len(line.split()) for line in src], {1: 0.7, 2: 0.1, 3: 0.1, 4: 0.1})
    assert " ".join(src).split() == lines
    assert src == tgt == bench.lines(joined(bench, bench.chunk(lines), block=333)).src


@pytest.mark.parametrize(("name", "options"), [("merge", {"prob": 1}), ("docify", {"max_context": 2})])
def test_links_move_with_their_lines(name, options):
    bench = Bench(name, **options)
    src = [f"a{n} b{n}" if n % 5 < 4 else "" for n in range(30)]
    tgt = [f"B{n} - A{n}" for n in range(30)]
    result = joined(bench, bench.chunk(src, tgt, [[(0, 2), (1, 0)] if line else [] for line in src]))
    assert len(result) < 20
    for line, linked in zip(bench.lines(result).src, bench.linked(result), strict=True):
        assert linked == sorted((word, word.upper()) for word in line.split() if word != "｟newline｠")


@pytest.mark.parametrize(("size", "stride"), [(1, 1), (4, 1), (4, 3), (4, 4), (5, None)])
@pytest.mark.parametrize("has_target", [True, False])
def test_windows_cover_each_line_to_its_end(size, stride, has_target):
    lines = [[f"w{i}" for i in range(length)] for length in range(14)]
    expected = []
    for number, words in enumerate(lines, 1):
        for start in range(0, 100, stride or 3):
            expected.append((number, " ".join(words[start : start + size])))
            if start + size >= len(words):
                break
    bench = Bench("window", size=size, stride=stride, has_target=has_target)
    result = bench.apply(bench.chunk([" ".join(words) for words in lines]))
    src, tgt = bench.lines(result)
    assert list(zip(result.line, src, strict=True)) == expected
    assert tgt == (src if has_target else [""] * len(src))
    assert len(set(result.random.keys)) == len(result)


def test_a_translation_stays_whole_and_a_window_keeps_its_own_links():
    bench = Bench("window", size=2, stride=1)
    result = bench.apply(bench.chunk(["a b c"] * 2, ["a b c", "x y z"], [[(0, 0), (2, 1)]] * 2))
    assert bench.lines(result) == (["a b", "b c", "a b c"], ["a b", "b c", "x y z"])
    assert bench.linked(result) == [[("a", "a")], [("c", "b")], [("a", "x"), ("c", "y")]]
    assert list(bench.counts.values()) == [1]


def test_a_stride_that_would_skip_text_is_refused():
    with pytest.raises(ConfigError, match="at most size"):
        Bench("window", size=2, stride=3)
