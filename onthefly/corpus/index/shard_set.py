"""The shards of one key of a corpus. Each is mapped when it is needed, and made again if the cache has lost it."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from onthefly.corpus.cache import mapping
from onthefly.corpus.cache.entry import Entry
from onthefly.corpus.cache.room import CacheFull, until_room
from onthefly.corpus.index.column import Cells, Maps, RowsByShard
from onthefly.corpus.index.shard import Shard, same_lines
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array

Remake = Callable[[int, Shard], Shard]  # given a shard's number and what it was
MOST_AT_ONCE = 4096  # shards
IDLE_SECONDS = 0.5
PATIENCE_SECONDS = 120
_BOOKKEEPING = 1024  # bytes
_holding: dict[int, "weakref.ref[ShardSet]"] = {}  # the sets of this process that have maps


class ShardSet:
    """A map keeps its entry in the cache. So `passing` shards, which must make room for others, are soon let go."""

    def __init__(self, shards: list[Shard], fields: int, passing: bool, remake: Remake) -> None:
        self.shards, self._fields, self._passing, self._remake = shards, fields, passing, remake
        self._maps: Maps | None = None
        self._last_read = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_maps": None}

    def read(self, by_shard: RowsByShard, check: bool = True) -> Cells:
        """With `check`, make sure afterwards that the user's files are as they were, so that any change is noticed."""
        try:
            cells = self._read(by_shard)
        except (OSError, DataError):
            if not self.check(by_shard.used):  # a change explains whatever it made fail
                raise
        else:
            if not (check and self.check(by_shard.used)):
                return cells
        cells = self._read(by_shard)
        self.check(by_shard.used)
        return cells

    def check(self, numbers: Array) -> bool:
        """Raise if one of these shards has changed. Returns whether any was touched, but still has the same lines."""
        shards = self.shards
        touched = [n for n in numbers.tolist() if (origin := shards[n].origin) and not origin.is_unchanged()]
        for number in touched:
            self._maps = None
            self._renew(number, PATIENCE_SECONDS)
        return bool(touched)

    def where(self, number: int, row: int) -> str:
        shard = self.shards[number]
        if not shard.entry.span("places")[1]:
            return shard.where(row, None)
        return shard.where(row, self._mapped(np.array([number])).held[number][1])

    def fetch(self, number: int) -> None:
        """See that the cache has a shard, which will be needed soon."""
        if self.shards[number].size and not _mark_used(self.shards[number].entry.path):
            self._renew(number, PATIENCE_SECONDS)

    def _read(self, by_shard: RowsByShard) -> Cells:
        """All at once if the shards can be mapped together, else as many at a time as can."""
        sides, left, places = self.shards[0].sides, by_shard.used, []
        parts: list[Cells] = []
        while True:
            maps = self._mapped(left[:MOST_AT_ONCE])
            mapped = maps.has(left)
            if not parts and mapped.all():
                return maps.read(by_shard.shards, by_shard.rows, sides, self._fields)
            places.append(np.flatnonzero(np.isin(by_shard.shards, left[mapped])))
            parts.append(maps.read(by_shard.shards[places[-1]], by_shard.rows[places[-1]], sides, self._fields))
            del maps  # or its shards could not make room for the next
            if not len(left := left[~mapped]):
                return Cells.merged(parts, places)

    def _mapped(self, wanted: Array) -> Maps:
        """Maps of all these shards or, if the cache has no room for all, of at least one."""
        maps = self._maps or Maps(len(self.shards))
        if missing := np.count_nonzero(~maps.has(wanted)):
            crowded = mapping.maps_in_use() + 2 * missing > mapping.MOST_MAPS
            if crowded or self._passing:
                maps = self._maps = maps.only(wanted)
            if crowded:
                _let_go_of(lambda other: True)
            self._add(maps, wanted[~maps.has(wanted)].tolist())
        self._maps, self._last_read = maps, time.monotonic()
        _holding[id(self)] = weakref.ref(self)
        if self._passing:
            _start_watching(os.getpid())
        return maps

    def _add(self, maps: Maps, numbers: list[int]) -> None:
        """First those that the cache has, so that fetching the others does not remove them."""
        for number in [number for number in numbers if not self._map(maps, number, self.shards[number])]:
            try:
                renewed = self._renew(number, 0)
            except CacheFull:
                if maps.held:  # waiting for room while holding some could be waiting for ever
                    return
                _let_go_of(lambda other: other._passing)
                renewed = self._renew(number, PATIENCE_SECONDS)
            if not self._map(maps, number, renewed):
                raise mapping.changed(renewed.label)

    def _map(self, maps: Maps, number: int, shard: Shard) -> bool:
        try:
            entry = shard.entry if shard.entry.is_mapped else Entry(shard.entry.path)
            text = entry.content if shard.file is shard.entry else shard.file.map()
        except (FileNotFoundError, ValueError, DataError):
            return False
        if not same_lines(entry.notes, shard.entry.notes):
            return False
        if self._passing:
            _mark_used(entry.path)
        maps.add(number, shard, entry, text)
        return True

    def _renew(self, number: int, patience: float) -> Shard:
        renewed = until_room(lambda: self._remake(number, self.shards[number]), patience)
        self.shards[number] = renewed.unmapped()
        return renewed


def room_needed(corpora: list[tuple[list[ShardSet], int | None]]) -> tuple[int, list[int]]:
    """The bytes of the cache that corpora with these shards and windows need for good, and for each one's window."""
    kept: dict[str, int] = {}
    windows = []
    for sets, window in corpora:
        for shard in (shard for shards in sets for shard in shards.shards):
            if isinstance(shard.file, Entry) and shard.file is not shard.entry:  # an unpacked archive
                kept[shard.file.path] = shard.file.size
            if window:  # its counts, and its place in a server's listing
                kept[f"counts of {shard.entry.path}"] = shard.entry.size - shard.entry.notes["end"] + _BOOKKEEPING
            else:
                kept[shard.entry.path] = shard.entry.size
        windows.append(_largest_window(sets, window) if window else 0)
    return sum(kept.values()), windows


def _largest_window(sets: list[ShardSet], window: int) -> int:
    """Its shards, and what making one of them takes for a while."""
    sizes = np.sum([[shard.entry.size for shard in shards.shards] for shards in sets], axis=0)
    scratch = max(shard.entry.scratch for shards in sets for shard in shards.shards)
    return int(np.sort(sizes)[-window:].sum()) + scratch


def _let_go_of(chosen: Callable[[ShardSet], bool]) -> None:
    """A read that is under way keeps its own maps."""
    for key, reference in _holding.copy().items():
        if (shards := reference()) is None or chosen(shards):
            _holding.pop(key, None)
            if shards:
                shards._maps = None


# A forked process may never read, and would keep its parent's window in the cache for good.
os.register_at_fork(after_in_child=lambda: _let_go_of(lambda shards: shards._passing))


@cache
def _start_watching(process: int) -> None:
    """Let go of shards that are no longer read, as in a producer whose queue is full or a corpus that pauses."""

    def watch() -> None:
        while True:
            time.sleep(IDLE_SECONDS / 2)
            _let_go_of(lambda shards: shards._passing and time.monotonic() - shards._last_read >= IDLE_SECONDS)

    threading.Thread(target=watch, name="onthefly-idle-shards", daemon=True).start()


def _mark_used(path: str) -> bool:
    """Put an entry last among those to be removed. False if it is gone."""
    try:
        with suppress(PermissionError):  # another user's
            os.utime(path)
    except FileNotFoundError:
        return False
    return True
