"""Building a bucket of batches from an order: a producer's whole job."""

import logging

import numpy as np

from onthefly.buckets.bucket import Bucket, Contents, Order
from onthefly.buckets.first_look import first_look
from onthefly.buckets.joint import JointPipeline
from onthefly.buckets.pipeline import Pipeline
from onthefly.buckets.plan import Plan
from onthefly.buckets.rows.arrangement import Arrangement
from onthefly.buckets.rows.examples import Examples
from onthefly.buckets.rows.fields import EncodedChunk, computed
from onthefly.buckets.unknown import UnknownCheck
from onthefly.chain.chunk import Chunk
from onthefly.chain.location import Location
from onthefly.chain.tally import Tally
from onthefly.config.schema import Split
from onthefly.config.stream import BatchOptions
from onthefly.config.vocabulary_files import vocabulary_files
from onthefly.corpus.reading import reads_bucket
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import key_of
from onthefly.tokens.scheme import SIDES, Pair, SideName

log = logging.getLogger(__name__)


class Builder:
    """Builds buckets of the corpora of `pipeline`, for training or for validation as its mode says."""

    def __init__(self, plan: Plan, pipeline: Pipeline) -> None:
        config, (src, tgt) = plan.config, plan.vocabs
        self.pipeline, self._plan, self._training = pipeline, plan, pipeline.mode == "train"
        self._options: BatchOptions = config
        self._joint = JointPipeline(pipeline)
        self._numbers = {name: number for number, name in enumerate(pipeline.chains)}
        encode = src.encoder(pipeline.symbols)
        self._encoders = Pair(encode, encode if tgt is src else tgt.encoder(pipeline.symbols))
        self._start, self._frames = (
            tgt.start(config.decoder_start_token),
            {name: plan.frame(name) for name in pipeline.chains},
        )
        self._masked = any(chains[0].masked for chains in pipeline.chains.values())
        self._size = config.batch_size if self._training else config.valid_batch_size or config.batch_size
        self._fields = sorted({field for name in pipeline.chains for field in config.data[name].field_names})
        self._aligned = any(config.data[name].aligned for name in pipeline.chains)

    @staticmethod
    def of(plan: Plan, split: Split, location: Location | None = None) -> "Builder":
        return Builder(plan, plan.pipeline(split, location))

    @reads_bucket
    def __call__(self, order: Order) -> Bucket:
        tally, parts = Tally(), []
        check = self._unknown_check() if order.check_unknown and self._training else None
        for name, chunk in self._joint.chunks(order, tally):
            with tally.timing("the vocabulary"):
                chunk = self.fitting(name, chunk, tally)
                parts.append(self.encode(name, chunk, tally))
            if check:
                check.add(chunk, self.bare_ids(name, parts[-1]), self.pipeline.chains[name][order.stage].schemes)
        if check:
            check.judge(vocabulary_files(self._plan.config))
            first_look(self.pipeline, order, tally, self.fitting)
        if not any(map(len, parts)):
            return Bucket({}, Contents(Ragged.empty(0), np.empty(0, np.int32), np.empty(0, np.int64), tally))
        with tally.timing("batching"):
            examples = Examples.concatenate(parts, self._plan.vocabs)
            parts.clear()
            examples = _by_corpus(examples)
            return self._batch(examples, key_of(order.seed, repr(order.spans)), tally)

    def fitting(self, name: str, chunk: Chunk, tally: Tally) -> Chunk:
        """Drop the examples that no batch can hold. Validation keeps them, each in a batch of its own, if it may."""
        options = self._options
        limits = [options.pack] * bool(options.pack) + [self._size] * (options.batch_type == "tokens")
        if not (self._training or options.fixed_shape) or not limits or options.pack_mode != "whole":
            return chunk
        target = chunk.tgt if options.has_target else chunk.src
        fits = np.maximum(chunk.src.lengths, target.lengths + sum(self._frames[name])) <= min(limits)
        reason = "longer than pack" if min(limits) == options.pack else "longer than batch_size"
        tally.add_each(~fits, chunk.owners(name), "dropped", reason)
        if not self._training and not fits.all():
            log.warning('validation set "%s": fixed_shape leaves out what is %s: %d.', name, reason, (~fits).sum())
        return chunk.keep(fits)

    def encode(self, name: str, chunk: Chunk, tally: Tally) -> Examples:
        """Turn symbols into ids, and compute every field."""
        tokens = Pair(chunk.src, chunk.tgt) if self._options.has_target else Pair(None, chunk.src)
        ids: dict[SideName, Ragged] = {}
        for side, symbols, encode, vocabulary in zip(SIDES, tokens, self._encoders, self._plan.vocabs, strict=True):
            if symbols is not None:
                ids[side] = Ragged(encode(symbols.values), symbols.offsets)
                if len(unknown := np.flatnonzero(vocabulary.is_unknown(ids[side].values))):
                    tally.add_each(np.diff(np.searchsorted(unknown, symbols.offsets)), chunk.owners(name), "unknown")
        before, after = frame = self._frames[name]
        ids["tgt"] = ids["tgt"].framed(self._start * before, [self._plan.vocabs.tgt.eos] * after)
        corpus, symbol_count = self._numbers[name] if chunk.corpus is None else chunk.corpus, len(self.pipeline.symbols)
        part = EncodedChunk(
            chunk, ids, corpus, symbol_count, self._options, self._aligned, self._fields, frame, self._masked
        )
        return Examples.of(computed(part), chunk.random.keys)

    def bare_ids(self, name: str, examples: Examples) -> Pair[Ragged]:
        """One id for each token of the chunk. The `src` of a language model's chunk is the `tgt` of its batch."""
        framed, (before, after) = examples.ragged["tgt"], self._frames[name]
        tgt = framed.slices(framed.offsets[:-1] + before, framed.lengths - before - after)
        return Pair(examples.ragged.get("src", tgt), tgt)

    def _batch(self, examples: Examples, key: int, tally: Tally) -> Bucket:
        arrangement = Arrangement.of(examples, self._options, self._size, key if self._training else None)
        held, tokens = arrangement.examples, np.add(*arrangement.parts.lengths).astype(np.int32)
        corpus = held.with_values(examples.numbers["corpus"][held.values])
        arrays = arrangement.arrays(examples, self._plan.vocabs)
        cells = np.sum([arrays[side].lengths for side in SIDES if side in arrays], axis=0)
        return Bucket(arrays, Contents(corpus, tokens, cells, tally, arrangement.completes()))

    def _unknown_check(self) -> UnknownCheck:
        config = self._plan.config
        return UnknownCheck(self._plan.vocabs, self.pipeline.symbols, config.has_target, config.max_unknown_rate)


def _by_corpus(examples: Examples) -> Examples:
    """In the order of their corpora, so that no tie depends on which corpora shared a chunk."""
    corpus = examples.numbers["corpus"]
    if (corpus[1:] >= corpus[:-1]).all():
        return examples
    order = np.argsort(corpus, kind="stable")
    ragged = {label: values.select(order) for label, values in examples.ragged.items()}
    return Examples(ragged, {label: values[order] for label, values in examples.numbers.items()}, examples.keys[order])
