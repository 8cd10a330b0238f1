"""`onthefly score`: from line-parallel files to a file of numbers, in bounded memory."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, zip_longest

from onthefly.config.translation import ScoreOptions, TranslatorOptions
from onthefly.errors import ConfigError, DataError
from onthefly.files import is_special
from onthefly.translation.destination import check_destination
from onthefly.translation.job import first_line_digest, job_of, texts_of, write_all
from onthefly.translation.scorer import PairScorer
from onthefly.translation.source import BLOCK_BYTES, InputBlock, count_lines, label_of, open_blocks, shard_lines

EQUALLY_LONG = "Line-parallel files must be equally long."
BLOCK_LINES = 2048  # these are sorted by length, so more of them mean less padding


def score_file(options: ScoreOptions) -> None:
    paths = [options.src, *filter(None, [options.tgt])]
    check_destination(options, paths)
    part = shard_lines(options.src, *options.part)
    with ExitStack() as stack:
        inputs = [stack.enter_context(open_blocks(path)) for path in paths]
        scorer = PairScorer(options.model, **options.model_dump(include=set(TranslatorOptions.model_fields)))
        _check_sides(scorer, options)
        _check_lengths(paths)
        blocks = _side_by_side(inputs, paths)
        head = next(blocks, [InputBlock(1, [])] * len(paths))
        job = job_of(options, scorer, head[0]) | {"target": first_line_digest(head[-1])}

        def score(*sides: InputBlock) -> list[str]:
            src, *tgt = (texts_of(scorer, *side, options.bad_lines) for side in zip(sides, paths, strict=True))
            scores = scorer.score(src, tgt[0] if tgt else None, sides[0].first)
            return [f"{mean:.4f}\t{length}" for mean, length in scores]

        write_all(options, job, part, chain([head], blocks), score, ("Scoring", "Scored"))


def _check_sides(scorer: PairScorer, options: ScoreOptions) -> None:
    if scorer.pairs.takes_targets and not options.tgt:
        raise ConfigError("this model scores a target for each source. Give the targets as -tgt.")
    if options.tgt and not scorer.pairs.takes_targets:
        raise ConfigError("this language model scores the lines of -src alone. Remove -tgt.")


def _check_lengths(paths: list[str]) -> None:
    """Before hours are spent on pairs that may be none. A pipe shows its length only at its end."""
    if len(paths) > 1 and not any(path == "-" or is_special(path) for path in paths):
        src, tgt = map(count_lines, paths)
        if src != tgt:
            raise DataError(f"{paths[0]} has {src:,} lines but {paths[1]} has {tgt:,}. {EQUALLY_LONG}")


def _side_by_side(inputs: list[Iterator[InputBlock]], paths: list[str]) -> Iterator[list[InputBlock]]:
    """The same lines of each input."""
    rows = zip_longest(*(chain.from_iterable(block.lines for block in blocks) for blocks in inputs))
    first, held, size = 1, list[tuple[bytes, ...]](), 0
    for number, row in enumerate(rows, 1):
        if None in row:
            short, long = (label_of(paths[side]) for side in ((0, 1) if row[0] is None else (1, 0)))
            raise DataError(f"{short} has {number - 1:,} lines but {long} has more. {EQUALLY_LONG}")
        held.append(row)
        size += sum(map(len, row))
        if len(held) == BLOCK_LINES or size > 16 * BLOCK_BYTES:
            yield [InputBlock(first, list(side)) for side in zip(*held, strict=True)]
            first, held, size = number + 1, [], 0
    if held:
        yield [InputBlock(first, list(side)) for side in zip(*held, strict=True)]
