"""Transforms that drop examples by a rule that the user gives."""

from pydantic import PositiveInt

from onthefly.tokens.random import Random
from onthefly.transforms.base import Transform
from onthefly.transforms.chunk import Chunk


class FilterTooLong(Transform):
    """Drops an example if a side has too many tokens at this point of the chain."""

    name = "filtertoolong"
    when = "corpus"

    class Options(Transform.Options):
        src_seq_length: PositiveInt = 192
        """The most tokens that a source may have."""
        tgt_seq_length: PositiveInt = 192
        """The most tokens that a target may have, counting the `<s>` and `</s>` that it will get."""

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        fits = chunk.src.lengths <= self.options.src_seq_length
        if self.context.has_target:
            fits &= chunk.tgt.lengths + 2 <= self.options.tgt_seq_length
        return chunk.keep(fits)
