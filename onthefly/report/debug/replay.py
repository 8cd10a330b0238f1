"""The batches of one update, built again."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from onthefly.buckets.builder import Builder
from onthefly.buckets.plan import Plan
from onthefly.buckets.rows.fields import shaped
from onthefly.config.schema import Config
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array
from onthefly.progress import progress
from onthefly.report.debug.history import History
from onthefly.report.trace import Example
from onthefly.runtime.pool import Pool
from onthefly.stream.numbering import Portion, number_batches
from onthefly.stream.phases import Phases
from onthefly.stream.state import State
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
    ids: dict[str, list[int]]  # as in `batch.src`, `batch.tgt` and `batch.loss_mask`, without padding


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
    phases = Phases(history.plan(config), "train")
    state = history.start(phases)
    wanted = range(state.updates.index_after(step - 1), state.updates.index_after(step))
    batches, reached = [], state.place.index
    far = wanted.start - reached > FAR
    with (
        progress("Replaying", wanted.stop - reached, "batches") as advance,
        closing(_portions(phases, state, far)) as way,
    ):
        for portion in way:
            advance(min(portion.stop, wanted.stop) - reached)
            reached = portion.stop
            for index in range(max(portion.place.index, wanted.start), min(portion.stop, wanted.stop)):
                batches.append(_batch(phases, portion, index, step))
            if reached >= wanted.stop:
                history.check(replace(state, place=portion.place))
                break
    if not batches:
        last = state.updates.update_at(reached - 1) + 1
        raise ConfigError(f"there is no update {step}: with {config.stream_ending}, the data ends in update {last}.")
    return phases.plan, batches


def _portions(phases: Phases, state: State, far: bool) -> Generator[Portion, None, None]:
    plan = phases.plan
    if far and plan.config.num_workers > 1:
        with Pool(
            plan, partial(Builder.of, plan, "train"), plan.config.num_workers, plan.config.producer_timeout
        ) as pool:
            yield from number_batches(phases, state, pool.map)
    else:
        builder = Builder.of(plan, "train")
        yield from number_batches(phases, state, lambda orders: map(builder, orders))


def _batch(phases: Phases, portion: Portion, index: int, step: int) -> Replayed:
    number = int(portion.numbers(0, 1)[index - portion.place.index])
    arrays = shaped({name: rows[number] for name, rows in portion.bucket.arrays.items()})
    rank, stage = index % phases.plan.config.world_size, portion.place.phase.stage
    return Replayed(step, index, rank, stage, portion.filler, len(arrays["line"]), list(_members(phases, arrays)))


def _members(phases: Phases, arrays: dict[str, Array]) -> Iterator[Member]:
    plan, rows = phases.plan, len(arrays["line"])
    table = np.stack([np.arange(rows), arrays["corpus"], arrays["line"], arrays["epoch"]], axis=1)
    table = arrays.get("members", table[arrays["line"] > 0])  # without the empty rows of fixed_shape
    segments = np.arange(len(table)) - np.searchsorted(table[:, 0], table[:, 0]) + 1
    for (row, corpus, line, epoch), segment in zip(table.tolist(), segments, strict=True):
        ids: dict[str, list[int]] = {}
        for side in filter(arrays.__contains__, SIDES):
            own = slice(arrays[f"{side}_lengths"][row])
            if plan.config.pack:
                own = arrays[f"{side}_segments"][row] == segment
            ids[side] = arrays[side][row][own].tolist()
            if side == "tgt" and "loss_mask" in arrays:
                ids["loss_mask"] = arrays["loss_mask"][row][own].tolist()
        name = phases.names[corpus]
        # Where examples are cut, the start and the end token show which ends are their own.
        before, after = plan.frame(name) if plan.config.pack_mode == "whole" else (0, 0)
        target = [plan.vocabs.tgt.tokens[n] for n in ids["tgt"][before : len(ids["tgt"]) - after]]
        tokens: Example = {"src": target}
        if "src" in ids:
            tokens = {"src": [plan.vocabs.src.tokens[n] for n in ids["src"]], "tgt": target}
        yield Member(row, name, line, epoch, plan.corpora[name].where(line - 1), tokens, ids)
