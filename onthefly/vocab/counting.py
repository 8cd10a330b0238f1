"""Counting tokens for a vocabulary."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from onthefly.buckets.bucket import Order
from onthefly.buckets.joint import JointPipeline
from onthefly.buckets.pipeline import Pipeline
from onthefly.buckets.recipe import Recipe
from onthefly.chain.location import Location
from onthefly.chain.tally import Tally, describe_drops
from onthefly.chain.transform import Transform
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array, grown
from onthefly.progress import progress
from onthefly.tokens.scheme import SIDES, Pair, sides_of

LINES_PER_ORDER = 1 << 17


@dataclass
class Counts:
    tokens: Pair[Counter[str]]
    tally: Tally


Parallel = Callable[[list[Order], Callable[[Counts], None]], None]
"""Counts the orders, and passes the results to a function: in any order, but one at a time."""


class TokenCounter:
    """Counts the lines of an order, with sampling and noise off."""

    def __init__(self, recipe: Recipe, location: Location | None = None) -> None:
        self.pipeline = Pipeline(recipe, recipe.config.names("train"), "count", location=location)
        self._joint = JointPipeline(self.pipeline)

    def __call__(self, order: Order) -> Counts:
        counts, symbols = Counts(Pair(Counter(), Counter()), Tally()), self.pipeline.symbols
        totals = [np.zeros(0, np.int64) for _ in SIDES]  # by symbol: spelled out only before the table forgets them

        def spell_out() -> None:
            for total, counter in zip(totals, counts.tokens, strict=True):
                seen = np.flatnonzero(total[symbols.reserved_count :]) + symbols.reserved_count
                counter.update(dict(zip(symbols.strings(seen), total[seen].tolist(), strict=True)))
                total[:] = 0

        for name, chunk in self._joint.chunks(order, counts.tally):
            counts.tally.add_each(np.ones(len(chunk), np.int64), chunk.owners(name), "examples")
            for number, side in enumerate(SIDES):
                totals[number] = _add(totals[number], np.bincount(chunk.side(side).values))
            if symbols.is_full:
                spell_out()
        spell_out()
        return counts


def _add(total: Array, more: Array) -> Array:
    total = grown(total, len(more))
    total[: len(more)] += more
    return total


def count_tokens(counter: TokenCounter, most_lines: int, parallel: Parallel | None = None) -> Counts:
    """Count the training corpora, and add the tokens that sampling could make. A positive `most_lines` bounds each."""
    pipeline, config = counter.pipeline, counter.pipeline.recipe.config
    sizes = lines_to_count(pipeline, most_lines)
    orders = list(_orders(sizes))
    total = Counts(Pair(Counter(), Counter()), Tally())
    with progress("Counting", sum(sizes.values()), "lines", delay=0) as advance:

        def add(counts: Counts) -> None:
            total.tally.merge(counts.tally)
            for side in SIDES:
                total.tokens.of("src" if config.has_one_vocabulary else side).update(counts.tokens.of(side))
            advance(sum(amount for path, amount in counts.tally.counts.items() if path[1] == "lines"))

        if parallel:
            parallel(orders, add)
        else:
            for order in orders:
                add(counter(order))
    if not total.tokens.src:
        dropped = "; ".join(f'corpus "{name}": {describe_drops(own)}' for name, own in total.tally.nested().items())
        raise DataError(f"there is nothing to count: every line was dropped ({dropped}). Check the filters.")
    if config.has_one_vocabulary:
        total.tokens = Pair(total.tokens.src, total.tokens.src)
    _add_inventory(pipeline, total.tokens)
    return total


def _orders(sizes: Mapping[str, int]) -> Iterator[Order]:
    """Small corpora share an order, because each result has a count for every word."""
    spans, room = dict[str, tuple[int, int]](), LINES_PER_ORDER
    for name, lines in sizes.items():
        for start in range(0, lines, LINES_PER_ORDER):
            stop = min(lines, start + LINES_PER_ORDER)
            if stop - start > room:
                yield Order(0, 0, spans)
                spans, room = {}, LINES_PER_ORDER
            spans[name], room = (start, stop), room - (stop - start)
    if spans:
        yield Order(0, 0, spans)


def lines_to_count(pipeline: Pipeline, limit: int) -> dict[str, int]:
    return {name: min(pipeline.size(name), limit) if limit > 0 else pipeline.size(name) for name in pipeline.chains}


def _add_inventory(pipeline: Pipeline, tokens: Pair[Counter[str]]) -> None:
    """Add, with count 0, what training can make of the characters seen although counting did not."""
    characters = Pair(*(set("".join(counter)) for counter in tokens))
    for seen in characters:
        seen.update("".join(character.upper() + character.lower() + character.title() for character in seen))
    distinct = {
        repr([(step.name, step.values) for step in steps if step.kind.inventory is not Transform.inventory])
        + repr([step.name for step in steps]): chain
        for name, chains in pipeline.chains.items()
        for steps, chain in zip(pipeline.recipe.steps[name], chains, strict=True)
    }
    for chain in distinct.values():
        added = chain.inventory(characters)
        for side in sides_of(pipeline.recipe.config.has_target):
            tokens.of(side).update(dict.fromkeys(added.of(side), 0))
