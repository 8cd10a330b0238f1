"""Running the chains of several corpora on one chunk, with the results and the counts of running each on its own."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from onthefly.chain.chain import Chain
from onthefly.chain.chunk import Chunk
from onthefly.chain.location import Location
from onthefly.chain.tally import Tally
from onthefly.chain.transform import Context, Transform
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged, offsets_of
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import Pair


class JointChain:
    """Chains of one `shape`, by the numbers of their corpora. Its chunks have those numbers in `corpus`.

    A built-in transform gets all examples whose corpora have it with the same options. A user's gets those of one
    corpus, and so does any that has added to `context.counts`, which does not tell whose examples it counted.
    """

    def __init__(self, chains: Mapping[int, Chain], location: Location) -> None:
        self.first, *_, last = chains.values()  # the first stands for all in what their shape settles
        self._chains, self._numbers, self._location = chains, np.array(list(chains)), location
        self._described = f"{self.first.corpus} … {last.corpus}"
        self._labels = [label for label, _ in self.first.transforms]
        self._variants = [
            _Variants([chain.transforms[place][1] for chain in chains.values()]) for place in range(len(self._labels))
        ]

    def run(self, chunk: Chunk, tally: Tally) -> Iterator[tuple[str, Chunk]]:
        """As `Chain.run`."""
        for place in range(self.first.joiner is not None, len(self._labels)):
            if len(chunk):
                chunk = self._step(place, chunk, tally)
            yield self._labels[place], chunk
        self._location.place = self._described, ""

    def _step(self, place: int, chunk: Chunk, tally: Tally) -> Chunk:
        label, variants = self._labels[place], self._variants[place]
        if label in self.first.users_labels:
            return self._apart(place, chunk, tally)
        if len(variants.distinct) == 1:
            return self._together(place, variants.distinct[0], chunk, tally)
        which = variants.numbers[np.searchsorted(self._numbers, _corpus(chunk))]
        if variants.all_at_once:
            with tally.timing(label):
                result = variants.all_at_once(chunk, which)
            self.first.count(label, variants.distinct[0], chunk, result, tally)
            return result
        parts = _parts(chunk, which)
        return _concatenated([self._together(place, variants.distinct[n], part, tally) for n, part in parts])

    def _together(self, place: int, transform: Transform, chunk: Chunk, tally: Tally) -> Chunk:
        label = self._labels[place]
        self._location.place = self._described, label
        with tally.timing(label):
            result = self.first.apply(label, transform, chunk)
        if result.corpus is None or not _counted_by_example(transform.context):
            return self._apart(place, chunk, tally)
        self.first.count(label, transform, chunk, result, tally)
        if result.source is not chunk.source:
            tally.add_each(*_dropped(chunk, result), "dropped", label)
        return result

    def _apart(self, place: int, chunk: Chunk, tally: Tally) -> Chunk:
        results = []
        for number, part in _parts(chunk, _corpus(chunk)):
            chain = self._chains[number]
            result = chain.step(*chain.transforms[place], replace(part, corpus=None), tally)
            results.append(replace(result, corpus=np.full(len(result), number)))
        return _concatenated(results)


class _Variants:
    """The transforms that the chains have at one place."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.distinct = list({id(transform): transform for transform in transforms}.values())
        numbers = {id(transform): number for number, transform in enumerate(self.distinct)}
        self.numbers = np.array([numbers[id(transform)] for transform in transforms])  # for each chain
        self.all_at_once = type(transforms[0]).all_at_once(self.distinct)


def _counted_by_example(context: Context) -> bool:
    """Whether all of a transform's own counts can be given to the right corpora."""
    explained = Counter[str]()
    for name, amounts in context.counts_by_example:
        explained[name] += int(amounts.sum())
    return explained == context.counts


def _corpus(chunk: Chunk) -> Array:
    assert chunk.corpus is not None
    return chunk.corpus


def _dropped(before: Chunk, after: Chunk) -> tuple[Array, Array]:
    """How many examples each corpus has lost, as a `Chain` counts them, and the numbers of those corpora."""
    survives = np.zeros(len(before.text.src), bool)
    survives[after.source] = True
    had = np.bincount(_corpus(before))
    left = np.bincount(_corpus(after), minlength=len(had))
    vanished = np.bincount(_corpus(before)[~survives[before.source]], minlength=len(had))
    return np.maximum(had - left, vanished), np.arange(len(had))


def _parts(chunk: Chunk, numbers: Array) -> Iterator[tuple[int, Chunk]]:
    """The examples of each number, in their order and with only their own text."""
    order = np.argsort(numbers, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        part = chunk.select(rows)
        lines, source = np.unique(part.source, return_inverse=True)
        text = Pair(*(side.select(lines) for side in part.text))
        yield int(numbers[rows[0]]), replace(part, text=text, source=source)


def _concatenated(chunks: list[Chunk]) -> Chunk:
    chunks = list(filter(len, chunks)) or chunks[:1]
    if len(chunks) == 1:
        return chunks[0]
    firsts = offsets_of(np.array([len(chunk.text.src) for chunk in chunks]))
    links = [Ragged.empty(len(chunk)) if chunk.links is None else chunk.links for chunk in chunks]
    return Chunk(
        Ragged.concatenate([chunk.src for chunk in chunks]),
        Ragged.concatenate([chunk.tgt for chunk in chunks]),
        np.concatenate([chunk.line for chunk in chunks]),
        np.concatenate([chunk.epoch for chunk in chunks]),
        Random(np.concatenate([chunk.random.keys for chunk in chunks])),
        np.concatenate([chunk.source + first for chunk, first in zip(chunks, firsts, strict=False)]),
        Pair(*map(Ragged.concatenate, zip(*(chunk.text for chunk in chunks), strict=True))),
        {
            name: np.concatenate([chunk.fields.get(name, np.full(len(chunk), np.nan)) for chunk in chunks])
            for name in dict.fromkeys(name for chunk in chunks for name in chunk.fields)
        },
        None if all(chunk.links is None for chunk in chunks) else Ragged.concatenate(links),
        np.concatenate(list(map(_corpus, chunks))),
    )
