"""What follows when a function sets `example.src_text` or `example.tgt_text`."""

from dataclasses import replace

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.chain.text import to_words, without_blanks
from onthefly.chain.transform import Context
from onthefly.chain.words import equal_rows
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import SIDES, WORDS, Pair


class _Unset(str):
    """The text of an example that a function made anew. It reads as empty, but stands for the line."""


UNSET = _Unset()


def with_new_texts(chunk: Chunk, new: Pair[list[str]], before: Pair[Ragged], context: Context) -> Chunk:
    """Make a side of its `new` text, where that differs from the old and the side is still as it was `before`."""
    old = Pair(*(text.select(chunk.source).strings() for text in chunk.text))
    new = Pair(_or_as_read(new.src, old.src), _or_as_read(new.tgt, old.tgt))
    if old == new or WORDS not in context.schemes:
        return chunk
    if not all(isinstance(text, str) for side in new for text in side):
        raise TypeError("example.src_text and example.tgt_text must be strings")
    sides = []
    for name in SIDES:
        side, edited = chunk.side(name), np.array(list(map(str.__ne__, old.of(name), new.of(name))))
        rows = np.flatnonzero(edited & equal_rows(side, before.of(name)))
        if len(rows) and (name == "src" or context.has_target):
            if chunk.links is not None:
                raise ValueError("it set the text, which alignments cannot follow. Change the words and align")
            edits = [(old.of(name)[row], new.of(name)[row]) for row in rows]
            side = side.with_rows(rows, _edited(side.select(rows), edits, context))
        sides.append(side)
    text = Pair(
        *(
            Ragged.concatenate([read, Ragged.from_strings(new.of(name))])
            for name, read in zip(SIDES, chunk.text, strict=True)
        )
    )
    return replace(chunk.with_sides(*sides), text=text, source=len(chunk.text.src) + np.arange(len(chunk)))


def _or_as_read(texts: list[str], read: list[str]) -> list[str]:
    return [line if isinstance(text, _Unset) else text for text, line in zip(texts, read, strict=True)]


def _edited(side: Ragged, edits: list[tuple[str, str]], context: Context) -> Ragged:
    """In each row the old text gives way to the new. What earlier transforms put around it stays."""
    old, new = (Ragged.from_strings(texts) for texts in zip(*edits, strict=True))
    if context.on_text:
        new = without_blanks(new)
    else:
        old, new = to_words(old, context.symbols), to_words(new, context.symbols)
    rows = []
    for row in range(len(side)):
        at = side[row].tobytes().find(old[row].tobytes())
        if at < 0 or at % side.values.itemsize or side.origin is not None:
            raise ValueError("it set the text, but a transform before it has changed that. Put it first")
        at //= side.values.itemsize
        rows.append(np.concatenate([side[row][:at], new[row], side[row][at + len(old[row]) :]]))
    return Ragged.from_lengths(np.concatenate(rows), np.array([len(row) for row in rows]))
