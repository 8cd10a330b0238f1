"""A place in a stream, as it is stored and as it is taken up again."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    ValidationError,
)

from onthefly.chain.tally import Tally
from onthefly.errors import DataError
from onthefly.stream.phases import Phase, Phases, Steering
from onthefly.stream.settings import ending_digest, schedule_digest
from onthefly.stream.updates import UpdateCounter

log = logging.getLogger(__name__)
FORMAT_VERSION = 2
STREAM_VERSION = 1  # raised by any change to the batches that a config gives


@dataclass(frozen=True)
class Place:
    phase: Phase
    bucket: int  # the last that a batch was taken from, or the first of the phase
    first: int  # the index of its first batch
    index: int  # of the next batch
    untaken: int | None = None  # the examples left in the bucket; None if it has not been begun

    def positions(self) -> dict[str, int]:
        """Where the corpora go on if the phase ends here."""
        return self.phase.positions(self.bucket + (self.untaken is not None))

    def leave(self, phase: Phase, tally: Tally) -> "Place":
        """The start of another phase. The rest of the bucket is set aside."""
        tally.add(self.untaken or 0, "", "set_aside")
        return Place(phase, 0, self.index, self.index)

    def past_ended_stages(self, phases: Phases, updates: UpdateCounter, tally: Tally) -> "Place":
        """This place, or the start of a later stage if the last update of this one is complete."""
        place = self
        while place.index >= phases.end_of(place.phase.stage, updates):
            starts = place.positions()
            place = place.leave(phases.begin(place.phase.number + 1, place.phase.stage + 1, starts, starts), tally)
        return place


@dataclass(frozen=True)
class State:
    seed: int
    place: Place
    updates: UpdateCounter
    tally: Tally  # of what was consumed; the corpus "" stands for the stream as a whole
    waited: float = 0.0

    @staticmethod
    def fresh(phases: Phases, seed: int, world_size: int) -> "State":
        return State(seed, Place(phases.first(), 0, 0, 0), UpdateCounter(phases.plan.config, world_size, 0, 0), Tally())

    def for_world(self, world_size: int) -> "State":
        """The same place, with later updates counted for this many ranks."""
        update = self.updates.update_at(self.place.index)
        return replace(
            self, updates=UpdateCounter(self.updates.options, world_size, update, self.updates.index_after(update))
        )


Ratio = Annotated[str, Field(pattern=r"^[0-9]{1,1000}(/[1-9][0-9]{0,1000})?$")]


def _below_one(ratio: str) -> str:
    if Fraction(ratio) >= 1:
        raise ValueError("must be below 1")
    return ratio


def _paths(counts: Any) -> Any:
    """Format 1 has the counts as dicts within dicts."""
    if not isinstance(counts, dict):
        return counts
    inner: dict[str, Any] = {
        key: _paths(value) if isinstance(value, dict) else [([], value)] for key, value in counts.items()
    }
    return [([key, *path], amount) for key, found in inner.items() for path, amount in found]


def _named(corpus: Any) -> Any:
    with suppress(TypeError):
        return dict(corpus)
    return corpus


class _StoredCorpus(BaseModel):
    name: str
    hash: str
    size: NonNegativeInt
    position: NonNegativeInt
    stage_position: NonNegativeInt
    share: Ratio
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None  # from `set_weights`
    remainder: Annotated[Ratio, AfterValidator(_below_one)] = "0"
    counts: Annotated[list[tuple[list[str], int]], BeforeValidator(_paths)] = []  # as in a `Tally`


class _Stored(BaseModel):
    """Formats 1 and 2. torch's distributed checkpoints make a key of each entry of any dict, even within a list, and
    load only the keys that they are asked for. So format 2 has a corpus as a list of pairs, where format 1 has a dict.
    """

    version: int
    stream_version: int
    split: str
    seed: NonNegativeInt
    index: NonNegativeInt
    update: NonNegativeInt
    update_index: NonNegativeInt
    phase: NonNegativeInt
    stage: NonNegativeInt
    phase_length: Ratio | None
    bucket_size: NonNegativeInt
    bucket: NonNegativeInt
    bucket_index: NonNegativeInt
    untaken: NonNegativeInt | None
    settings: list[tuple[str, str]]
    corpora: list[Annotated[_StoredCorpus, BeforeValidator(_named)]]
    totals: list[tuple[str, int]]
    waited_seconds: NonNegativeFloat


def dump(state: State, phases: Phases) -> dict[str, Any]:
    place, phase = state.place, state.place.phase
    counts: defaultdict[str, list[Any]] = defaultdict(list)
    for (name, *path), amount in sorted(state.tally.counts.items()):
        counts[name].append([path, amount])
    update = state.updates.update_at(place.index)
    settings = phases.settings.of_stage(phase.stage) | _schedule(phases, phase.stage)
    values: dict[str, Any] = {
        "version": FORMAT_VERSION,
        "stream_version": STREAM_VERSION,
        "split": phases.split,
        "seed": state.seed,
        "index": place.index,
        "update": update,
        "update_index": state.updates.index_after(update),
        "phase": phase.number,
        "stage": phase.stage,
        "phase_length": None if phase.length is None else str(phase.length),
        "bucket_size": phase.bucket_size,
        "bucket": place.bucket,
        "bucket_index": place.first,
        "untaken": place.untaken,
        "settings": [list(item) for item in settings.items()],
        "corpora": [
            {
                "name": name,
                "hash": phases.plan.corpora[name].digest,
                "size": phases.sizes[name],
                "position": phase.starts[name],
                "stage_position": phase.stage_starts[name],
                "share": str(phase.shares.get(name, 0)),
                "weight": phase.steering.weights.get(name),
                "remainder": str(phase.steering.remainders.get(name, 0)),
                "counts": counts[name],
            }
            for name in phases.names
        ],
        "totals": [[*path, amount] for path, amount in counts[""]],
        "waited_seconds": round(state.waited, 3),
    }
    return values | {"corpora": [[list(pair) for pair in corpus.items()] for corpus in values["corpora"]]}


def restore(values: Mapping[str, Any], phases: Phases, world_size: int) -> State:
    """The stored place. If anything that shapes the stream has changed, the start of a new phase there."""
    stored, config = _parse(values, phases), phases.plan.config
    phase = Phase(
        stored.phase,
        stored.stage,
        {corpus.name: corpus.position for corpus in stored.corpora},
        {corpus.name: corpus.stage_position for corpus in stored.corpora},
        {corpus.name: share for corpus in stored.corpora if (share := Fraction(corpus.share))},
        stored.bucket_size,
        None if stored.phase_length is None else Fraction(stored.phase_length),
        Steering(
            {corpus.name: corpus.weight for corpus in stored.corpora if corpus.weight is not None},
            {corpus.name: Fraction(corpus.remainder) for corpus in stored.corpora if corpus.remainder != "0"},
        ),
    )
    place = Place(phase, stored.bucket, stored.bucket_index, stored.index, stored.untaken)
    updates = UpdateCounter(config, world_size, stored.update, stored.update_index)
    tally, names = Tally(), set(phases.names)
    tally.add_nested({"": dict(stored.totals)})
    for corpus in stored.corpora:
        for path, amount in corpus.counts if corpus.name in names else ():
            tally.add(amount, corpus.name, *path)
    state = State(
        stored.seed if config.seed < 0 or phases.split == "valid" else config.seed,
        place,
        updates,
        tally,
        stored.waited_seconds,
    )
    stage = _stage_now(stored, phases)
    kept, changes = _compare(stored, phases, stage, state.seed)
    if not changes:
        return state
    log.warning("Resuming at batch %s with changes, so a new phase begins: %s.", f"{place.index:,}", "; ".join(changes))
    ends = place.positions()
    starts = {name: ends[name] if name in kept else 0 for name in phases.names}
    stage_starts = {name: phase.stage_starts[name] if name in kept else 0 for name in phases.names}
    steering = _lasting_steering(place, phases, kept) if stage == phase.stage else Steering()
    begun = phases.begin(phase.number + 1, stage, starts, stage_starts if stage == phase.stage else starts, steering)
    return replace(state, place=place.leave(begun, tally))


def _lasting_steering(place: Place, phases: Phases, kept: set[str]) -> Steering:
    """Weights that were set outlast a change of settings, unless they would leave no corpus to draw from."""
    steering = place.phase.steering_after(place.bucket + (place.untaken is not None))
    weights = {name: steering.weights[name] for name in phases.names if name in steering.weights}
    if not weights or not phases.has_weight(place.phase.stage, weights):
        return Steering()
    log.warning("The weights that set_weights gave still apply, and not the config's, until the next call or stage.")
    return Steering(weights, {name: part for name, part in steering.remainders.items() if name in kept})


def _parse(values: Mapping[str, Any], phases: Phases) -> _Stored:
    version = values.get("version") if isinstance(values, Mapping) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise DataError(f"the loader state has format {version}, from a newer onthefly. Upgrade onthefly.")
    remedy = "Pass what `Loader.state_dict()` returned, unchanged."
    try:
        stored = _Stored.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise DataError(f"this is not a loader state ({key}: {first['msg']}). {remedy}") from error
    total = sum(Fraction(corpus.share) for corpus in stored.corpora)
    if max(stored.bucket_index, stored.update_index) > stored.index or total != bool(stored.bucket_size):
        raise DataError(f"the loader state contradicts itself. {remedy}")
    if stored.split != phases.split:
        raise DataError(f'the state is of the split "{stored.split}", but this loader reads "{phases.split}".')
    return stored


def _schedule(phases: Phases, stage: int) -> dict[str, str]:
    """Only what concerns this stage: adding later ones to the schedule changes nothing yet."""
    return {
        "end of the stage": ending_digest(phases.ending(stage)),
        "earlier stages": schedule_digest(phases.schedule[:stage]),
    }


def _stage_now(stored: _Stored, phases: Phases) -> int:
    """The stored stage, unless the schedule that led to it has changed."""
    earlier = dict(stored.settings).get("earlier stages")
    if stored.stage <= len(phases.schedule) and earlier == schedule_digest(phases.schedule[: stored.stage]):
        return stored.stage
    for stage in range(len(phases.schedule)):
        last = phases.last_update(stage)
        if stage >= stored.stage if last is None else last > stored.update:
            return stage
    return len(phases.schedule)


def _compare(stored: _Stored, phases: Phases, stage: int, seed: int) -> tuple[set[str], list[str]]:
    """The corpora that keep their place, and what has changed, in words."""
    before = {corpus.name: (corpus.hash, corpus.size) for corpus in stored.corpora}
    now = {name: (phases.plan.corpora[name].digest, phases.sizes[name]) for name in phases.names}
    kept = {name for name in now if before.get(name) == now[name]}
    changes = [f'corpus "{name}" is gone' for name in before if name not in now]
    for name in phases.names:
        if name not in kept:
            changes.append(f'corpus "{name}" ' + ("has changed and starts afresh" if name in before else "is new"))
    settings = dict(stored.settings)
    groups = phases.settings.changed(stage, settings)
    groups += [group for group, value in _schedule(phases, stage).items() if settings.get(group) != value]
    changes += [f"the {group} changed" for group in groups]
    if stage != stored.stage:
        changes.append(f"the schedule now has stage {stage} here, not {stored.stage}")
    if seed != stored.seed:
        changes.append(f"the seed changed from {stored.seed} to {seed}")
    if stored.stream_version != STREAM_VERSION:
        changes.append("this version of onthefly makes other batches than the one that saved the state")
    return kept, changes
