"""Transforms that add reserved tokens at the ends of a side."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Self

from onthefly.chain.chunk import Chunk
from onthefly.chain.text import is_text, tag
from onthefly.chain.transform import Context, Transform
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import Pair, SideName


class Languages(Transform.Options):
    """The keys that name the languages of a corpus."""

    src_lang: str = ""
    """The code of the source language, such as `en`."""
    tgt_lang: str = ""
    """The code of the target language, such as `de`."""


class Tags(Transform):
    """A transform that puts reserved tokens around sides."""

    takes_text = True
    before: Pair[Sequence[str]] = Pair((), ())
    after: Pair[Sequence[str]] = Pair((), ())

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        return chunk.with_sides(*map(self.framed, (chunk.src, chunk.tgt), self.before, self.after))

    def framed(self, side: Ragged, before: Sequence[str], after: Sequence[str]) -> Ragged:
        return side.framed(self._values(before, is_text(side)), self._values(after, is_text(side)))

    @classmethod
    def all_at_once(cls, variants: Sequence[Self]) -> Callable[[Chunk, Array], Chunk] | None:
        if cls.__call__ is not Tags.__call__:
            return None

        @cache
        def table(name: SideName, at_end: bool, as_text: bool) -> Ragged:
            ends = ((each, each.after if at_end else each.before) for each in variants)
            return Ragged.from_lists([each._values(tokens.of(name), as_text) for each, tokens in ends])

        def framed(name: SideName, side: Ragged, which: Array) -> Ragged:
            for at_end in False, True:
                if len((tags := table(name, at_end, is_text(side))).values):
                    tags = tags.select(which)
                    side = side.insert(rows := tags.rows(), side.lengths[rows] * at_end, tags.values)
            return side

        return lambda chunk, which: chunk.with_sides(framed("src", chunk.src, which), framed("tgt", chunk.tgt, which))

    def _values(self, tokens: Sequence[str], as_text: bool) -> list[int]:
        symbols = [self.symbols.reserved[token] for token in tokens]
        return list(b"".join(map(tag, symbols))) if as_text else symbols


class Prefix(Tags):
    """Puts reserved tokens, such as a language tag, before each side. They are removed from translations."""

    name = "prefix"

    class Options(Transform.Options):
        src_prefix: str = ""
        """The tokens to put before the source, separated by spaces."""
        tgt_prefix: str = ""
        """The tokens to put before the target, separated by spaces."""

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.before = Pair(options.src_prefix.split(), options.tgt_prefix.split())

    @classmethod
    def reserves(cls, options: Options) -> Iterable[str]:
        return [*options.src_prefix.split(), *options.tgt_prefix.split()]

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        return _without_head(tokens, self.before.of(side))


class Suffix(Tags):
    """Puts reserved tokens, such as `</s>`, after each side. They are removed from translations."""

    name = "suffix"

    class Options(Transform.Options):
        src_suffix: str = ""
        """The tokens to put after the source, separated by spaces."""
        tgt_suffix: str = ""
        """The tokens to put after the target, separated by spaces."""

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        self.after = Pair(options.src_suffix.split(), options.tgt_suffix.split())

    @classmethod
    def reserves(cls, options: Options) -> Iterable[str]:
        return [*options.src_suffix.split(), *options.tgt_suffix.split()]

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        return _without_head(tokens[::-1], self.after.of(side)[::-1])[::-1]


class LangPrefixBoth(Tags):
    """Puts tags for both languages before the source: `<FROM_en> <TO_de>`, and then `extra_prefix`."""

    name = "lang_prefix_both"

    class Options(Languages):
        extra_prefix: str = ""
        """More tokens to put after the language tags, such as `<BT>` for back-translated data."""

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        if not options.src_lang or not options.tgt_lang:
            raise ConfigError("it needs to know both languages. Set src_lang and tgt_lang on the corpus.")
        self.before = Pair(list(self.reserves(options)), ())

    @classmethod
    def reserves(cls, options: Options) -> Iterable[str]:
        return [f"<FROM_{options.src_lang}>", f"<TO_{options.tgt_lang}>", *options.extra_prefix.split()]

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        return _without_head(tokens, self.reserves(self.options)) if side == "src" else tokens


def _without_head(tokens: list[str], head: Iterable[str]) -> list[str]:
    """Some of `head` may be missing: a model can leave a tag out, and decoding has removed `<s>` and `</s>`."""
    for token in head:
        if tokens[:1] == [token]:
            tokens = tokens[1:]
    return tokens
