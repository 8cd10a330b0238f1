"""The transform, and its one typo of any kind."""

from collections.abc import Iterable

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.chain.sampling import ProbOptions, ordinary_places
from onthefly.chain.transform import Context, Transform
from onthefly.chain.words import equal_rows, from_letters, require_words, to_letters
from onthefly.kernels.kernel import Array
from onthefly.options import Probability
from onthefly.tokens.interning import SPACE
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SideName
from onthefly.transforms.typos.keyboard import LOOKALIKES, NEIGHBOURS, NEIGHBOURS_WITH_DIGITS
from onthefly.transforms.typos.kinds import Typist, TypoKind

KINDS = SWAP, DROP, DOUBLE, NEIGHBOUR, EXTRA_SPACE, LOST_SPACE = range(6)
NOTHING = -1


class Typos(Transform):
    """Makes one typo in the source of some examples: it swaps two letters, drops or doubles one, hits a neighbouring
    key of a QWERTY keyboard, or adds or loses a space. List it more than once for more typos, or set `typo_rates`.

    It draws a word, then a letter of it, then one of the kinds that are possible there, each evenly.
    A word that is run into the one before it loses its alignment.
    """

    name = "typos"
    when = "train"

    class Options(ProbOptions):
        typo_rates: dict[TypoKind, Probability] | None = None
        """In place of the one typo, the chance of each kind in a touched source: `char_swap`, `missing_char`,
        `extra_char` and `nearby_char` (a neighbouring key is added or hit), `similar_char` (one that looks alike),
        `skipped_space`, `random_space`, `repeated_char`, and `unichar` (a double letter becomes single)."""

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        require_words(context, ["src"])
        self.neighbours = Ragged.from_strings(NEIGHBOURS.get(chr(code), "") for code in range(128))
        self.typist = None if options.typo_rates is None else Typist(options.typo_rates, context)

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        rows = np.flatnonzero(self.options.touches(random))
        if self.typist:
            old = chunk.select(rows)
            new = self.typist(old, random.select(rows))
            self.count("touched", np.bincount(rows[~equal_rows(old.src, new.src)], minlength=len(chunk)))
            return chunk.with_rows(rows, new)
        mistyped, touched = self._mistype(chunk.src.select(rows), random.select(rows))
        self.count("touched", np.bincount(rows[touched], minlength=len(chunk)))
        return chunk.with_sides(src=chunk.src.with_rows(rows, mistyped))

    def inventory(self, side: SideName, characters: set[str]) -> Iterable[str]:
        if side == "src" and self.typist:  # a later typo may hit what an earlier one typed, so any key can come
            return sorted(NEIGHBOURS_WITH_DIGITS.keys() | LOOKALIKES.keys())
        return sorted({near for key in characters for near in NEIGHBOURS.get(key, "")}) if side == "src" else ()

    def _mistype(self, side: Ragged, random: Random) -> tuple[Ragged, Array]:
        """One typo in each row that has an ordinary word, and the rows that got one."""
        candidates = ordinary_places(side, self.symbols)
        rows = np.flatnonzero(candidates.lengths)
        random = random.select(rows)
        places = candidates.values[candidates.offsets[rows] + random.fork("word").integers(candidates.lengths[rows])]
        following = side.values.take(places + 1, mode="clip")
        can_join = (places + 1 < side.offsets[rows + 1]) & (following >= self.symbols.reserved_count)

        letters, kinds = self._misspell(to_letters(side.values[places], self.symbols), can_join, random)
        joins = np.flatnonzero(kinds == LOST_SPACE)
        tails = to_letters(following[joins], self.symbols)
        owners = joins[tails.rows()]
        words = from_letters(letters.insert(owners, letters.lengths[owners], tails.values), self.symbols)

        made = np.flatnonzero(words.sum(words.values < self.symbols.reserved_count) == 0)  # a typo is never a tag
        swallowed = places[made[kinds[made] == LOST_SPACE]] + 1
        replacements = Ragged.concatenate([words.select(made), Ragged.empty(len(swallowed))])
        return side.spliced(np.concatenate([places[made], swallowed]), replacements), rows[made]

    def _misspell(self, words: Ragged, can_join: Array, random: Random) -> tuple[Ragged, Array]:
        """Each row of code points with a typo, and the kind of each. A lost space is left to the caller."""
        at = words.offsets[:-1] + random.fork("letter").integers(words.lengths)
        letter, following = words.values[at], words.values.take(at + 1, mode="clip")
        inside = at + 1 < words.offsets[1:]
        near = self.neighbours.select(np.where(letter < len(self.neighbours), letter, 0))

        possible = np.ones((len(KINDS), len(words)), bool)
        possible[SWAP] = inside & (letter != following)
        possible[DROP] = words.lengths > 1
        possible[NEIGHBOUR] = near.lengths > 0
        possible[EXTRA_SPACE] = inside
        possible[LOST_SPACE] = can_join
        kinds = (possible.cumsum(axis=0) > random.fork("kind").integers(possible.sum(axis=0))).argmax(axis=0)

        # Each letter becomes up to two: what is typed for it, and what is typed by accident after it.
        typed, extra = words.values.copy(), np.full(len(words.values), NOTHING)
        swap, slip = kinds == SWAP, kinds == NEIGHBOUR
        typed[at[swap]], typed[at[swap] + 1] = following[swap], letter[swap]
        typed[at[slip]] = near.values[(near.offsets[:-1] + random.fork("key").integers(near.lengths))[slip]]
        typed[at[kinds == DROP]] = NOTHING
        extra[at] = np.select([kinds == DOUBLE, kinds == EXTRA_SPACE], [letter, SPACE], NOTHING)
        both = Ragged(np.stack([typed, extra], axis=1).ravel(), 2 * words.offsets)
        return both.delete(np.flatnonzero(both.values == NOTHING)), kinds
