"""A Hugging Face tokenizer at work, from text or from words to symbols."""

import json
import re
from collections.abc import Collection
from functools import cached_property
from itertools import pairwise

import numpy as np

from onthefly.chain.text import SPACE, Stretches
from onthefly.chain.transform import Context
from onthefly.kernels.kernel import Array
from onthefly.subwords.huggingface.conversations import special_symbols
from onthefly.subwords.huggingface.encoder import BYTES_AT_ONCE, Encoder, LibraryEncoder, open_encoder
from onthefly.subwords.huggingface.file import TokenizerFile
from onthefly.subwords.huggingface.sampling import Resampler
from onthefly.subwords.wrapper import Wrapper
from onthefly.tokens.ragged import Ragged, looked_up
from onthefly.tokens.random import Random
from onthefly.tokens.reserved import SPECIALS, is_marker
from onthefly.tokens.scheme import SPACER

SPANS_SPACE = re.compile("[^\0 ▁Ġ\\sĉ-čłÂ][ ▁Ġ]")  # after a letter, not after white space in any spelling
BETWEEN_WORDS = re.compile(r"(?<=\w) (?=\w)")
PROBE = ["One", "(two),", "3.", "día", "ünd", "a"]


def is_plain_word(file: TokenizerFile, token: str) -> bool:
    """A prefix such as "translate English to German:" is text to the model. It has no ids for these reserved words."""
    return token not in SPECIALS and token not in file.added and not is_marker(token)


class HuggingFaceModel:
    """The added tokens of `as_text` are split like any other text."""

    def __init__(self, context: Context, file: TokenizerFile, as_text: Collection[str]) -> None:
        self.context, self.symbols, self.file, self._as_text = context, context.symbols, file, as_text
        self.encoder = open_encoder(file, as_text)
        self.resampled = Resampler(context, file)
        self._symbol_of = self.symbols.intern(file.vocabulary.tokens)
        for token, symbol in special_symbols(file, self.symbols).items():
            if token in file.added and token not in as_text:
                self._symbol_of[file.vocabulary.ids[token]] = symbol
        self._word_of = np.arange(self.symbols.reserved_count, dtype=np.int32)
        for token, symbol in self.symbols.reserved.items():
            if is_plain_word(file, token):
                (self._word_of[symbol],) = self.symbols.intern([token])

    def of_text(self, stretches: Stretches, dropout: float, random: Random, masked: bool) -> Ragged:
        keys = random.select(stretches.rows).child(stretches.numbers) if dropout else None
        with_ends = masked and stretches.has_inner_spans
        if masked and self.file.marks_only_the_start:  # the tags are a template's, inside one text
            ids, ends = self._within_a_text(stretches)
        elif with_ends:
            ids, ends = self.encoder.encode_with_ends(stretches.texts, dropout, keys)
        elif isinstance(self.encoder, LibraryEncoder) and self._works_by_word:
            return stretches.assembled(self._with_word_cache(stretches.texts), masked)
        else:
            ids, ends = self.encoder.encode(stretches.texts, dropout, keys), None
        return stretches.assembled(self._as_symbols(ids), masked, ends)

    def of_words(self, side: Ragged) -> Ragged:
        words, reserved = side.values.copy(), np.flatnonzero(side.values < self.symbols.reserved_count)
        words[reserved] = self._word_of[words[reserved]]
        return self._wrapper(side.with_values(words))

    def spell(self, pieces: list[str]) -> str:
        ids = self.file.vocabulary.ids
        return self._decoder.decode([ids[piece] for piece in pieces if piece in ids])

    def _with_word_cache(self, texts: Ragged) -> Ragged:
        """The library is slow, so it gets only the new words of a text that is plain words with single spaces."""
        spaces = texts.values == SPACE
        odd = np.flatnonzero((texts.values[1:] < SPACE) | (spaces[1:] & spaces[:-1])) + 1
        plain = ~(spaces[texts.offsets[:-1]] | spaces[texts.offsets[1:] - 1])
        plain[np.searchsorted(texts.offsets, odd, "right") - 1] = False
        words = self.symbols.words(texts if plain.all() else texts.slices(texts.offsets[:-1], texts.lengths * plain))
        reserved = np.flatnonzero(words.values < self.symbols.reserved_count)
        plain[np.searchsorted(words.offsets, reserved, "right") - 1] = False
        pieces, others = self._wrapper(words), np.flatnonzero(~plain)
        if not len(others):
            return pieces
        return pieces.with_rows(others, self._as_symbols(self._ids_by_words(texts.select(others))))

    def _as_symbols(self, ids: Ragged) -> Ragged:
        return ids.with_values(looked_up(self._symbol_of, ids.values))

    def _ids_by_words(self, texts: Ragged) -> Ragged:
        """The library gets a long text in parts, since its memory grows by some hundred times the text."""
        is_long = texts.lengths > BYTES_AT_ONCE
        if not is_long.any():
            return self.encoder.encode(texts)
        ids = self.encoder.encode(texts.slices(texts.offsets[:-1], texts.lengths * ~is_long))
        long = np.flatnonzero(is_long)
        return ids.with_rows(long, Ragged.concatenate([self._in_parts(text) for text in texts.select(long).strings()]))

    def _in_parts(self, text: str) -> Ragged:
        """One row. A later part goes behind a word whose ids are then left out, so that it does not begin a text."""
        cuts, added = [0], tuple(self.file.added)
        while gap := BETWEEN_WORDS.search(text, cuts[-1] + BYTES_AT_ONCE // 4):
            while gap and text.endswith(added, 0, gap.start()):  # which would begin a text
                gap = BETWEEN_WORDS.search(text, gap.end())
            cuts.append(gap.start() if gap else len(text))
        first, *later = (text[start:stop] for start, stop in pairwise([*cuts, len(text)]))
        skip = len(self._ids(["a"]).values)
        ids = np.concatenate([self._ids([first]).values, *(self._ids([f"a{part}"]).values[skip:] for part in later)])
        return Ragged(ids, np.array([0, len(ids)]))

    def _within_a_text(self, stretches: Stretches) -> tuple[Ragged, Array | None]:
        later = stretches.follow_tags
        groups = np.flatnonzero(~later), np.flatnonzero(later)
        found = [
            encoder.encode_with_ends(stretches.texts.select(rows))
            for encoder, rows in zip((self.encoder, self._encoder_after_tokens), groups, strict=True)
        ]
        both = Ragged.concatenate([Ragged(ids.values, ids.offsets, ends) for ids, ends in found])
        both = both.select(np.argsort(np.concatenate(groups)))
        return Ragged(both.values, both.offsets), both.origin

    @cached_property
    def _encoder_after_tokens(self) -> Encoder:
        return LibraryEncoder(self.file.for_library(self._as_text, after_token=True), self.file.name)

    @cached_property
    def _decoder(self) -> LibraryEncoder:
        """Only translation needs it, so training with another encoder never loads the library."""
        if isinstance(self.encoder, LibraryEncoder):
            return self.encoder
        return LibraryEncoder(self.file.for_library(self._as_text), self.file.name)

    @cached_property
    def _wrapper(self) -> Wrapper:
        added = re.compile("|".join(map(re.escape, [*self.file.added, "\ufffd", SPACER.starts])))

        def is_tangled(word: str) -> bool:
            return not word.isprintable() or bool(added.search(word))

        def encode(texts: list[str]) -> Ragged:
            rows = Ragged.from_strings(texts)
            return self._as_symbols(self._ids_by_words(rows) if self._works_by_word else self.encoder.encode(rows))

        return Wrapper(self.context, encode, is_tangled if self._works_by_word else None)

    def _ids(self, texts: list[str]) -> Ragged:
        return self.encoder.encode(Ragged.from_strings(texts))

    @cached_property
    def _works_by_word(self) -> bool:
        """Whether no token and no rule spans a space, and a line of ordinary words bears that out."""
        if SPANS_SPACE.search("\0".join(self.file.vocabulary.tokens)):
            return False
        if re.search(r"\w \w", json.dumps(self.file.spec.get("normalizer"))):
            return False
        line, first, *pairs = self._ids([" ".join(PROBE), "a", *(f"a {word}" for word in PROBE)]).lists()
        expected = self._ids(PROBE[:1]).lists()[0] + [number for ids in pairs[1:] for number in ids[len(first) :]]
        return line == expected
