"""What all tokenizers share: their options, and a model for each side."""

from collections.abc import Iterable
from itertools import groupby, pairwise, takewhile
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from onthefly.chain.chunk import Chunk
from onthefly.chain.text import Stretches, TypedTags, is_text, tags_as_words
from onthefly.chain.transform import Context, Transform
from onthefly.errors import ConfigError, DataError
from onthefly.options import Options, Probability
from onthefly.subwords.learn import ModelKind
from onthefly.subwords.restriction import Restriction, Split, restriction
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.reserved import SPECIALS, is_marker
from onthefly.tokens.scheme import SIDES, WORDS, Pair, Scheme, SideName, sides_of

MAX_NBEST = 512


class SubwordModelOptions(Options):
    src_subword_model: str = ""
    """The source's subword model."""
    tgt_subword_model: str = ""
    """The target's subword model. With `share_vocab` it defaults to the source's."""


class AlphaOptions(Options):
    src_subword_alpha: Probability = 0.0
    """In training, the chance that BPE drops a merge, or the power to which a unigram model's probabilities are
    raised: the lower, the more even."""
    tgt_subword_alpha: Probability = 0.0
    """The same for the target."""


class NbestOptions(Options):
    src_subword_nbest: Annotated[int, Field(ge=-1, le=MAX_NBEST)] = 1
    """In training, a unigram model samples among this many best segmentations of the sentence: -1 is all, and 0 or
    1 turns sampling off. A SentencePiece BPE model drops merges only if this is not 0 or 1."""
    tgt_subword_nbest: Annotated[int, Field(ge=-1, le=MAX_NBEST)] = 1
    """The same for the target."""


class ThresholdOptions(Options):
    src_subword_vocab: str = ""
    """A file of `piece count` lines. Source pieces that it lacks, or counts less than `src_vocab_threshold` times,
    are split further."""
    tgt_subword_vocab: str = ""
    """The same for the target."""
    src_vocab_threshold: Annotated[int, Field(ge=0)] = 0
    """The least count in `src_subword_vocab` that keeps a piece whole. With 0 that file is not used."""
    tgt_vocab_threshold: Annotated[int, Field(ge=0)] = 0
    """The same for the target."""


class WhitespaceOptions(Options):
    whitespace: Literal["keep", "collapse"] = "collapse"
    """`keep` gives the tokenizer the text unchanged, and `collapse` its words with single spaces between them."""


class Segmenter:
    """A tokenizer's work on one side."""

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        raise NotImplementedError

    def of_text(self, stretches: Stretches, random: Random, masked: bool) -> Ragged:
        """Its work with `whitespace: keep`. `random` has a key for each row."""
        keys = random.select(stretches.rows).child(stretches.numbers)
        return stretches.assembled(self.split_texts(stretches.texts, keys), masked)

    def split_texts(self, texts: Ragged, random: Random) -> Ragged:
        """A row of pieces for each row of UTF-8."""
        raise NotImplementedError

    def spell(self, pieces: list[str]) -> str:
        """The text of pieces that `split_texts` made."""
        raise NotImplementedError

    def splitter(self) -> Split | None:
        """How to split a piece that the vocabulary lacks. Sides with the same function share its results."""
        return None

    def inventory(self, characters: set[str]) -> Iterable[str]:
        """Every piece that it could make from text in these characters."""
        return ()

    def join(self, pieces: list[str]) -> list[str]:
        """The words that these pieces spell."""
        raise NotImplementedError


class Tokenizer(Transform):
    """A transform that gives each side to a `Segmenter`."""

    scheme: ClassVar[Scheme]
    model_key: ClassVar[str] = "{side}_subword_model"
    takes_text = True  # if it keeps white space: no other tokenizer ever gets text

    def __init__(self, options: Any, context: Context) -> None:
        super().__init__(options, context)
        self.segmenters: dict[SideName, Segmenter] = {}
        self._restrictions: dict[SideName, Restriction] = {}
        for side in SIDES:
            if self.needs_model(side) and not self.model_path(side):
                if side == "src" or context.has_target:
                    raise ConfigError(f"it needs a model. Set {self.model_key.format(side=side)}.")
                continue
            self.segmenters[side] = self.segmenter(side)
            if split := self.segmenters[side].splitter():
                self._restrictions[side] = restriction(context, side, split, options)
        self._tags = {token for token in self.symbols.reserved if self.is_tag(token)} if context.on_text else set()
        self._typed = TypedTags(self.symbols, sorted(self._tags - context.turn_tokens))
        plain = [token for token in self.symbols.reserved if not is_marker(token) and token not in SPECIALS]
        self._words = {self.symbols.reserved[token]: token for token in plain if self.spells_out(token)}
        self._plain_tags = set(plain).difference(self._words.values())

    @classmethod
    def keeps_whitespace(cls, options: Any) -> bool:
        return isinstance(options, WhitespaceOptions) and options.whitespace == "keep"

    @classmethod
    def learnable(cls, options: Any) -> ModelKind | None:
        """The kind of model that `learn_subwords` makes for it."""
        return None

    @classmethod
    def before_model(cls, options: Any) -> dict[str, Any] | None:
        """The options that make it give the text that its subword model sees, or None if that is the words."""
        return None

    def segmenter(self, side: SideName) -> Segmenter:
        raise NotImplementedError

    def is_tag(self, token: str) -> bool:
        """Whether a word of the text that is spelled like this reserved token is that token."""
        return is_marker(token)

    def spells_out(self, token: str) -> bool:
        """Whether it splits this reserved word, such as one of a prefix, as if it were text."""
        return False

    def needs_model(self, side: SideName) -> bool:
        return True

    def model_path(self, side: SideName) -> str:
        return str(getattr(self.options, self.model_key.format(side=side)))

    def restricted(self, side: SideName, pieces: Ragged) -> Ragged:
        return self._restrictions[side](pieces) if side in self._restrictions else pieces

    def option(self, side: SideName, key: str) -> Any:
        return getattr(self.options, f"{side}_{key}")

    def alpha(self, side: SideName) -> float:
        return float(self.option(side, "subword_alpha")) if self.context.mode == "train" else 0.0

    def nbest(self, side: SideName) -> int:
        return int(self.option(side, "subword_nbest") or 1) if self.context.mode == "train" else 1

    @classmethod
    def schemes(cls, options: Any, before: Pair[Scheme]) -> Pair[Scheme]:
        require_words(cls.name, before)
        return Pair(cls.scheme, cls.scheme)

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        # In translation the target is a placeholder among its tags, and must not stay text either.
        sides = sides_of(self.context.has_target or (is_text(chunk.tgt) and "tgt" in self.segmenters))
        pieces = (self._pieces(side, chunk.side(side), random.fork(side)) for side in sides)
        return chunk.with_sides(*map(self.restricted, sides, pieces))

    def _pieces(self, side: SideName, given: Ragged, random: Random) -> Ragged:
        if not self.context.on_text:
            return self.segmenters[side](given, random)
        stretches = Stretches(tags_as_words(self._typed(given), self._words))
        return self.segmenters[side].of_text(stretches, random, self.context.templated)

    def inventory(self, side: SideName, characters: set[str]) -> Iterable[str]:
        return self.segmenters[side].inventory(characters) if side in self.segmenters else ()

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        """Text that keeps its white space is cut at every space, so that joining the words restores it."""
        if side not in self.segmenters or not self.context.on_text:
            return self.segmenters[side].join(tokens) if side in self.segmenters else tokens
        lead, words = list(takewhile(self._plain_tags.__contains__, tokens)), list[str]()
        for tags, group in groupby(tokens[len(lead) :], self._tags.__contains__):
            stretch = list(group)
            words += stretch if tags else self.segmenters[side].spell(stretch).split(" ")
        return lead + _tags_on_their_lines(words, self._tags.intersection(self.context.specials))


def _tags_on_their_lines(words: list[str], tags: set[str]) -> list[str]:
    """Join a tag of the text to a line break beside it, where no space has to be put back."""
    joined = words[:1]
    for before, word in pairwise(words):
        if (word in tags and before.endswith("\n")) or (before in tags and word.startswith(("\n", "\r\n"))):
            joined[-1] += word
        else:
            joined.append(word)
    return joined


def read_model(context: Context, path: str) -> bytes:
    try:
        return context.assets.read(path)
    except DataError as error:
        raise DataError(f"{error} To learn a model there, run build_vocab with learn_subwords: true.") from error


def require_words(name: str, before: Pair[Scheme]) -> None:
    if before != (WORDS, WORDS):
        raise ConfigError(
            f'the transform "{name}" gets text that is already in pieces. Keep one subword model in the chain.'
        )
