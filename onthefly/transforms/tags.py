"""Transforms that add reserved tokens at the ends of a side."""

from collections.abc import Iterable, Sequence

from onthefly.chain.chunk import Chunk
from onthefly.chain.text import is_text, tag
from onthefly.chain.transform import Context, Transform
from onthefly.errors import ConfigError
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

    def framed(self, side: Ragged, before: Sequence[str], after: Sequence[str]) -> Ragged:
        head, tail = ([self.symbols.reserved[token] for token in tokens] for tokens in (before, after))
        if is_text(side):
            head, tail = (list(b"".join(map(tag, symbols))) for symbols in (head, tail))
        return side.framed(head, tail)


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
        self.tokens = Pair(options.src_prefix.split(), options.tgt_prefix.split())

    @classmethod
    def reserves(cls, options: Options) -> Iterable[str]:
        return [*options.src_prefix.split(), *options.tgt_prefix.split()]

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        src, tgt = self.tokens
        return chunk.with_sides(self.framed(chunk.src, src, ()), self.framed(chunk.tgt, tgt, ()))

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        return _without_head(tokens, self.tokens.of(side))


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
        self.tokens = Pair(options.src_suffix.split(), options.tgt_suffix.split())

    @classmethod
    def reserves(cls, options: Options) -> Iterable[str]:
        return [*options.src_suffix.split(), *options.tgt_suffix.split()]

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        src, tgt = self.tokens
        return chunk.with_sides(self.framed(chunk.src, (), src), self.framed(chunk.tgt, (), tgt))

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        return _without_head(tokens[::-1], self.tokens.of(side)[::-1])[::-1]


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
        self.tags = list(self.reserves(options))

    @classmethod
    def reserves(cls, options: Options) -> Iterable[str]:
        return [f"<FROM_{options.src_lang}>", f"<TO_{options.tgt_lang}>", *options.extra_prefix.split()]

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        return chunk.with_sides(src=self.framed(chunk.src, self.tags, ()))

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        return _without_head(tokens, self.reserves(self.options)) if side == "src" else tokens


def _without_head(tokens: list[str], head: Iterable[str]) -> list[str]:
    """Some of `head` may be missing: a model can leave a tag out, and decoding has removed `<s>` and `</s>`."""
    for token in head:
        if tokens[:1] == [token]:
            tokens = tokens[1:]
    return tokens
