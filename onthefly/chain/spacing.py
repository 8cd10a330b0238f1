"""Running a transform of words in a chain that keeps white space: the words go back between the gaps of the text."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.chain.text import MARK, TAG, from_bytes, is_text, tag, to_bytes, to_words
from onthefly.chain.transform import Transform
from onthefly.chain.words import equal_rows, origins
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import Pair
from onthefly.tokens.symbols import Symbols

WORD = re.compile(rb"(\xff....|(?:[^ \r\n\xfc-\xff]+|\r(?!\n))+)", re.DOTALL)  # as `to_words` finds them


def on_words(transform: Transform, chunk: Chunk, random: Random) -> Chunk:
    """Apply a transform that needs words to a chunk of text."""
    words = Pair(to_words(chunk.src, transform.symbols), to_words(chunk.tgt, transform.symbols))
    src, tgt = (replace(side, origin=side.positions().astype(np.int32)) for side in words)
    read = Pair(*(side.select(chunk.source) for side in chunk.text))
    result = transform(replace(chunk, src=src, tgt=tgt, text=read, source=np.arange(len(chunk))), random)
    parents = result.source
    texts, words = (Pair(*(side.select(parents) for side in pair)) for pair in ((chunk.src, chunk.tgt), words))
    result = respaced(result, texts, words, transform.symbols, set(transform.reserves(transform.options)))
    text = chunk.text.swapped() if result.text.src is read.tgt else chunk.text
    return replace(result, text=text, source=chunk.source[parents])


def respaced(chunk: Chunk, texts: Pair[Ragged], words: Pair[Ragged], symbols: Symbols, own: Collection[str]) -> Chunk:
    """A chunk of words as text, given the texts that its examples were made of and their words.

    Of the reserved tokens among new words only the transform's `own` become tags, so noise cannot make a turn token.
    """
    return chunk.with_sides(
        _respaced(chunk.src, texts, words, symbols, own),
        _respaced(chunk.tgt, texts.swapped(), words.swapped(), symbols, own),
    )


def _respaced(new: Ragged, texts: Pair[Ragged], words: Pair[Ragged], symbols: Symbols, own: Collection[str]) -> Ragged:
    """The source of `texts` and `words` is the side that `new` replaces."""
    side, changed = texts.src, ~equal_rows(new, words.src)
    if not is_text(side) or not changed.any():
        return side
    if is_text(texts.tgt) and len(copied := np.flatnonzero(changed & equal_rows(new, words.tgt))):
        side, changed[copied] = side.with_rows(copied, texts.tgt.select(copied)), False
    rows = np.flatnonzero(changed)
    new = new.select(rows)
    spellings = to_bytes(symbols.spellings.select(new.values))
    tags = {symbols.reserved[token]: tag(symbols.reserved[token]) for token in own if token in symbols.reserved}
    rebuilt = []
    for number, (text, before) in enumerate(
        zip(to_bytes(side.select(rows)), words.src.select(rows).lists(), strict=True)
    ):
        parts, after, span = WORD.split(text), new[number].tolist(), slice(*new.offsets[number : number + 2])
        places = origins(before, after) if new.origin is None else new.origin[span].tolist()
        places = [place if place < len(before) else -1 for place in places]
        spelled = [
            parts[2 * place + 1] if place >= 0 and before[place] == symbol else tags.get(symbol, word)
            for place, symbol, word in zip(places, after, spellings[span], strict=True)
        ]
        rebuilt.append(b"".join(_between_gaps(spelled, places, parts[::2], set(tags.values()))))
    return side.with_rows(rows, from_bytes(rebuilt))


def _between_gaps(words: list[bytes], places: list[int], gaps: list[bytes], own: set[bytes]) -> Iterator[bytes]:
    """Gaps keep their order wherever words move. A new word gets a space, and a new tag takes those beside it."""
    slots, done, previous = iter(sorted(place for place in places if place >= 0)), -1, None
    for word, place in zip(words, places, strict=True):
        slot = done if place < 0 else next(slots)
        passed, done = gaps[done + 1 : slot + 1], slot
        gap = _gap(passed, previous, word, own)
        yield gap + word
        previous = word
    if words and done + 1 < len(gaps):
        yield _marks(gaps[done + 1 : -1]) + gaps[-1]


def _gap(passed: list[bytes], previous: bytes | None, word: bytes, own: set[bytes]) -> bytes:
    """One gap for those that were passed on the way to a word: none if it is new, and several if others have gone."""
    passed = passed or [b""]
    if previous is None or previous.startswith(TAG):
        gap = passed[0] + _marks(passed[1:])
    elif word.startswith(TAG):
        gap = _marks(passed[:-1]) + passed[-1]
    else:
        marked = b"".join(filter(MARK.search, passed))
        gap = marked or max(passed, key=lambda each: (each.count(b"\n"), len(each))) or b" "
    return b"" if gap == b" " and (previous in own or word in own) else gap


def _marks(gaps: list[bytes]) -> bytes:
    return b"".join(MARK.findall(b"".join(gaps)))
