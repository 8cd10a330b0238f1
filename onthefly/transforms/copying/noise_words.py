"""Words of random characters, for a model to copy."""

from collections.abc import Iterator
from typing import Literal, get_args

import numpy as np
from pydantic import Field

from onthefly.chain.transform import Transform
from onthefly.chain.words import from_letters
from onthefly.options import Many
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.symbols import Symbols

Block = Literal[
    "ascii", "latin1", "greek", "cyrillic", "armenian", "hebrew", "arabic", "devanagari", "bengali", "gujarati", "thai",
    "myanmar", "georgian", "khmer", "hiragana", "katakana", "han", "hangul", "emoji",
]  # fmt: skip
# Unicode's blocks, without the spaces and the control characters of the first two.
BLOCKS: dict[Block, range] = {
    "ascii": range(0x21, 0x7F),
    "latin1": range(0xA1, 0x100),
    "greek": range(0x370, 0x400),
    "cyrillic": range(0x400, 0x500),
    "armenian": range(0x530, 0x590),
    "hebrew": range(0x590, 0x600),
    "arabic": range(0x600, 0x700),
    "devanagari": range(0x900, 0x980),
    "bengali": range(0x980, 0xA00),
    "gujarati": range(0xA80, 0xB00),
    "thai": range(0xE00, 0xE80),
    "myanmar": range(0x1000, 0x10A0),
    "georgian": range(0x10A0, 0x1100),
    "khmer": range(0x1780, 0x1800),
    "hiragana": range(0x3040, 0x30A0),
    "katakana": range(0x30A0, 0x3100),
    "han": range(0x4E00, 0xA000),
    "hangul": range(0xAC00, 0xD7B0),
    "emoji": range(0x1F600, 0x1F650),
}
LARGEST_LISTED = 256  # the characters of a larger block would swamp a vocabulary


class NoiseWordOptions(Transform.Options):
    noise_blocks: Many[Block] = Field(list(get_args(Block)), min_length=1)
    """The Unicode blocks of random words. `build_vocab` adds their characters, but not those of `han` and `hangul`,
    which need a tokenizer that falls back to bytes."""

    def noise_characters(self) -> Iterator[str]:
        return (chr(code) for name in self.noise_blocks if len(BLOCKS[name]) <= LARGEST_LISTED for code in BLOCKS[name])

    def noise_words(self, lengths: range, most: int, symbols: Symbols, random: Random) -> Ragged:
        """For each key, from 1 to `most` words, of one block and of one of these lengths."""
        blocks = np.array([(BLOCKS[name].start, len(BLOCKS[name])) for name in self.noise_blocks])
        first, size = blocks[random.fork("block").integers(len(blocks))].T
        length = lengths.start + random.fork("length").integers(len(lengths))
        counts = 1 + random.fork("words").integers(most)
        rows = Ragged.from_lengths(np.repeat(np.arange(len(counts)), counts * length), counts * length)
        codes = first[rows.values] + random.fork("letters").per_token(rows).integers(size[rows.values])
        letters = Ragged.from_lengths(codes, np.repeat(length, counts))
        words = from_letters(letters, symbols).values
        tags = np.flatnonzero(words < symbols.reserved_count)
        words[tags] = symbols.intern(map(chr, codes[letters.offsets[tags]]))  # a single character is never a tag
        return Ragged.from_lengths(words, counts)
