"""What a transform is, and what it may ask of its surroundings."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self, TypeVar

from onthefly import options
from onthefly.chain.assets import Assets
from onthefly.chain.chunk import Chunk
from onthefly.chain.location import Location
from onthefly.kernels.kernel import Array
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import UNSEGMENTED, Pair, Scheme, SideName
from onthefly.tokens.symbols import Symbols
from onthefly.tokens.vocabulary import Vocabulary

T = TypeVar("T")

Mode = Literal["train", "valid", "count", "translate"]
"""What a chain is run for. `count` is `build_vocab`. Only `train` is random."""

When = Literal["always", "corpus", "train"]
"""In every mode; wherever a corpus is read, so not in translation, as filters do; or in training alone, as noise."""


@dataclass(frozen=True)
class Context:
    """The surroundings of a transform at its place in a chain. `src` is whichever side is the source there."""

    mode: Mode
    symbols: Symbols
    assets: Assets
    schemes: Pair[Scheme]  # what the sides hold when they reach the transform
    vocabs: Pair[Vocabulary] | None  # None before there is a vocabulary, and while counting
    has_target: bool  # false in a language model and in translation, where `chunk.tgt` means nothing
    counts: Counter[str] = field(default_factory=Counter)  # the transform's own statistics: add to them
    memo: dict[Hashable, Any] = field(default_factory=dict)
    location: Location = field(default_factory=Location)
    final_schemes: Pair[Scheme] = UNSEGMENTED  # what the sides hold at the end, and so how `vocabs` is spelled
    on_text: bool = False  # whether the sides are still text here, and not words or pieces
    tokenizer: Any = None  # the options of the chain's tokenizer, if that keeps white space
    templated: bool = False  # whether the chain has a transform that `fills_template`
    specials: Sequence[str] = ()  # the config's `default_specials`
    frame: int = 2  # how many start and end tokens a target gets in a batch
    turn_tokens: set[str] = field(default_factory=set)  # the chain's template adds them, and its tokenizer reads them
    skips_bad_lines: bool = False  # whether the corpus has `bad_lines: skip`
    counts_by_example: list[tuple[str, Array]] = field(default_factory=list)  # see `Transform.count`

    def forget_counts(self) -> None:
        self.counts.clear()
        self.counts_by_example.clear()

    def shared(self, key: Hashable, make: Callable[[], T]) -> T:
        """One `make()` per key for all the chains of the process: many corpora use one model and its caches."""
        if key not in self.memo:
            self.memo[key] = make()
        result: T = self.memo[key]
        return result


class Transform:
    """A function from chunk to chunk. The chain does the seeding, timing, counting and skipping.

    The result for an example must depend on that example, its key in `random` and the options alone. The first
    paragraph of a subclass's docstring is its entry in the reference. Raise `ConfigError` from `__init__` or
    `schemes` if the transform cannot work at its place.
    """

    name: ClassVar[str]
    when: ClassVar[When] = "always"
    needs_vocabulary: ClassVar[bool] = False
    keeps_alignment: ClassVar[bool] = True  # true if it changes sides only by the methods of `Ragged`
    swaps_sides: ClassVar[bool] = False
    counts_tokens: ClassVar[bool] = False  # whether it counts or picks tokens, and so needs text with word boundaries
    reads_mark: ClassVar[str] = ""  # the mark of the pieces that it can take from a file
    takes_text: ClassVar[bool] = False  # true if it also works on text, which it gets where `context.on_text` is true
    fills_template: ClassVar[bool] = False  # true if it writes a language model's text, and marks the spans to learn
    reads: ClassVar[Literal["lines", "pairs", "messages"]] = "lines"  # what it needs of its corpus

    class Options(options.Options):
        """The transform's config keys."""

    options: Any

    def __init__(self, options: Any, context: Context) -> None:
        self.options, self.context, self.symbols = options, context, context.symbols

    @classmethod
    def reserves(cls, options: Any) -> Iterable[str]:
        """The tokens that it adds. Each gets an id, and its symbol is in `symbols.reserved`."""
        return ()

    @classmethod
    def keeps_whitespace(cls, options: Any) -> bool:
        """Whether it is a tokenizer that takes the text as it stands in the file."""
        return False

    @classmethod
    def revision(cls, options: Any, assets: Assets) -> Any:
        """A plain value for the digest of the settings, if these options give other examples than they first did."""
        return None

    @classmethod
    def cuts_to(cls, options: Any) -> int | None:
        """The length of the examples that it cuts long ones into."""
        return None

    @classmethod
    def doubt(cls, options: Any, side: SideName, text: str) -> str | None:
        """A warning for the start of a run, if this sample of a side's words does not suit it."""
        return None

    @classmethod
    def needs_fields(cls, options: Any) -> Iterable[str]:
        """The numeric fields that it reads, so that a corpus without them is refused at the start."""
        return ()

    @classmethod
    def schemes(cls, options: Any, before: Pair[Scheme]) -> Pair[Scheme]:
        """What the sides hold afterwards."""
        return before

    @classmethod
    def own_vocabulary(cls, options: Any, assets: Assets, side: SideName) -> Vocabulary | None:
        """The vocabulary of a tokenizer that dictates the ids."""
        return None

    @classmethod
    def all_at_once(cls, variants: Sequence[Self]) -> Callable[[Chunk, Array], Chunk] | None:
        """A shortcut for options that differ by corpus: a function that applies `variants[which[i]]` to example `i`."""
        return None

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        raise NotImplementedError

    def count(self, name: str, amounts: Array) -> None:
        """Add to `context.counts` an amount for each example that it was given, so that corpora can share a chunk."""
        self.context.counts[name] += int(amounts.sum())
        self.context.counts_by_example.append((name, amounts))

    def inventory(self, side: SideName, characters: set[str]) -> Iterable[str]:
        """Every token that training could make from text in these characters, for `build_vocab` to add."""
        return ()

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        """Turn a model's output back into what this transform was given, as far as that is wanted."""
        return tokens


class Joiner(Transform):
    """A transform that joins neighbouring lines. It comes first in its chain, and the draw permutes its groups.

    Its `__call__` is not used: the chain calls `join` in its place.
    """

    when: ClassVar[When] = "corpus"
    takes_text = True

    def group_starts(self, blocks: Iterable[Chunk]) -> Iterator[Array]:
        """Given the whole corpus in order, yield the `source` of each line that begins a group, ascending."""
        raise NotImplementedError

    def join(self, lines: Chunk, offsets: Array) -> Chunk:
        """One example for each group of `lines[offsets[i]:offsets[i + 1]]`, named after its first line."""
        raise NotImplementedError
