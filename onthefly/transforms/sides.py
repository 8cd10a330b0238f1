"""Transforms that decide which text is the source and which the target."""

from dataclasses import replace

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.chain.transform import Context, Transform
from onthefly.errors import ConfigError
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import Pair, Scheme


class Reverse(Transform):
    """Swaps source and target. From here on, the `src_*` options apply to what was the target."""

    name = "reverse"
    swaps_sides = takes_text = True

    def __init__(self, options: Transform.Options, context: Context) -> None:
        super().__init__(options, context)
        if not context.has_target and context.mode != "translate":
            raise ConfigError("it swaps two sides, but a language model has one. Remove it from the transforms.")

    @classmethod
    def schemes(cls, options: Transform.Options, before: Pair[Scheme]) -> Pair[Scheme]:
        return before.swapped()

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        return chunk.swapped()


class DuplicateMono(Transform):
    """Makes the target a copy of the source as it is at this point. After a tokenizer that samples, both sides
    thus have the same pieces.

    A corpus without a target starts as its own target anyway.
    """

    name = "duplicate_mono"
    takes_text = True

    def __init__(self, options: Transform.Options, context: Context) -> None:
        super().__init__(options, context)
        src, tgt = context.schemes
        if context.has_target and src != tgt:
            raise ConfigError(
                f"it cannot copy a source of {src.name} tokens to a target of {tgt.name} tokens. "
                "Put it before the tokenizer."
            )

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        if not self.context.has_target:
            return chunk
        copied = replace(chunk, tgt=chunk.src, text=Pair(chunk.text.src, chunk.text.src))
        if chunk.links is None:
            return copied
        # The old links went with the old target. Now each token is linked to its copy.
        return copied.with_links(Ragged(np.repeat(chunk.src.positions().astype(np.int32), 2), 2 * chunk.src.offsets))
