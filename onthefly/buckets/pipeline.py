"""From positions in a corpus to transformed examples."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from onthefly.buckets.draw import draw
from onthefly.buckets.recipe import Recipe, digest
from onthefly.buckets.windows import Windows
from onthefly.chain.chain import Chain, finished
from onthefly.chain.chunk import Chunk
from onthefly.chain.location import Location
from onthefly.chain.step import distinct
from onthefly.chain.tally import Tally
from onthefly.chain.text import to_words
from onthefly.chain.transform import Context, Joiner, Mode
from onthefly.corpus.corpus import Lines
from onthefly.corpus.screening.drops import DropTable
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random, key_of
from onthefly.tokens.scheme import UNSEGMENTED, Pair
from onthefly.tokens.symbols import Symbols
from onthefly.tokens.vocabulary import Vocabulary

CHUNK_LINES = 4096  # few enough that a chunk's arrays stay in the processor's cache
CHUNK_BYTES = 2 << 20  # of text, on average
Run = Callable[[Chunk, Tally], Iterator[tuple[str, Chunk]]]  # as `Chain.run`


class Pipeline:
    """One process's means of making examples of some corpora. Its tables and caches never influence them.

    A corpus is a sequence of *units*: its lines, or the groups that its chain's joiner makes of them.
    """

    def __init__(
        self,
        recipe: Recipe,
        names: list[str],
        mode: Mode,
        vocabs: Pair[Vocabulary] | None = None,
        location: Location | None = None,
    ) -> None:
        self.recipe, self.mode, self._location = recipe, mode, location or Location()
        self.symbols = Symbols(recipe.reserved)
        config = recipe.config
        context = Context(mode, self.symbols, recipe.assets, UNSEGMENTED, vocabs, config.has_target)
        context = replace(context, location=self._location, specials=config.default_specials)
        context = replace(context, start_token=config.decoder_start_token, language_model=not config.has_target)
        self.chains: dict[str, list[Chain]] = {}
        for name in names:
            skips, stages = (config.data[name].bad_lines or config.bad_lines) == "skip", recipe.steps[name]
            own = replace(context, frame=sum(recipe.frame(name)), skips_bad_lines=skips)
            made = {id(steps): Chain(name, steps, own) for steps in distinct(stages)}
            self.chains[name] = [made[id(steps)] for steps in stages]
        self.symbols.keep()
        self._drops = DropTable(recipe.drops, list(self.chains))
        self._groups: dict[str, Array | None] = {}
        self._windows: dict[tuple[str, int], Windows] = {}

    @property
    def location(self) -> Location:
        return self._location

    def size(self, name: str) -> int:
        """The units in one epoch."""
        groups = self.groups(name)
        return self.recipe.corpora[name].size if groups is None else len(groups) - 1

    def chunk_size(self, name: str) -> int:
        """The units that are transformed at one time."""
        return _fitting_a_chunk(self.size(name), self.recipe.corpora[name].text_bytes)

    def groups(self, name: str) -> Array | None:
        """The first row of each group, and the number of rows; or None if the corpus's lines are not joined."""
        if name not in self._groups:
            joiner, steps = self.chains[name][0].joiner, self.recipe.steps[name][0]
            self._groups[name] = None
            if joiner is not None:
                config = self.recipe.config
                sides = config.is_reversed(name), self.chains[name][0].reads_pairs
                key = digest([steps[0].name, steps[0].values, *sides, *self.recipe.drop_states(name)])
                self._groups[name] = self.recipe.corpora[name].table(key, lambda: self._group_starts(name, joiner))
        return self._groups[name]

    def draw(self, name: str, seed: int, start: int, stop: int) -> tuple[Array, Array]:
        """The unit and the epoch at each position. Only training is shuffled."""
        config, size = self.recipe.config, self.size(name)
        epochs, units = np.divmod(np.arange(start, stop), size)
        if self.mode == "train" and (corpus := self.recipe.corpora[name]).window:
            if (name, seed) not in self._windows:
                shuffled = config.data[name].shuffle
                self._windows[name, seed] = Windows(corpus, seed if shuffled else None, config.shuffle_block)
            units = self._windows[name, seed].rows(start, stop)
            self._windows[name, seed].fetch_after(start, stop, config.epochs)
        elif self.mode == "train" and config.data[name].shuffle:
            units = draw(seed, name, size, start, stop, config.shuffle_block)
        return units, epochs

    def chunks(self, name: str, stage: int, seed: int, units: Array, epochs: Array, tally: Tally) -> Iterator[Chunk]:
        """The finished examples. The symbols of one chunk are valid until the next is asked for."""
        size = self.chunk_size(name)
        for first in range(0, len(units), size):
            part = slice(first, first + size)
            yield finished(self.run(name, stage, seed, units[part], epochs[part], tally))

    def run(
        self, name: str, stage: int, seed: int, units: Array, epochs: Array, tally: Tally
    ) -> Iterator[tuple[str, Chunk]]:
        """The examples of these units as they were read, after each transform, and as they go on to be batched."""
        self.symbols.trim()
        self._location.place = name, ""
        tally.add(len(units), name, "lines")
        chain, groups = self.chains[name][stage], self.groups(name)
        rows, offsets = units, None
        if groups is not None:
            members = rows_between(groups[units], groups[units + 1])
            rows, epochs, offsets = members.values, np.repeat(epochs, members.lengths), members.offsets
        yield from self.after_reading(chain, chain.run, *self._read(chain, seed, rows, epochs, tally), offsets, tally)

    def after_reading(
        self, chain: Chain, run: Run, lines: Chunk, skipped: Array, offsets: Array | None, tally: Tally
    ) -> Iterator[tuple[str, Chunk]]:
        """The part of `run` that follows reading. `offsets` has the groups of lines, if the chain joins them."""
        if offsets is None:
            chunk = lines.keep(~skipped)
            yield "read", chunk
        else:
            yield "read", lines
            joined = chain.join(lines, offsets, tally)
            text = Pair(*(_joined_text(side, offsets) for side in lines.text))
            chunk = replace(joined, text=text, source=np.searchsorted(offsets, joined.source, "right") - 1)
            usable = Ragged(skipped, offsets).sum(~skipped) > 0
            chunk = chunk.keep(usable[chunk.source])  # or they would count as empty too
            yield chain.transforms[0][0], chunk
        yield from self._transform(chain, run, chunk, tally)

    def transform(self, name: str, stage: int, chunk: Chunk, tally: Tally) -> Iterator[tuple[str, Chunk]]:
        """The part of `run` that follows reading and joining."""
        chain = self.chains[name][stage]
        return self._transform(chain, chain.run, chunk, tally)

    def _transform(self, chain: Chain, run: Run, chunk: Chunk, tally: Tally) -> Iterator[tuple[str, Chunk]]:
        config, name = self.recipe.config, chain.corpus
        chunk = self._without_empty(name, chunk, tally, chain.reads_pairs, fatal=config.skip_empty_level == "error")
        for label, chunk in run(chunk, tally):  # noqa: B020
            yield label, chunk
        chunk = self._without_empty(name, chunk, tally, config.has_target, fatal=False)
        cut = chunk.truncated(config.src_seq_length_trunc, config.tgt_seq_length_trunc)
        if cut.tokens < chunk.tokens:
            shorter = (cut.src.lengths < chunk.src.lengths) | (cut.tgt.lengths < chunk.tgt.lengths)
            tally.add_each(shorter, cut.owners(name), "truncated")
        if chain.masked and config.src_seq_length_trunc and cut.src.origin is not None:
            learns = cut.src.sum(cut.src.origin == 1) > 0
            tally.add_each(~learns, cut.owners(name), "dropped", "nothing to learn within src_seq_length_trunc")
            cut = cut.keep(learns)
        yield "final", cut

    def from_text(self, chain: Chain, seed: int, text: Pair[Ragged], line: Array, epoch: Array) -> Chunk:
        """Lines of UTF-8 for a chain, keyed as those lines of its corpus are."""
        return _split(chain, _keys(seed, chain.corpus, len(line)), text, line, epoch)

    def from_lines(
        self,
        chain: Chain,
        keys: Array,
        lines: Lines,
        rows: Array,
        epochs: Array,
        tally: Tally,
        corpus: Array | None = None,
    ) -> tuple[Chunk, Array]:
        """The chunk of these lines, and which of them cannot be used. Those are empty, and are counted here.

        `keys` has the key of each line's corpus, and `corpus` its number if they are of several.
        """
        if dropped := self._drops.look_up(chain.corpus if corpus is None else corpus, rows):
            lines = lines.without(dropped)
        with tally.timing("splitting words"):
            text = Pair(lines.src, lines.src if lines.tgt is None else lines.tgt)
            reverse = self.recipe.config.is_reversed(chain.corpus)
            chunk = _split(chain, keys, text.swapped() if reverse else text, rows + 1, epochs)
        if lines.links is not None:
            chunk = chunk.with_links(lines.links)
            chunk = replace(chunk, links=chunk.swapped().links) if reverse else chunk
        chunk, skipped = replace(chunk, fields=lines.fields, corpus=corpus), np.zeros(len(chunk), bool)
        for reason, chosen in lines.skipped.items():
            tally.add_each(chosen, chunk.owners(chain.corpus), "dropped", reason)
            skipped |= chosen
        return chunk, skipped

    def _read(self, chain: Chain, seed: int, rows: Array, epochs: Array, tally: Tally) -> tuple[Chunk, Array]:
        with tally.timing("reading"):
            lines = self.recipe.corpora[chain.corpus].read(rows, raw=chain.keeps_whitespace)
        return self.from_lines(chain, _keys(seed, chain.corpus, len(rows)), lines, rows, epochs, tally)

    def _without_empty(self, name: str, chunk: Chunk, tally: Tally, pairs: bool, fatal: bool) -> Chunk:
        filled = chunk.src.lengths > 0
        if pairs:
            filled &= chunk.tgt.lengths > 0
        if fatal and not filled.all():
            where = self.recipe.corpora[name].where(int(chunk.line[~filled][0]) - 1)
            raise DataError(f'corpus "{name}": {where} has an empty side. Remove it, or set skip_empty_level: warning.')
        tally.add_each(~filled, chunk.owners(name), "dropped", "empty")
        return chunk.keep(filled)

    def _group_starts(self, name: str, joiner: Joiner) -> Iterator[Array]:
        """Groups depend on neither the seed nor the corpus's name, so the cache can keep them."""
        size = self.recipe.corpora[name].size
        step = _fitting_a_chunk(size, self.recipe.corpora[name].text_bytes)

        def blocks() -> Iterator[Chunk]:
            for first in range(0, size, step):
                self.symbols.trim()
                rows = np.arange(first, min(size, first + step))
                chunk, _ = self._read(self.chains[name][0], 0, rows, np.zeros_like(rows), Tally())
                chunk = chunk.with_sides(to_words(chunk.src, self.symbols), to_words(chunk.tgt, self.symbols))
                yield replace(chunk, source=rows, random=Random.from_key(key_of("groups"), rows))

        yield from joiner.group_starts(blocks())
        yield np.array([size])


def rows_between(starts: Array, stops: Array) -> Ragged:
    """The rows of each group."""
    rows = Ragged.from_lengths(np.repeat(starts, stops - starts), stops - starts)
    return rows.with_values(rows.values + rows.positions())


def _keys(seed: int, name: str, count: int) -> Array:
    return np.full(count, key_of(seed, name), np.uint64)


def _split(chain: Chain, keys: Array, text: Pair[Ragged], line: Array, epoch: Array) -> Chunk:
    """A side that is both is split once."""
    src = chain.side_of(text.src)
    tgt = Ragged.empty(len(src))
    if chain.reads_pairs:
        tgt = src if text.tgt is text.src else chain.side_of(text.tgt)
    return Chunk(src, tgt, line, epoch, Random(keys).child(epoch).child(line), np.arange(len(src)), text, {})


def _fitting_a_chunk(units: int, text_bytes: int) -> int:
    return max(1, min(CHUNK_LINES, CHUNK_BYTES * units // max(1, text_bytes)))


def _joined_text(lines: Ragged, offsets: Array) -> Ragged:
    """The lines of each group with spaces between them."""
    spaced = lines.framed([], [ord(" ")])
    edges = spaced.offsets[offsets]
    return spaced.slices(edges[:-1], np.diff(edges) - 1)
