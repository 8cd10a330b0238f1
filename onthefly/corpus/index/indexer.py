"""From a corpus's keys to its indexed shards, by way of the cache."""

import codecs
import json
from collections.abc import Callable, Iterator
from itertools import islice

import xxhash

from onthefly.corpus.cache.entry import Entry, EntryWriter
from onthefly.corpus.cache.folder import Cache
from onthefly.corpus.formats.records import Record, has_header, json_records, string_records, tsv_records
from onthefly.corpus.formats.running_text import text_records
from onthefly.corpus.formats.scan import scan
from onthefly.corpus.index.shard import Shard, ShardWriter, bad_line
from onthefly.corpus.options import CorpusFiles, ReadOptions
from onthefly.corpus.sources.compression import as_utf8, is_plain
from onthefly.corpus.sources.paths import Finder
from onthefly.corpus.sources.source import ByteSource
from onthefly.errors import DataError
from onthefly.progress import progress
from onthefly.wording import counted

_RECORD_KEYS = {"columns", "header", "src_field", "tgt_field", "separator"}


class Indexer:
    def __init__(self, files: CorpusFiles, options: ReadOptions) -> None:
        self.cache = Cache(options.cache_dir)
        self.strict = (files.bad_lines or options.bad_lines) == "error"
        self._files, self._options = files, options
        self._finder = Finder(self.cache, options.max_unpacked_bytes)

    def shards(self) -> dict[str, list[Shard]]:
        """For each key that names text, its shards. Those at the same place in the lists are equally long."""
        files = self._files
        if files.path_txt:
            return {"path_txt": [self._running_text(self._finder.find(files.path_txt))]}
        keys = [key for key in ("path_src", "path_tsv", "path_jsonl", "path_tgt", "path_align") if getattr(files, key)]
        sources = {key: self._finder.find(getattr(files, key)) for key in keys}
        if files.src is None:
            return self._side_by_side(sources)
        shards = {"src": [self._strings([side for side in (files.src, files.tgt) if side is not None])]}
        shards |= self._side_by_side(sources)
        _check_counts({key: [shard.label for shard in found] for key, found in shards.items()})
        _check_sizes([found[0] for found in shards.values()], files.max_lines)
        return shards

    def _side_by_side(self, sources: dict[str, list[ByteSource]]) -> dict[str, list[Shard]]:
        _check_counts({key: [source.label for source in found] for key, found in sources.items()})
        shards: dict[str, list[Shard]] = {key: [] for key in sources}
        wanted, count = self._files.max_lines, max(map(len, sources.values()), default=0)
        with progress("Indexing shards", count, "shards") as advance:
            for place in range(count):
                for key, found in sources.items():
                    index = self._records if key in ("path_tsv", "path_jsonl") else self._lines
                    shards[key].append(index(found[place], wanted))
                latest = [found[-1] for found in shards.values()]
                _check_sizes(latest, wanted)
                if wanted is not None and (wanted := wanted - latest[0].size) == 0:
                    break
                advance(1)
        return shards

    def _lines(self, source: ByteSource, wanted: int | None) -> Shard:
        longest = self._options.max_line_bytes

        def write(writer: EntryWriter) -> None:
            head, chunks = self._finder.open(source)
            in_place_from = None
            if source.extent and is_plain(head):
                in_place_from = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
            elif wanted is None:
                writer.expect(source.size)
            shard = ShardWriter(writer, self.strict)
            blocks = scan(as_utf8(chunks, source.label), source.label, longest, wanted)
            shard.add_lines(blocks, source.label, in_place_from)
            source.check()
            shard.finish()

        entry = self._get(("lines", source.place, longest, wanted), source.state, source.label, write)
        if entry.notes["in_place"] and source.extent:
            return Shard(source.label, entry, source.extent.file, source.extent.start, source.origin)
        return Shard(source.label, entry, entry, 0, source.origin)

    def _records(self, source: ByteSource, wanted: int | None) -> Shard:
        files, longest, header = self._files, self._options.max_line_bytes, has_header(self._files)
        parse = tsv_records if files.path_tsv else json_records

        def write(writer: EntryWriter) -> None:
            writer.expect(0 if wanted else source.size // 4)  # the fields that are left out need no room
            chunks = as_utf8(self._finder.open(source)[1], source.label)
            blocks = scan(chunks, source.label, longest, wanted and wanted + header)
            shard = ShardWriter(writer, self.strict, 1 + files.parallel)
            shard.add_records(parse(blocks, source.label, files), len(files.fields))
            source.check()
            shard.finish()

        recipe = (parse.__name__, files.model_dump(include=_RECORD_KEYS), list(files.fields.values()))
        entry = self._get((recipe, source.place, longest, wanted), source.state, source.label, write)
        return Shard(source.label, entry, entry, 0, source.origin, first_line=1 + header)

    def _running_text(self, sources: list[ByteSource]) -> Shard:
        """All documents in one shard, since there may be far more of them than a process can map."""
        size, wanted = self._files.txt_block_size, self._files.max_lines
        label = sources[0].label + (f" and {len(sources) - 1:,} more" if len(sources) > 1 else "")

        def records(labels: list[str]) -> Iterator[Record]:
            with progress(f"Reading {label}", None, "documents") as advance:
                for document in self._finder.documents(sources):
                    labels.append(document.label)
                    chunks = as_utf8(self._finder.open(document)[1], document.label)
                    yield from text_records(chunks, document.label, len(labels) - 1, size)
                    advance(1)

        def write(writer: EntryWriter) -> None:
            writer.expect(0 if wanted else sum(source.size for source in sources))
            labels: list[str] = []
            shard = ShardWriter(writer, self.strict)
            shard.add_records(islice(records(labels), wanted), numbers=2)
            writer.append("documents", json.dumps(labels).encode())
            for source in sources:
                source.check()
            shard.finish()

        subject = ("running text", self._files.path_txt, sources[0].place, size, wanted)
        entry = self._get(subject, [(source.place, source.state) for source in sources], label, write)
        origins = {source.origin for source in sources}
        return Shard(label, entry, entry, 0, origins.pop() if len(origins) == 1 else None)

    def _strings(self, sides: list[list[str]]) -> Shard:
        """Strings go through the cache too, so that producers map them instead of each receiving a copy."""
        sides, longest = [side[: self._files.max_lines] for side in sides], self._options.max_line_bytes

        def write(writer: EntryWriter) -> None:
            shard = ShardWriter(writer, self.strict, len(sides))
            shard.add_records(string_records(sides, longest), numbers=0)
            shard.finish()

        digest = xxhash.xxh3_128_hexdigest(json.dumps(sides).encode())
        entry = self._get(("strings", digest, longest), None, f"a list of {counted(len(sides[0]), 'line')}", write)
        return Shard("the list", entry, entry, 0)

    def _get(self, subject: object, state: object, about: str, write: Callable[[EntryWriter], None]) -> Entry:
        entry = self.cache.get(subject, state, about, write)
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
