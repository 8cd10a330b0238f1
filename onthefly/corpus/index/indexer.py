"""From a corpus's keys to its indexed shards, by way of the cache."""

import codecs
import json
from collections.abc import Callable
from functools import partial

import xxhash

from onthefly.corpus.cache.entry import Entry, EntryWriter
from onthefly.corpus.cache.folder import Cache
from onthefly.corpus.formats.format import FileFormat, InlineFormat, LineFormat
from onthefly.corpus.index.opening import OpenSource
from onthefly.corpus.index.scan import scan
from onthefly.corpus.index.shard import Shard, bad_line
from onthefly.corpus.index.writer import ShardWriter
from onthefly.corpus.options import CorpusFiles, ReadOptions
from onthefly.corpus.sources.compression import as_utf8, is_plain
from onthefly.corpus.sources.paths import Finder
from onthefly.corpus.sources.source import ByteSource
from onthefly.errors import DataError
from onthefly.progress import progress

Index = Callable[[ByteSource, int | None], Shard]  # given a file, and the most lines to take from it


class Indexer:
    def __init__(self, files: CorpusFiles, options: ReadOptions) -> None:
        self.cache = Cache(options.cache_dir)
        self.strict = (files.bad_lines or options.bad_lines) == "error"
        self._format, self._numbers = files.format.inheriting(options.model_extra or {}), len(files.fields)
        self._links = {"path_align": (files.path_align, self._lines)} if files.path_align else {}
        self._most_lines, self._longest = files.max_lines, options.max_line_bytes
        self._finder = Finder(self.cache, options.max_unpacked_bytes)

    def shards(self) -> dict[str, list[Shard]]:
        """For each key that names text, its shards. Those at the same place in the lists are equally long."""
        match format := self._format:
            case LineFormat():
                return self._side_by_side({key: (paths, self._lines) for key, paths in format.paths.items()})
            case FileFormat(files_are_documents=False):
                index = partial(self._records, format)
                return self._side_by_side({key: (paths, index) for key, paths in format.paths.items()})
            case FileFormat():
                return self._alone(self._documents(format))
            case InlineFormat():
                return self._alone(self._inline(format))
        raise TypeError(f"the format {format.key} must be a FileFormat, a LineFormat or an InlineFormat")

    def _alone(self, shard: Shard) -> dict[str, list[Shard]]:
        """A corpus of one shard, with any alignments."""
        shards = {self._format.key: [shard]} | self._side_by_side({})
        _check_counts({key: [shard.label for shard in found] for key, found in shards.items()})
        _check_sizes([found[0] for found in shards.values()], self._most_lines)
        return shards

    def _side_by_side(self, texts: dict[str, tuple[list[str], Index]]) -> dict[str, list[Shard]]:
        """A shard for each file in the paths of these keys, and of any alignments."""
        texts = texts | self._links
        sources = {key: self._finder.find(paths) for key, (paths, _) in texts.items()}
        _check_counts({key: [source.label for source in found] for key, found in sources.items()})
        shards: dict[str, list[Shard]] = {key: [] for key in sources}
        wanted, count = self._most_lines, max(map(len, sources.values()), default=0)
        with progress("Indexing shards", count, "shards") as advance:
            for place in range(count):
                for key, (_, index) in texts.items():
                    shards[key].append(index(sources[key][place], wanted))
                latest = [found[-1] for found in shards.values()]
                _check_sizes(latest, wanted)
                if wanted is not None and (wanted := wanted - latest[0].size) == 0:
                    break
                advance(1)
        return shards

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
            shard = self._record_writer(writer)
            OpenSource(self._finder, source, self._longest, wanted).write_to(shard, format)
            source.check()
            shard.finish()

        subject = (format.key, format.model_dump(exclude=set(format.paths)), source.place, self._longest, wanted)
        entry = self._get(subject, source.state, source.label, write)
        return Shard(source.label, entry, entry, 0, source.origin, format.unit)

    def _documents(self, format: FileFormat) -> Shard:
        sources, most = self._finder.find(getattr(format, format.key)), self._most_lines
        label = sources[0].label + (f" and {len(sources) - 1:,} more" if len(sources) > 1 else "")

        def write(writer: EntryWriter) -> None:
            writer.expect(0 if most else sum(source.size for source in sources))
            shard, labels = self._record_writer(writer), []
            with progress(f"Reading {label}", None, "documents") as advance:
                for number, document in enumerate(self._finder.documents(sources)):
                    labels.append(document.label)
                    wanted = most and most - shard.size
                    OpenSource(self._finder, document, self._longest, wanted).write_to(shard, format, number)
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

    def _get(self, subject: object, state: object, about: str, write: Callable[[EntryWriter], None]) -> Entry:
        entry = self.cache.get(
            subject, (state, revision) if (revision := self._format.revision) else state, about, write
        )
        if self.strict and entry.notes["fault"]:  # indexed for a corpus that skips bad lines
            raise bad_line(entry.notes["fault"])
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
