"""The public `Loader`."""

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self, get_args

import numpy as np

from onthefly.batch import Batch, make_batch
from onthefly.buckets.bucket import Bucket
from onthefly.buckets.builder import Builder
from onthefly.buckets.plan import Plan
from onthefly.buckets.rows.fields import shaped
from onthefly.chain.location import Location
from onthefly.config.load import ConfigSource, load_config
from onthefly.config.schema import Config, Split
from onthefly.errors import ConfigError, OnTheFlyError
from onthefly.importing import without_collection
from onthefly.kernels.kernel import Array
from onthefly.runtime import ranks
from onthefly.runtime.dealer import Dealer
from onthefly.runtime.pool import MakeWorker
from onthefly.runtime.process import EarlyStart
from onthefly.stream.cursor import Cursor, share
from onthefly.stream.numbering import Portion, number_batches
from onthefly.stream.phases import Phases
from onthefly.stream.state import State, dump, restore
from onthefly.stream.statistics import statistics
from onthefly.tokens.scheme import Pair
from onthefly.tokens.vocabulary import Vocabulary
from onthefly.vocab.planning import open_plan


class Loader:
    """One rank's batches of a config's stream. Batch `t` goes to rank `t % world_size`.

    A training loader goes on from where it was whenever it is iterated. A validation loader is finite, free of noise,
    and starts again each time. `rank` and `world_size` default to those of `torch.distributed` at the first batch.
    """

    def __init__(
        self,
        config: ConfigSource | Plan,
        rank: int | None = None,
        world_size: int | None = None,
        split: Split = "train",
    ) -> None:
        if split not in get_args(Split):
            raise ConfigError(f'split must be "train" or "valid", not {split!r}.')
        if rank is not None and world_size is not None:
            ranks.resolve_rank(rank, world_size)
        with without_collection():  # the transforms, and Numba's first kernel, import much
            config = config if isinstance(config, Plan | Config) else load_config(config)
            self._early = EarlyStart()
            in_process = split == "valid" or not (config.config if isinstance(config, Plan) else config).num_workers
            if isinstance(config, Config) and not in_process:
                self._early.start(config.producer_timeout)
            try:
                plan = config if isinstance(config, Plan) else open_plan(config, keep=[split] if in_process else [])
            except BaseException:
                self._early.close()
                raise
        if not plan.config.names(split):
            raise ConfigError("there is no validation set. Add a corpus named valid, or one with `split: valid`.")
        self.config: Config = plan.config
        self.vocabs: Pair[Vocabulary] = plan.vocabs
        self.corpus_names: list[str] = plan.config.names(split)
        self._phases, self._given_rank = Phases(plan, split), (rank, world_size)
        self._make_builder: MakeWorker[Bucket] = partial(Builder.of, plan, split)
        self._convert = _converter(plan.config)
        self._resting: State | None = None  # the place while there is no cursor
        self._cursor: Cursor | None = None
        self._stop_dealer: Callable[[], object] | None = None
        self._process = os.getpid()
        self._just_loaded = False
        ranks.register_dataset(Loader)

    def __repr__(self) -> str:
        return f"<Loader of the {self._phases.split} corpora {', '.join(self.corpus_names)}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        ranks.refuse_copies()
        if self._phases.split == "valid" and not self._just_loaded:
            self._cursor = self._resting = None
        return self

    def __next__(self) -> Batch:
        index, filler, arrays = self._take()
        return make_batch(index, filler, shaped(arrays, self._convert), bool(self.config.decoder_start_token))

    def state_dict(self) -> dict[str, Any]:
        """The place after the batches handed out so far, as plain JSON values. Any rank's state restores them all."""
        return dump(self._state(), self._phases)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a state, which may come from any number of ranks and workers."""
        restored = restore(state, self._phases, self._rank()[1])
        self._pause()
        self._resting, self._just_loaded = restored, True

    def stats(self) -> dict[str, Any]:
        """Counts of what all ranks have consumed, in all runs that led here."""
        return statistics(self._state(), self._phases)

    @property
    def stage(self) -> int:
        """The stage of `schedule` that the last batch came from, counted from 0."""
        return self._state().place.phase.stage

    def slowest_stage(self) -> str:
        """The part of the work on the data that has taken most time since the start."""
        seconds = self._state().tally.seconds
        name = max(seconds, key=seconds.__getitem__, default=None)
        return "unknown" if name is None else f"{name} ({seconds[name] / sum(seconds.values()):.0%} of the data work)"

    def close(self) -> None:
        """Stop the producers. The place is kept, and iterating again starts new ones."""
        self._pause()
        self._early.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the place, but no processes."""
        state = vars(self) | {"_cursor": None, "_stop_dealer": None, "_convert": None, "_early": None}
        state.pop("_builder", None)
        return state | {"_resting": self._cursor.state() if self._cursor else self._resting}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _convert=_converter(state["config"]), _early=EarlyStart())

    def _take(self) -> tuple[int, bool, dict[str, Array]]:
        if self._process != os.getpid():  # forked: the dealer's thread did not come along
            self._process, self._stop_dealer = os.getpid(), None
            self._pause()
        if self._cursor is None:
            ranks.refuse_copies()
            self._resting, (rank, world_size) = self._state(), self._rank()
            self._resting = self._resting.for_world(world_size)
            self._cursor = Cursor(self.corpus_names, self._resting, rank, self._open_supply(rank))
            self._just_loaded = False
        try:
            taken = self._cursor.take()
        except BaseException:  # a later call tries again from here, instead of finding a dead generator
            self._pause()
            raise
        if taken is None:
            raise StopIteration
        return taken

    def _open_supply(self, rank: int) -> Callable[[], Portion | None]:
        """A function that gives the rank's share of one bucket after another."""
        if self.config.num_workers and self._phases.split == "train":
            return partial(self._start_dealer([rank]).take, rank)
        state, builder = self._state(), self._builder
        portions = number_batches(self._phases, state, lambda orders: map(builder, orders))
        return partial(next, (share(portion, rank, state.updates.world_size) for portion in portions), None)

    def _start_dealer(self, served: Sequence[int]) -> Dealer:
        dealer = Dealer(self._phases, self._state(), served, self._make_builder, self._early)
        self._stop_dealer = weakref.finalize(self, dealer.close)  # also for a loader that is dropped in a notebook
        return dealer

    @cached_property
    def _builder(self) -> Any:
        return self._make_builder(Location())

    def _rank(self) -> tuple[int, int]:
        return ranks.resolve_rank(*self._given_rank)

    def _state(self) -> State:
        if self._cursor is not None:
            return self._cursor.state()
        if self._resting is None:
            _, world_size = self._rank()
            seed = 0 if self._phases.split == "valid" else ranks.resolve_seed(self.config.seed, world_size)
            self._resting = State.fresh(self._phases, seed, world_size)
        return self._resting

    def _pause(self) -> None:
        if self._cursor is not None:
            self._resting, self._cursor = self._cursor.state(), None
        if self._stop_dealer is not None:
            self._stop_dealer()


def _converter(config: Config) -> Callable[[Array], Any]:
    if config.output == "numpy":
        return np.asarray
    try:
        import torch.utils.data
    except ImportError as error:
        raise OnTheFlyError(f"cannot import torch ({error}). Install it, or set output: numpy.") from error
    return torch.from_numpy
