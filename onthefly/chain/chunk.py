"""The examples that a transform works on at one time."""

from dataclasses import dataclass, replace

import numpy as np

from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import Pair, SideName


@dataclass(frozen=True, eq=False)
class Chunk:
    """Examples of one corpus or, for a built-in transform, of several.

    Where there is no target, as in a language model, `tgt` has empty rows.
    """

    src: Ragged  # int32 symbols, or text; see `text.py`
    tgt: Ragged
    line: Array  # int64 [examples], from 1
    epoch: Array  # int64 [examples], from 0
    random: Random  # the keys from which the chain makes each transform's own
    source: Array  # int64 [examples]: each example's row in `text`, and in whatever else was read
    text: Pair[Ragged]  # the lines as they were read, in UTF-8
    fields: dict[str, Array]  # numeric fields, [examples] each
    links: Ragged | None = None  # alignments: (source origin, target origin) in turn; see `Ragged.origin`
    corpus: Array | None = None  # int64 [examples], only if they are of several corpora: the number of each one's

    def __len__(self) -> int:
        return len(self.line)

    @property
    def tokens(self) -> int:
        return len(self.src.values) + len(self.tgt.values)

    def owners(self, name: str) -> str | Array:
        """What a tally counts these examples for, given the corpus that they are of if there is only one."""
        return name if self.corpus is None else self.corpus

    def side(self, name: SideName) -> Ragged:
        return self.src if name == "src" else self.tgt

    def with_sides(self, src: Ragged | None = None, tgt: Ragged | None = None) -> "Chunk":
        return replace(self, src=self.src if src is None else src, tgt=self.tgt if tgt is None else tgt)

    def with_rows(self, rows: Array, new: "Chunk") -> "Chunk":
        """With the sides and the links of example `rows[i]` from example `i` of `new`."""
        links = None if self.links is None or new.links is None else self.links.with_rows(rows, new.links)
        return replace(self, src=self.src.with_rows(rows, new.src), tgt=self.tgt.with_rows(rows, new.tgt), links=links)

    def with_links(self, links: Ragged) -> "Chunk":
        """With alignments between the tokens as they are now."""
        src, tgt = (replace(side, origin=side.positions().astype(np.int32)) for side in (self.src, self.tgt))
        return replace(self, src=src, tgt=tgt, links=links)

    def swapped(self) -> "Chunk":
        links = (
            None if self.links is None else self.links.with_values(self.links.values.reshape(-1, 2)[:, ::-1].ravel())
        )
        return replace(self, src=self.tgt, tgt=self.src, text=self.text.swapped(), links=links)

    def select(self, rows: Array) -> "Chunk":
        """The examples with these numbers."""
        return Chunk(
            self.src.select(rows),
            self.tgt.select(rows),
            self.line[rows],
            self.epoch[rows],
            self.random.select(rows),
            self.source[rows],
            self.text,
            {name: values[rows] for name, values in self.fields.items()},
            None if self.links is None else self.links.select(rows),
            None if self.corpus is None else self.corpus[rows],
        )

    def keep(self, wanted: Array) -> "Chunk":
        """The examples where `wanted` is true."""
        return self if wanted.all() else self.select(np.flatnonzero(wanted))

    def truncated(self, src_length: int, tgt_length: int) -> "Chunk":
        """With no more than so many tokens on each side, where 0 is no limit."""
        src, tgt = (
            side.slices(side.offsets[:-1], np.minimum(side.lengths, length)) if length else side
            for side, length in ((self.src, src_length), (self.tgt, tgt_length))
        )
        return self.with_sides(src, tgt)

    def children(self, counts: Array, src: Ragged, tgt: Ragged) -> "Chunk":
        """Example `i` replaced by `counts[i]` new ones, each with noise of its own from here on."""
        family = Ragged.from_lengths(np.repeat(np.arange(len(self)), counts), counts)
        none = Ragged.empty(len(self))
        copies = self.with_sides(none, none).select(family.values)
        numbers = family.positions()
        # The first child keeps its parent's key, so a transform that splits nothing reseeds nothing.
        keys = np.where(numbers == 0, copies.random.keys, copies.random.child(numbers).keys)
        return replace(copies, src=src, tgt=tgt, random=Random(keys))

    def alignment(self) -> Ragged:
        """For each example, (source position, target position) in turn, for the tokens as they are now."""
        assert self.links is not None
        example = self.links.rows()[::2]
        src = _descendants(self.src, example, self.links.values[::2])
        tgt = _descendants(self.tgt, example, self.links.values[1::2])
        return _all_pairs(src, tgt, self.links)

    def regrouped(self, src: Ragged, tgt: Ragged, in_src: Ragged, in_tgt: Ragged) -> "Chunk":
        """With other tokens for the same text, and the links made anew, since a token can have only one origin.

        `in_src` and `in_tgt` have a row for each old token: the positions of the new ones that it has gone into.
        """
        links = self.alignment()
        rows = links.rows()[::2]
        sources = in_src.select(self.src.offsets[rows] + links.values[::2])
        pairs = _all_pairs(sources, in_tgt.select(self.tgt.offsets[rows] + links.values[1::2]), links)
        return self.with_sides(src, tgt).with_links(_distinct_links(pairs, src))

    def unused_origin(self) -> int:
        """A word number above those of all tokens and links. Which one it is never shows in an alignment."""
        in_use = (self.src.origin, self.tgt.origin, None if self.links is None else self.links.values)
        return 1 + max((int(numbers.max(initial=0)) for numbers in in_use if numbers is not None), default=0)


def _all_pairs(src: Ragged, tgt: Ragged, links: Ragged) -> Ragged:
    """Each link replaced by all pairs of a position in its row of `src` and one in its row of `tgt`."""
    sizes = src.lengths * tgt.lengths
    pairs = Ragged.from_lengths(np.repeat(np.arange(len(sizes)), sizes), sizes)
    link = pairs.values
    i, j = np.divmod(pairs.positions(), tgt.lengths[link])
    values = np.stack([src.values[src.offsets[link] + i], tgt.values[tgt.offsets[link] + j]], axis=1)
    return Ragged(values.ravel(), 2 * pairs.offsets[links.offsets // 2])


def _distinct_links(links: Ragged, src: Ragged) -> Ragged:
    """Each row's links in ascending order, and each once."""
    keys = np.sort(((src.offsets[links.rows()[::2]] + links.values[::2]) << 32) + links.values[1::2])
    keys = keys[np.diff(keys, prepend=-1) > 0]
    values = np.stack([src.positions()[keys >> 32], keys & 0xFFFFFFFF], axis=1).ravel().astype(np.int32)
    return Ragged(values, 2 * np.searchsorted(keys, src.offsets << 32))


def _descendants(side: Ragged, example: Array, word: Array) -> Ragged:
    """For each word of an example, the positions of the tokens that came from it."""
    assert side.origin is not None
    keys = (side.rows() << 32) + side.origin
    order = np.argsort(keys, kind="stable")
    first, last = (np.searchsorted(keys[order], (example << 32) + word, end) for end in ("left", "right"))
    return Ragged(side.positions()[order].astype(np.int32), side.offsets).slices(first, last - first)
