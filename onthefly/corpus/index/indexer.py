"""From a corpus's keys to its indexed shards, by way of the cache."""

import codecs
import json
from collections.abc import Callable
from copy import copy
from itertools import islice
from typing import Any, NamedTuple

import xxhash

from onthefly.corpus.cache.entry import Entry, EntryWriter
from onthefly.corpus.cache.folder import Terms, Write
from onthefly.corpus.cache.mapping import changed
from onthefly.corpus.cache.names import COUNTS
from onthefly.corpus.formats.format import FileFormat, InlineFormat, LineFormat
from onthefly.corpus.index.opening import OpenSource
from onthefly.corpus.index.scan import scan
from onthefly.corpus.index.scores import ScoreFile
from onthefly.corpus.index.shard import Shard, bad_line, same_lines
from onthefly.corpus.index.writer import ShardWriter
from onthefly.corpus.options import CorpusFiles, ReadOptions
from onthefly.corpus.sources.compression import as_utf8, is_plain
from onthefly.corpus.sources.paths import Finder
from onthefly.corpus.sources.source import ByteSource
from onthefly.errors import ConfigError, DataError
from onthefly.progress import progress


class Part(NamedTuple):
    """What one shard is made from."""

    key: str
    place: int  # among the shards of that key
    sources: list[ByteSource]  # one, unless the files are documents or the records are in the config
    wanted: int | None  # the most lines to take


class _NotCached(Exception):
    """The entry would have to be made."""


class Indexer:
    def __init__(self, files: CorpusFiles, options: ReadOptions, finder: Finder) -> None:
        self.cache, self._finder = finder.cache, finder
        self.strict = (files.bad_lines or options.bad_lines) == "error"
        self._format = files.format.inheriting(options.model_extra or {})
        self._numbers, self._links, self._scores = len(files.fields), files.path_align, files.path_sco
        self._most_lines, self._longest = files.max_lines, options.max_line_bytes
        self._passing = files.shuffle_shards is not None
        self._only_cached = False
        self._expected: Shard | None = None

    def parts(self) -> dict[str, list[Part]]:
        """For each key that names text, the parts of all its files. All keys have equally many."""
        sources: dict[str, list[list[ByteSource]]]
        match format := self._format:
            case LineFormat() | FileFormat(files_are_documents=False):
                sources = {key: self._one_by_one(paths) for key, paths in format.paths.items()}
            case FileFormat() | InlineFormat() if self._passing:
                raise ConfigError(f"shuffle_shards does not go with {format.key}, which makes one shard. Remove it.")
            case FileFormat():
                sources = {format.key: [self._finder.find(getattr(format, format.key))]}
            case InlineFormat():
                sources = {format.key: [[]]}
            case _:
                raise TypeError(f"the format {format.key} must be a FileFormat, a LineFormat or an InlineFormat")
        sources |= {"path_align": self._one_by_one(self._links)} if self._links else {}
        sources |= {ScoreFile.key: self._one_by_one(self._scores)} if self._scores else {}
        _check_counts({key: [one[0].label if one else key for one in found] for key, found in sources.items()})
        return {
            key: [Part(key, place, one, self._most_lines) for place, one in enumerate(found)]
            for key, found in sources.items()
        }

    def certain(self, parts: dict[str, list[Part]]) -> list[Part]:
        """The files that are sure to be needed, in order. With `max_lines`, that depends on the ones before."""
        rows = islice(zip(*parts.values(), strict=True), 1 if self._most_lines else None)
        return [part for row in rows for part in row if part.sources]

    def shards(self, parts: dict[str, list[Part]], index: Callable[[Part], Shard]) -> dict[str, list[Shard]]:
        """The shards of each key; those at the same place are equally long. `parts` is told the lines taken of each."""
        shards: dict[str, list[Shard]] = {key: [] for key in parts}
        wanted = self._most_lines
        for place in range(len(next(iter(parts.values())))):
            for key, found in parts.items():
                found[place] = found[place]._replace(wanted=wanted)
                shards[key].append(index(found[place]))
            latest = [found[-1] for found in shards.values()]
            _check_sizes(latest, wanted)
            if wanted is not None and (wanted := wanted - latest[0].size) == 0:
                break
        return shards

    def index(self, part: Part) -> Shard:
        if part.key == ScoreFile.key:
            return self._records(ScoreFile(), part.sources[0], part.wanted)
        match format := self._format:
            case FileFormat(files_are_documents=False) if part.key != "path_align":
                return self._records(format, part.sources[0], part.wanted)
            case FileFormat() if part.key != "path_align":
                return self._documents(format, part.sources)
            case InlineFormat() if part.key != "path_align":
                return self._inline(format)
        return self._lines(part.sources[0], part.wanted)

    def cached(self, part: Part) -> Shard | None:
        """The shard, if it needs no indexing."""
        other = copy(self)
        other._only_cached = True
        try:
            return other.index(part)
        except _NotCached:
            return None

    def again(self, part: Part, shard: Shard) -> Shard:
        """The shard from its files as they are now, in the cache. It is an error if they give other lines."""
        other = copy(self)
        other._expected, other.strict = shard, False  # a new bad line is a change like any other
        return other.index(part._replace(sources=[self._finder.again(source) for source in part.sources]))

    def _one_by_one(self, paths: list[str]) -> list[list[ByteSource]]:
        return [[source] for source in self._finder.find(paths)]

    def _lines(self, source: ByteSource, wanted: int | None) -> Shard:
        def write(writer: EntryWriter) -> None:
            head, chunks = self._finder.open(source)
            in_place_from = None
            if source.extent and is_plain(head):
                in_place_from = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
            elif wanted is None:
                writer.expect(source.size)
            shard = ShardWriter(writer, self.strict)
            blocks = scan(as_utf8(chunks, source.label), source.label, self._longest, wanted)
            shard.add_lines(blocks, source.label, in_place_from)
            source.check()
            shard.finish()

        entry = self._get(("lines", source.place, self._longest, wanted), source.state, source.label, write)
        if entry.notes["in_place"] and source.extent:
            return Shard(source.label, entry, source.extent.file, source.extent.start, source.origin)
        return Shard(source.label, entry, entry, 0, source.origin)

    def _records(self, format: FileFormat, source: ByteSource, wanted: int | None) -> Shard:
        def write(writer: EntryWriter) -> None:
            writer.expect(0 if wanted else source.size // 4)  # the fields that are left out need no room
            is_scores = isinstance(format, ScoreFile)
            shard = ShardWriter(writer, self.strict, numbers=1) if is_scores else self._record_writer(writer)
            OpenSource(self._finder, source, self._longest, wanted, writer).write_to(shard, format)
            source.check()
            shard.finish()

        subject = (format.key, format.model_dump(exclude=set(format.paths)), source.place, self._longest, wanted)
        entry = self._get(subject, source.state, source.label, write)
        return Shard(source.label, entry, entry, 0, source.origin, format.unit)

    def _documents(self, format: FileFormat, sources: list[ByteSource]) -> Shard:
        most = self._most_lines
        label = sources[0].label + (f" and {len(sources) - 1:,} more" if len(sources) > 1 else "")

        def write(writer: EntryWriter) -> None:
            writer.expect(0 if most else sum(source.size for source in sources))
            shard, labels = self._record_writer(writer), []
            with progress(f"Reading {label}", None, "documents") as advance:
                for number, document in enumerate(self._finder.documents(sources)):
                    labels.append(document.label)
                    wanted = most and most - shard.size
                    OpenSource(self._finder, document, self._longest, wanted, writer).write_to(shard, format, number)
                    if shard.size == most:
                        break
                    advance(1)
            writer.append("documents", json.dumps(labels).encode())
            for source in sources:
                source.check()
            shard.finish()

        subject = (format.key, format.model_dump(), sources[0].place, self._longest, most)
        entry = self._get(subject, [(source.place, source.state) for source in sources], label, write)
        origins = {source.origin for source in sources}
        return Shard(label, entry, entry, 0, origins.pop() if len(origins) == 1 else None, format.unit)

    def _inline(self, format: InlineFormat) -> Shard:
        """These records go through the cache too, so that producers map them like any others."""

        def write(writer: EntryWriter) -> None:
            shard = self._record_writer(writer)
            shard.add_records(format.records(self._longest), format.label, format.unit, self._most_lines)
            shard.finish()

        digest = xxhash.xxh3_128_hexdigest(json.dumps(format.model_dump()).encode())
        subject = (format.key, digest, self._longest, self._most_lines)
        entry = self._get(subject, None, format.about(self._most_lines), write)
        return Shard(format.label, entry, entry, 0, unit=format.unit)

    def _record_writer(self, writer: EntryWriter) -> ShardWriter:
        return ShardWriter(writer, self.strict, self._format.sides, self._numbers, self._format.running)

    def _get(self, subject: object, state: object, about: str, write: Write) -> Entry:
        state = (state, revision) if (revision := self._format.revision) else state
        if self._expected:
            return self._get_again(subject, state, about, write, self._expected)
        if self._passing:
            entry = self._counted(subject, state, about, write)
        else:
            entry = self._from_cache(subject, state, about, write, Terms())
            if not isinstance(self._format, InlineFormat):  # which no other process could make again
                entry.spare_map()
        if self.strict and entry.notes["fault"]:  # indexed for a corpus that skips bad lines
            raise bad_line(entry.notes["fault"])
        return entry

    def _from_cache(self, subject: object, state: object, about: str, write: Write, terms: Terms) -> Entry:
        if not self._only_cached:
            return self.cache.get(subject, state, about, write, terms)
        if entry := self.cache.find(self.cache.path(subject, state, terms.shelf), about):
            return entry
        raise _NotCached

    def _counted(self, subject: object, state: object, about: str, write: Write) -> Entry:
        """An entry that need not be in the cache: its notes are kept apart, and outlive it."""
        path = self.cache.path(subject, state)

        def count(writer: EntryWriter) -> None:
            entry = self.cache.find(path, about) if self.cache.limit else self.cache.get(subject, state, about, write)
            if entry is None:  # under a limit, the text would be pushed out by that of the next shards
                write(counter := writer.counter(about))
                counter.finish()
            writer.notes["counts"] = entry.notes if entry else counter.notes

        if self.cache.verify:
            self.cache.find(path, about)
        counts = self._from_cache(subject, state, f"the counts of {about}", count, Terms(COUNTS))
        return Entry(str(path), counts.notes["counts"])

    def _get_again(self, subject: object, state: object, about: str, write: Write, old: Shard) -> Entry:
        def compare(notes: dict[str, Any]) -> None:
            if not same_lines(notes, old.entry.notes):
                self.cache.path(subject, state, COUNTS).unlink(missing_ok=True)  # the next start counts afresh
                raise changed(about)

        def write_same(writer: EntryWriter) -> None:
            write(writer)
            compare(writer.notes)

        # Waiting for room here would block those who want the same entry, and who may hold that room.
        terms = Terms(size=old.entry.size + old.entry.scratch, patience=0, overdraft=0)
        entry = self.cache.get(subject, state, about, write_same, terms)
        compare(entry.notes)
        return entry


def _check_counts(labels: dict[str, list[str]]) -> None:
    if len({len(found) for found in labels.values()}) > 1:
        counts = [f"{key} names {len(found):,} ({found[0]}{', …' * (len(found) > 1)})" for key, found in labels.items()]
        raise DataError(f"the numbers of files differ: {', '.join(counts)}. Each shard needs its counterpart.")


def _check_sizes(shards: list[Shard], wanted: int | None) -> None:
    first, *others = shards
    for other in others:
        if other.size != first.size:
            sizes = [f"{'at least ' * (shard.size == wanted)}{shard.size:,}" for shard in (first, other)]
            raise DataError(
                f"{first.label} has {sizes[0]} lines but {other.label} has {sizes[1]}. "
                "Line-parallel files must be equally long."
            )
