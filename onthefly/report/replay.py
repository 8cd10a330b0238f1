"""The batches of one update, built again."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from onthefly.config.schema import Config
from onthefly.errors import ConfigError
from onthefly.progress import progress
from onthefly.report.history import History
from onthefly.report.trace import Example
from onthefly.runtime.pool import Pool
from onthefly.stream.builder import Builder
from onthefly.stream.course import Course
from onthefly.stream.plan import Plan
from onthefly.stream.state import State
from onthefly.stream.walk import Stretch, walk
from onthefly.tokens.kernel import Array
from onthefly.tokens.scheme import SIDES

FAR = 2000  # batches: fewer are built in less time than producers take to start


@dataclass(frozen=True)
class Member:
    """An example in a batch. With `pack`, several share a row."""

    row: int
    corpus: str
    line: int
    epoch: int
    where: str
    tokens: Example
    ids: dict[str, list[int]]  # as in `batch.src` and `batch.tgt`, without padding


@dataclass(frozen=True)
class Replayed:
    update: int
    index: int
    rank: int
    stage: int
    filler: bool
    rows: int
    examples: list[Member]


def replay(config: Config, step: int) -> tuple[Plan, list[Replayed]]:
    """The batches of all ranks in an update, counted from 1, and the plan that they follow."""
    history = History.of(config, step)
    course = Course(history.plan(config), "train")
    state = history.start(course)
    wanted = range(state.clock.index_after(step - 1), state.clock.index_after(step))
    batches, reached = [], state.place.index
    far = wanted.start - reached > FAR
    with progress("Replaying", wanted.stop - reached, "batches") as advance, closing(_walk(course, state, far)) as way:
        for stretch in way:
            advance(min(stretch.stop, wanted.stop) - reached)
            reached = stretch.stop
            for index in range(max(stretch.place.index, wanted.start), min(stretch.stop, wanted.stop)):
                batches.append(_batch(course, stretch, index, step))
            if reached >= wanted.stop:
                history.check(replace(state, place=stretch.place))
                break
    if not batches:
        last = state.clock.update_at(reached - 1) + 1
        raise ConfigError(f"there is no update {step}: with epochs: {config.epochs}, the data ends in update {last}.")
    return course.plan, batches


def _walk(course: Course, state: State, far: bool) -> Generator[Stretch, None, None]:
    plan = course.plan
    if far and plan.config.num_workers > 1:
        with Pool(plan, Builder, plan.config.num_workers) as pool:
            yield from walk(course, state, pool.map)
    else:
        builder = Builder(plan)
        yield from walk(course, state, lambda orders: map(builder, orders))


def _batch(course: Course, stretch: Stretch, index: int, step: int) -> Replayed:
    number = int(stretch.numbers(0, 1)[index - stretch.place.index])
    arrays = {name: rows[number] for name, rows in stretch.bucket.arrays.items()}
    rank, stage = index % course.plan.config.world_size, stretch.place.phase.stage
    return Replayed(step, index, rank, stage, stretch.filler, len(arrays["line"]), list(_members(course, arrays)))


def _members(course: Course, arrays: dict[str, Array]) -> Iterator[Member]:
    plan, rows = course.plan, len(arrays["line"])
    table = np.stack([np.arange(rows), arrays["corpus"], arrays["line"], arrays["epoch"]], axis=1)
    table = arrays.get("members", table).reshape(-1, 4)
    segments = np.arange(len(table)) - np.searchsorted(table[:, 0], table[:, 0]) + 1
    for (row, corpus, line, epoch), segment in zip(table.tolist(), segments, strict=True):
        ids: dict[str, list[int]] = {}
        for side in filter(arrays.__contains__, SIDES):
            own = slice(arrays[f"{side}_lengths"][row])
            if plan.config.pack:
                own = arrays[f"{side}_segments"].reshape(rows, -1)[row] == segment
            ids[side] = arrays[side].reshape(rows, -1)[row][own].tolist()
        target = [plan.vocabs.tgt.tokens[n] for n in ids["tgt"][1:-1]]
        tokens: Example = {"src": target}
        if "src" in ids:
            tokens = {"src": [plan.vocabs.src.tokens[n] for n in ids["src"]], "tgt": target}
        name = course.names[corpus]
        yield Member(row, name, line, epoch, plan.corpora[name].where(line - 1), tokens, ids)
