"""How a loader's rank comes by its batches: from its own process, from its producers, or from the ranks of a group."""

import os
import secrets
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from onthefly.buckets.builder import Builder
from onthefly.buckets.plan import Plan
from onthefly.config.schema import Config
from onthefly.runtime.crew import Crew
from onthefly.runtime.dealer import Dealer
from onthefly.runtime.process import EarlyStart
from onthefly.runtime.ranks import LostRank
from onthefly.stream.numbering import Portion
from onthefly.stream.phases import Phases
from onthefly.stream.settings import fingerprint
from onthefly.stream.state import Place, State

if TYPE_CHECKING:
    from onthefly.runtime.sharing.team import Team

PARTING_SECONDS = 2.0  # that a rank which fails, or never closes its loader, waits for the others to finish too


class Supply:
    """Builds each bucket when it is asked for, in the caller's thread."""

    def __init__(self, phases: Phases, rank: int) -> None:
        self.rank = rank
        self._crew = Crew(phases, partial(Builder.of, phases.plan, phases.split), rank)
        self._portions: Iterator[Portion] = iter(())

    def start(self, state: State, held: Place | None = None) -> None:
        """Drop what was read ahead, and go on from this state; see `number_batches` for `held`."""
        self._portions = self._crew.portions(state, held)

    def take(self) -> Portion | None:
        return next(self._portions, None)

    def require_alive(self) -> None:
        """Raise if a rank has been lost, even while batches are queued."""

    def note_batch(self) -> None:
        """The rank is handed a batch."""

    def rest(self) -> None:
        """Stop the producers, unless other ranks need them. `start` makes new ones."""


class OwnSupply(Supply):
    """Reads ahead with a dealer and producers, which start when they are needed."""

    def __init__(self, phases: Phases, rank: int, early: EarlyStart) -> None:
        self.rank = rank
        self._make_crew = partial(Crew, phases, partial(Builder.of, phases.plan, phases.split), rank, early)
        self._dealer: Dealer | None = None
        self._stop: Callable[[], object] = bool

    def start(self, state: State, held: Place | None = None) -> None:
        if self._dealer is None:
            self._dealer = Dealer(self._make_crew())
            self._stop = _at_end(self, self._dealer.close)
        self._dealer.start(state, held)

    def take(self) -> Portion | None:
        return self._dealer.take() if self._dealer else None

    def rest(self) -> None:
        self._dealer = None
        self._stop()


def meet(group: Any, config: Config) -> "Team":
    """All ranks of the group must call this. It loads torch, which only those who have a group need."""
    from onthefly.runtime.sharing.team import Team

    return Team(group, config.rank_timeout)


class SharedSupply(Supply):
    """Builds its part of the buckets, if it `builds` at all, and gets the rest from its team, which it then owns."""

    def __init__(self, phases: Phases, team: "Team", builds: bool, early: EarlyStart) -> None:
        from onthefly.runtime.sharing.exchange import Exchange

        self.team, self.rank = team, team.rank
        team.require_same(_facts(phases.plan))
        builders = team.agree(builds, lambda offers: [rank for rank, offer in enumerate(offers) if offer])
        plan = replace(phases.plan, ready={})  # a pipeline of its own, as it builds in a thread
        crew = Crew(phases, partial(Builder.of, plan, phases.split), team.rank, early)
        self._dealer = Dealer(Exchange(team, builders, crew))
        team.dealt = partial(getattr, self._dealer, "dealt")
        self._stop = _at_end(self, partial(_part, self._dealer, team, PARTING_SECONDS))

    def agree_on_seed(self, own: int | None) -> int:
        """That of rank 0, which draws one if it has none."""
        return self.team.agree(own, lambda seeds: secrets.randbelow(2**31) if seeds[0] is None else seeds[0])

    def start(self, state: State, held: Place | None = None) -> None:
        self.team.note_start()
        self._dealer.start(state, held)

    def take(self) -> Portion | None:
        return self._dealer.take()

    def require_alive(self) -> None:
        if (failure := self.team.failure) and not failure.orderly:
            raise LostRank(failure.message)

    def note_batch(self) -> None:
        self.team.taken += 1

    def close(self) -> None:
        if sys.exception() is None:
            _part(self._dealer, self.team, None)
        self._stop()


def _facts(plan: Plan) -> dict[str, Any]:
    """More than a state's digests cover, since a rank's batches come with the fields of whichever rank built them."""
    config = plan.config
    return {
        **fingerprint(plan),
        **{key: getattr(config, key) for key in ("device", "gpu_backend", "rank_timeout", "dynamic_dict")},
        "fields": {name: [corpus.fields, bool(corpus.path_sco)] for name, corpus in config.data.items()},
        "whether bucket_size is set": "bucket_size" in config.model_fields_set,
    }


def _part(dealer: Dealer, team: "Team", patience: float | None) -> None:
    """Even without `close`, a rank stays until slower ones have the stream as far as it took it.

    But one that is failing must not wait for the others, which may be waiting for it in a collective.
    """
    is_failing = sys.exception() is not None or hasattr(sys, "last_value")
    dealer.discard()
    try:
        team.close(patience, 0 if is_failing else dealer.taken)
    finally:
        dealer.close()


def _at_end(owner: object, stop: Callable[[], object]) -> Callable[[], object]:
    """Call `stop` once: when asked, when the owner is dropped, or at exit. A forked copy has no threads to stop."""
    process = os.getpid()
    return weakref.finalize(owner, lambda: stop() if os.getpid() == process else None)
