"""A corpus, whatever its files: numbered lines that can be read in any order."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash

from onthefly.corpus.cache.entry import Entry, EntryWriter
from onthefly.corpus.cache.folder import Cache
from onthefly.corpus.index.column import Column, RowsByShard
from onthefly.corpus.index.flattening import flattened
from onthefly.corpus.index.indexer import Indexer
from onthefly.corpus.index.links import explain, misaligned, parse_links
from onthefly.corpus.index.scan import BAD, LONG
from onthefly.corpus.index.shard import Shard, bad_line
from onthefly.corpus.options import CorpusFiles, ReadOptions
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array
from onthefly.progress import progress
from onthefly.tokens.ragged import Ragged, offsets_of
from onthefly.wording import counted

log = logging.getLogger(__name__)
_CHECKED_AT_ONCE = 8192


@dataclass
class Lines:
    """Some rows of a corpus. One that is skipped is empty on all sides, but keeps its place."""

    src: Ragged  # uint8, valid UTF-8 without the line's end
    tgt: Ragged | None
    links: Ragged | None  # int32: a source and a target word, in turn
    fields: dict[str, Array]  # float64 [rows]
    skipped: dict[str, Array]  # for each reason that applies to any row, bool [rows]


def open_corpus(name: str, files: CorpusFiles, options: ReadOptions) -> "Corpus":
    """Index and check a corpus, or find in the cache that this has been done."""
    with _naming(name):
        indexer = Indexer(files, options)
        shards = indexer.shards()
        corpus = Corpus(name, shards, list(files.fields), indexer.cache)
        _report_unusable(name, list(shards.values()), options.max_line_bytes)
    if corpus.aligned:
        corpus.check_links(indexer.strict)
    return corpus


class Corpus:
    """Pickling one sends only the names of its files, which are mapped again on first use."""

    def __init__(self, name: str, shards: dict[str, list[Shard]], fields: list[str], cache: Cache) -> None:
        self.name, self._fields, self._cache = name, fields, cache
        self._columns = [Column(found, side) for found in shards.values() for side in range(found[0].sides)]
        self._shards = self._columns[0].shards
        self._firsts = offsets_of(np.array([shard.size for shard in self._shards]))
        self._tables: dict[str, Entry] = {}
        self.size = int(self._firsts[-1])
        self.aligned = "path_align" in shards
        self.parallel = len(self._columns) > 1
        self.digest = self._digest()  # of the text with each record on one line
        raw = [shard.entry.notes["raw_digest"] for shard in self._shards]
        self.raw_digest = xxhash.xxh3_128_hexdigest(ascii((self.digest, raw)).encode()) if any(raw) else self.digest

    @cached_property
    def text_bytes(self) -> int:
        """The size of all sides, with each record on one line. It is the same in every format."""
        columns = self._columns[: len(self._columns) - self.aligned]
        return sum(shard.entry.notes["bytes"][column.side] for column in columns for shard in column.shards)

    def read(self, rows: Array, raw: bool = False) -> Lines:
        """The lines with these numbers, from 0, in any order and with any repeats. Only `raw` ones hold line breaks."""
        by_shard = RowsByShard.of(rows, self._firsts)
        with _naming(self.name):
            texts, flags = self._read_columns(by_shard, raw)
            flags[self._misaligned(rows)] |= BAD
            fields = self._read_fields(by_shard)
        skipped = {}
        if flags.any():
            texts = [text.slices(text.offsets[:-1], np.where(flags, 0, text.lengths)) for text in texts]
            reasons = {"bad line": flags & BAD != 0, "long line": flags == LONG}
            skipped = {reason: chosen for reason, chosen in reasons.items() if chosen.any()}
        links = parse_links(texts[2])[0] if self.aligned else None
        return Lines(texts[0], texts[1] if self.parallel else None, links, fields, skipped)

    def where(self, row: int) -> str:
        """The file and line of a row, as in "train.en, line 17"."""
        with _naming(self.name):
            return self._where(row, self._shards)

    def table(self, key: str, blocks: Callable[[], Iterable[Array]]) -> Array:
        """A read-only int64 array that follows from the lines and `key`. `blocks` gives it piece by piece, once."""

        def write(writer: EntryWriter) -> None:
            for block in blocks():
                writer.append("table", np.ascontiguousarray(block, np.int64).ravel())

        with _naming(self.name):
            if key not in self._tables:
                about = f'{key} of corpus "{self.name}"'
                self._tables[key] = self._cache.get(("table", self.digest, key), None, about, write)
            return self._tables[key].array("table", np.int64)

    def check_links(self, strict: bool) -> None:
        """Find the rows whose alignments do not fit their words. They are bad lines."""

        def wrong_rows() -> Iterator[Array]:
            with progress(f"Checking the alignments of {self.name}", self.size, "lines") as advance:
                for first in range(0, self.size, _CHECKED_AT_ONCE):
                    rows = np.arange(first, min(first + _CHECKED_AT_ONCE, self.size))
                    (src, tgt, links), flags = self._read_columns(RowsByShard.of(rows, self._firsts))
                    wrong = rows[misaligned(links, src, tgt) & (flags == 0)]
                    if strict and len(wrong):
                        raise bad_line(self._link_fault(wrong[0]))
                    yield wrong
                    advance(len(rows))

        if len(wrong := self.table("misaligned lines", wrong_rows)):
            with _naming(self.name):
                if strict:
                    raise bad_line(self._link_fault(wrong[0]))
                _report_bad(self.name, len(wrong), self.size, self._link_fault(wrong[0]))

    def _read_columns(self, by_shard: RowsByShard, raw: bool = False) -> tuple[list[Ragged], Array]:
        texts, flags = zip(*(column.read(by_shard) for column in self._columns), strict=True)
        if not raw and self.raw_digest != self.digest:
            texts = tuple(flattened(text, self._shards[0].entry.notes["running"]) for text in texts)
        return list(texts), np.bitwise_or.reduce(flags)

    def _read_fields(self, by_shard: RowsByShard) -> dict[str, Array]:
        if not self._fields:
            return {}
        values = np.empty((len(self._fields), len(by_shard.rows)))
        for shard, places in by_shard.places.items():
            values[:, places] = self._shards[shard].numbers()[by_shard.rows[places]].T
        return dict(zip(self._fields, values, strict=True))

    def _misaligned(self, rows: Array) -> Array:
        """The places in `rows` of those that `check_links` has found."""
        entry = self._tables.get("misaligned lines")
        if entry is None or not len(wrong := entry.array("table", np.int64)):
            return np.empty(0, np.int64)
        return np.flatnonzero(wrong.take(np.searchsorted(wrong, rows), mode="clip") == rows)

    def _link_fault(self, row: int) -> str:
        src, tgt, links = self._read_columns(RowsByShard.of(np.array([row]), self._firsts))[0]
        return f"{self._where(row, self._columns[2].shards)}: {explain(links, src, tgt)}"

    def _where(self, row: int, shards: list[Shard]) -> str:
        shard = int(np.searchsorted(self._firsts, row, side="right")) - 1
        return shards[shard].where(int(row - self._firsts[shard]))

    def _digest(self) -> str:
        notes = [[shard.entry.notes for shard in column.shards] for column in self._columns]
        content = [
            [(note["digests"][column.side], note["bad"], note["long"]) for note in found]
            for column, found in zip(self._columns, notes, strict=True)
        ]
        numbers = [(self._fields, note["numbers_digest"]) for note in notes[0] if self._fields]
        return xxhash.xxh3_128_hexdigest(ascii((content, numbers)).encode())


def _report_unusable(name: str, sides: list[list[Shard]], longest: int) -> None:
    for shards in sides:
        size, bad, long = (sum(shard.entry.notes[key] for shard in shards) for key in ("size", "bad", "long"))
        if size == 0:
            others = f", like {counted(len(shards) - 1, 'other file')}" if len(shards) > 1 else ""
            raise DataError(f"{shards[0].label} has no lines{others}. Fill it, or remove the corpus.")
        if bad:
            _report_bad(name, bad, size, next(fault for shard in shards if (fault := shard.entry.notes["fault"])))
        if long:
            label = next(shard.label for shard in shards if shard.entry.notes["long"])
            fault = f"{long:,} of {size:,} lines, the first in {label}, have more than {longest:,} bytes"
            if long + bad == size:
                raise DataError(f"{fault}. Raise max_line_bytes, or use path_txt for running text.")
            log.warning('corpus "%s": %s (max_line_bytes) and are skipped.', name, fault)


def _report_bad(name: str, count: int, size: int, first: str) -> None:
    if count == size:
        raise DataError(f"every line is bad. The first is {first}.")
    log.warning('corpus "%s": skipping bad lines, %s of %s. The first is %s.', name, f"{count:,}", f"{size:,}", first)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Put the corpus's name before any error."""
    prefix = f'corpus "{name}": '
    try:
        yield
    except DataError as error:
        raise DataError(prefix + str(error).removeprefix(prefix)) from error.__cause__
    except OSError as error:
        raise DataError(
            f"{prefix}cannot read {error.filename or 'its files'}: {error.strerror or error}. "
            "Check that the files and the cache are still in place, and start the job again."
        ) from error
