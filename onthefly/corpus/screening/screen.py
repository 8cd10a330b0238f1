"""Working out a corpus's drops once, and finding them in the cache from then on."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple

import numpy as np

from onthefly.corpus.cache.entry import Entry, EntryWriter, in_bytes
from onthefly.corpus.cache.folder import Cache, Terms
from onthefly.corpus.cache.names import COUNTS, TEXT
from onthefly.corpus.corpus import Corpus
from onthefly.corpus.index.shard_set import room_needed
from onthefly.corpus.screening.copies import Copies, find_copies, scratch_bytes
from onthefly.corpus.screening.drops import Drops
from onthefly.corpus.screening.held_out import HeldOut, Texts
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array

_NOTES_BYTES, _BYTES_AT_ONCE = 1024, 1 << 18


class Screen:
    """Entries depend on the lines alone, so corpora and jobs with the same lines share them."""

    def __init__(self, cache: Cache, corpora: Sequence[Corpus], screened: Iterable[Corpus]) -> None:
        """All `corpora` must have room in the cache, and so must an entry for each of `screened`."""
        self._cache, self._needed = cache, 0
        if cache.limit:
            fixed, windows = room_needed([(corpus._sets, corpus.window) for corpus in corpora])
            self._needed = fixed + sum(windows) + sum(corpus.size // 8 + _NOTES_BYTES for corpus in screened)

    def copies(self, corpus: Corpus, copies: Copies) -> Drops:
        def blocks(writer: EntryWriter) -> Iterator[Array]:
            size = scratch_bytes(corpus.size)
            self._require_room(size, f'the corpora need, while dedup sorts corpus "{corpus.name}",')
            writer.expect(size)
            with writer.scratch((), size + corpus.size // 8) as file:
                bits = find_copies(corpus, copies, file)
                yield from np.split(bits, range(_BYTES_AT_ONCE, len(bits), _BYTES_AT_ONCE))

        subject = "copies", corpus.raw_digest if copies.raw else corpus.digest, astuple(copies)
        return Drops(self._entry(corpus, subject, "the copies", blocks), copies.compared)

    def leaks(self, texts: Texts, held_out: HeldOut) -> Drops:
        subject = "leaks", texts.corpus.digest, texts.conversations, held_out.key
        entry = self._entry(texts.corpus, subject, "the test lines", lambda writer: held_out.find(texts))
        return Drops(entry, held_out.digest)

    def check_room(self) -> None:
        self._require_room(0, "with the results of dedup and decontaminate the corpora need")

    def _entry(
        self, corpus: Corpus, subject: object, what: str, blocks: Callable[[EntryWriter], Iterable[Array]]
    ) -> Entry:
        def write(writer: EntryWriter) -> None:
            writer.notes["count"] = 0
            for block in blocks(writer):
                writer.append("bits", block)
                writer.notes["count"] += int(np.count_nonzero(np.unpackbits(block)))

        terms = Terms(COUNTS if corpus.window else TEXT)  # making it again would fetch every shard
        return self._cache.get(subject, None, f'{what} in corpus "{corpus.name}"', write, terms)

    def _require_room(self, further: int, need: str) -> None:
        if (limit := self._cache.limit) and limit < (size := self._needed + further):
            raise ConfigError(f"max_cache_bytes is {limit:,}, but {need} {size:,} ({in_bytes(size)}). Raise it.")
