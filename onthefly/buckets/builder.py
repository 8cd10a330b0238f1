"""Building a bucket of batches from an order: a producer's whole job."""

from dataclasses import replace

import numpy as np

from onthefly.buckets import batching
from onthefly.buckets.bucket import Bucket, Contents, Order
from onthefly.buckets.examples import COPY_PADDING, Examples, copy_ids
from onthefly.buckets.packing import pack, packed_side
from onthefly.buckets.pipeline import Pipeline
from onthefly.buckets.plan import Plan
from onthefly.buckets.unknown import UnknownCheck
from onthefly.chain.chunk import Chunk
from onthefly.chain.location import Location
from onthefly.chain.tally import Tally
from onthefly.config.schema import Split
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import key_of
from onthefly.tokens.reserved import BOS
from onthefly.tokens.scheme import Pair
from onthefly.tokens.vocabulary import Vocabulary

EXTRA = "extra."


class Builder:
    def __init__(self, plan: Plan, location: Location | None = None, split: Split = "train") -> None:
        config = plan.config
        self.plan, self.config, self._training = plan, config, split == "train"
        self._names = config.names(split)
        self.pipeline = Pipeline(plan, self._names, split, location)
        src, tgt = plan.vocabs
        encode = src.encoder(self.pipeline.symbols)
        self._encoders = Pair(encode, encode if tgt is src else tgt.encoder(self.pipeline.symbols))
        self._size = config.batch_size if self._training else config.valid_batch_size or config.batch_size
        self._fields = sorted({field for name in self._names for field in config.data[name].fields})
        self._aligned = any(config.data[name].aligned for name in self._names)

    def __call__(self, order: Order) -> Bucket:
        tally = Tally()
        check = UnknownCheck(self.plan, self.pipeline.symbols) if order.check_unknown and self._training else None
        parts = []
        for name, (start, stop) in order.spans.items():
            with tally.timing("drawing"):
                units, epochs = self.pipeline.draw(name, order.seed, start, stop)
            for chunk in self.pipeline.chunks(name, order.stage, order.seed, units, epochs, tally):
                with tally.timing("the vocabulary"):
                    chunk = self.fitting(name, chunk, tally)
                    parts.append(self.encode(name, chunk, tally))
                if check:
                    check.add(chunk, parts[-1], self.pipeline.chains[name][order.stage].schemes)
        if check:
            check.judge()
        if not any(map(len, parts)):
            return Bucket({}, Contents(Ragged.empty(0), np.empty(0, np.int32), np.empty(0, np.int64), tally))
        with tally.timing("batching"):
            examples = Examples.concatenate(parts)
            parts.clear()
            return self._batch(examples, key_of(order.seed, repr(order.spans)), tally)

    def fitting(self, name: str, chunk: Chunk, tally: Tally) -> Chunk:
        """In validation an example that is too wide goes alone instead."""
        config = self.config
        limits = [config.pack] * bool(config.pack) + [self._size] * (config.batch_type == "tokens")
        if not self._training or not limits:
            return chunk
        target = chunk.tgt if config.has_target else chunk.src
        fits = np.maximum(chunk.src.lengths, target.lengths + 2) <= min(limits)
        reason = "longer than pack" if min(limits) == config.pack else "longer than batch_size"
        tally.add(len(chunk) - fits.sum(), name, "dropped", reason)
        return chunk.keep(fits)

    def encode(self, name: str, chunk: Chunk, tally: Tally) -> Examples:
        vocabs = self.plan.vocabs
        words = {"src": chunk.src, "tgt": chunk.tgt} if self.config.has_target else {"tgt": chunk.src}
        sides = {}
        for side, encode, vocabulary in zip(("src", "tgt"), self._encoders, vocabs, strict=True):
            if side in words:
                sides[side] = Ragged(encode(words[side].values), words[side].offsets)
                tally.add(np.count_nonzero(sides[side].values == vocabulary.unk), name, "unknown")
        sides["tgt"] = sides["tgt"].framed([start_id(vocabs.tgt, self.config.decoder_start_token)], [vocabs.tgt.eos])
        if self.config.dynamic_dict:
            sides["src_copy"], sides["tgt_copy"] = copy_ids(chunk.src, chunk.tgt, len(self.pipeline.symbols))
        if self._aligned:
            sides["align"] = Ragged.empty(len(chunk)) if chunk.links is None else chunk.alignment()
        corpus = np.full(len(chunk), self._names.index(name), np.int32)
        columns = {"corpus": corpus, "line": chunk.line, "epoch": chunk.epoch, "key": chunk.random.keys}
        columns |= {EXTRA + key: chunk.fields.get(key, np.full(len(chunk), np.nan)) for key in self._fields}
        return Examples(sides, columns)

    def _batch(self, examples: Examples, key: int, tally: Tally) -> Bucket:
        config = self.config
        rows, members = _packed(examples, config.pack) if config.pack else (examples, None)
        by_tokens = config.batch_type == "tokens"
        batches = batching.cut(*rows.lengths(), rows.columns["key"], self._size, by_tokens, config.batch_size_multiple)
        if self._training:
            batches = batching.shuffled(batches, key)
        lengths = np.add(*examples.lengths())
        arrays = self._arrays(rows, batches)
        held = batches  # the examples of each batch
        if members is not None:
            ordered = members.select(batches.values)
            held = Ragged(ordered.values, ordered.offsets[batches.offsets])
            table = [np.repeat(batches.positions(), ordered.lengths)]
            table += [examples.columns[name][held.values] for name in ("corpus", "line", "epoch")]
            arrays["members"] = Ragged(np.stack(table, axis=1).ravel(), held.offsets * len(table))
        tokens = lengths[held.values].astype(np.int32)
        cells = np.sum([arrays[side].lengths for side in ("src", "tgt") if side in arrays], axis=0)
        return Bucket(arrays, Contents(held.with_values(examples.columns["corpus"][held.values]), tokens, cells, tally))

    def _arrays(self, rows: Examples, batches: Ragged) -> dict[str, Ragged]:
        """Takes the sides out of `rows` one by one, so that a bucket is never in memory twice."""
        src, tgt = self.plan.vocabs
        fills = {"src": src.pad, "tgt": tgt.pad, "src_copy": COPY_PADDING, "tgt_copy": COPY_PADDING}
        sides, columns = rows.sides, {name: column for name, column in rows.columns.items() if name != "key"}
        columns |= {f"{side}_lengths": sides[side].lengths for side in ("src", "tgt") if side in sides}
        arrays = {name: batches.with_values(column[batches.values]) for name, column in columns.items()}
        if self._aligned:
            arrays["align"] = _alignment_table(sides.pop("align"), batches)
        return {name: batching.padded(sides.pop(name), batches, fills.get(name, 0)) for name in list(sides)} | arrays


def start_id(vocabulary: Vocabulary, token: str) -> int:
    return vocabulary.bos if token == BOS else vocabulary.ids.get(token, vocabulary.eos)


def _packed(examples: Examples, length: int) -> tuple[Examples, Ragged]:
    """Packed rows, each named after its first example, and the examples of each."""
    src, tgt = (np.minimum(lengths, length) for lengths in examples.lengths())
    members = pack(src, tgt, examples.columns["key"], length)
    sides: dict[str, Ragged] = {}
    for name, side in examples.sides.items():
        sides[name], sides[f"{name}_segments"], sides[f"{name}_positions"] = packed_side(side, members)
    first = members.values[members.offsets[:-1]]
    return replace(examples, sides=sides, columns={name: c[first] for name, c in examples.columns.items()}), members


def _alignment_table(links: Ragged, batches: Ragged) -> Ragged:
    """For each batch, (row, target position after the start token, source position) for each link."""
    ordered = links.select(batches.values)
    row: Array = np.repeat(batches.positions(), ordered.lengths // 2)
    table = np.stack([row, ordered.values[1::2] + 1, ordered.values[::2]], axis=1)
    return Ragged(table.ravel(), ordered.offsets[batches.offsets] // 2 * 3)
