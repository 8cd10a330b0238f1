"""Reading many corpora at once, as if their shards were those of one."""

from collections.abc import Hashable, Sequence

import numpy as np

from onthefly.corpus.corpus import Corpus
from onthefly.corpus.index.shard import Shard
from onthefly.corpus.index.shard_set import ShardSet
from onthefly.errors import DataError
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import offsets_of


def layout_of(corpus: Corpus) -> Hashable | None:
    """What corpora must have in common to be read at once, or None for one that is only read alone."""
    misaligned = corpus._tables.get("misaligned lines")
    if corpus.window or (misaligned and misaligned.span("table")[1]):
        return None
    flattening = corpus.raw_digest != corpus.digest, corpus._shards[0].entry.notes["running"]
    sides = tuple(shards.shards[0].sides for shards in corpus._sets)
    return sides, bool(corpus._scores), tuple(corpus._fields), flattening


class JointCorpus(Corpus):
    """Corpora of one layout, end to end. It is only for `read`, whose errors name the first corpus whatever failed."""

    def __init__(self, corpora: Sequence[Corpus]) -> None:
        vars(self).update(vars(corpora[0]))
        self._corpora = corpora
        self._sets = [_joined(sets) for sets in zip(*(corpus._sets for corpus in corpora), strict=True)]
        self.firsts = offsets_of(np.array([shard.size for shard in self._sets[0].shards]))
        self.size = int(self.firsts[-1])
        self.starts = offsets_of(np.array([corpus.size for corpus in corpora]))  # each corpus's first row

    def _check(self, used: list[Array]) -> bool:
        try:
            return super()._check(used)
        except DataError:
            for corpus in self._corpora:  # so that the error has the right name
                corpus._check([np.arange(len(corpus.firsts) - 1)])
            raise


def _joined(sets: Sequence[ShardSet]) -> ShardSet:
    owners = [(shards, number) for shards in sets for number in range(len(shards.shards))]

    def remake(number: int, shard: Shard) -> Shard:
        shards, own_number = owners[number]
        return shards._remake(own_number, shard)

    return ShardSet([shard for shards in sets for shard in shards.shards], sets[0]._fields, False, remake)
