"""Running transforms in a row. Seeding, skipping, timing, counting and blaming are written once, here."""

import time
import traceback
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from onthefly.chain.chunk import Chunk
from onthefly.chain.spacing import on_words
from onthefly.chain.step import Step, keeper, schemes_along, template_of
from onthefly.chain.tally import Tally
from onthefly.chain.text import to_words, without_blanks
from onthefly.chain.transform import Context, Joiner, Mode, Transform, When
from onthefly.errors import ConfigError, OnTheFlyError, TransformError
from onthefly.kernels.kernel import Array
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.scheme import SIDES, Pair

RUNS_IN: dict[When, tuple[Mode, ...]] = {
    "always": ("train", "valid", "count", "translate"),
    "corpus": ("train", "valid", "count"),
    "train": ("train",),
}


class Chain:
    """The transforms of one corpus that run in the mode of `context`, whose `vocabs` are those of the final sides.

    The sides are text up to the last step that needs text, and words from the start if there is none.
    """

    def __init__(self, corpus: str, steps: Sequence[Step], context: Context) -> None:
        self.corpus, self._steps, self._context, self._location = corpus, steps, context, context.location
        *self._schemes_before, self.schemes = schemes_along(steps)
        tokenizer, template = keeper(steps), template_of(steps)
        self.keeps_whitespace, self.masked = tokenizer is not None, template is not None
        self._text_steps = steps.index(last) + 1 if (last := tokenizer or template) else 0
        self._pair_steps = steps.index(template) + 1 if template and template.kind.reads == "pairs" else 0
        self.reads_pairs = context.has_target or (self._pair_steps > 0 and context.mode != "translate")
        self._tokenizer_key = tokenizer and tokenizer.key
        if template:  # which may have been made for another chain
            context = replace(context, turn_tokens=context.shared((template.key, self._tokenizer_key), set[str]))
        self._context = replace(context, tokenizer=tokenizer and tokenizer.options, templated=self.masked)
        self.users_labels = {step.label for step in steps if step.is_users}
        self.transforms = [
            (step.label, self._make(number))
            for number, step in enumerate(steps)
            if context.mode in RUNS_IN[step.kind.when]
        ]

    @property
    def shape(self) -> tuple[object, ...]:
        """What chains must have in common to run as one. The options of their transforms may differ."""
        steps = tuple(
            (label, type(each), each.context.on_text, each.context.schemes) for label, each in self.transforms
        )
        sides = self.schemes, self._text_steps > 0, self.keeps_whitespace, self.masked, self.reads_pairs
        return steps, sides, self._context.frame, id(self.joiner)

    def side_of(self, text: Ragged) -> Ragged:
        """Lines of UTF-8 as the first step takes them."""
        return without_blanks(text) if self._text_steps else self._context.symbols.words(text)

    def swaps_from(self, number: int) -> bool:
        """Whether the source before this step ends up as the target."""
        return sum(step.kind.swaps_sides for step in self._steps[number:]) % 2 == 1

    def inventory(self, characters: Pair[set[str]]) -> Pair[set[str]]:
        """The tokens that training could make, noise included, from text whose final sides have these characters."""
        characters, tokens = Pair(*map(set, characters)), Pair(set[str](), set[str]())
        for number, step in enumerate(self._steps):
            if not step.kind.needs_vocabulary:
                transform = self._make(number)
                for side, final in zip(SIDES, SIDES[::-1] if self.swaps_from(number + 1) else SIDES, strict=True):
                    added = list(transform.inventory(side, characters.of(final)))
                    tokens.of(final).update(added)
                    characters.of(final).update("".join(added))  # for a tokenizer that follows
        return tokens

    def _make(self, number: int) -> Transform:
        """A built-in transform is made once for all chains that have it in the same surroundings."""
        step, around = self._steps[number], self._context
        if step.is_users:
            return self._make_new(number)
        place = number < self._text_steps, number < self._pair_steps and self.reads_pairs, self.swaps_from(number)
        chain = self._schemes_before[number], self.schemes, self._tokenizer_key, self.masked, around.frame
        turn_tokens = frozenset(around.turn_tokens if step.key == self._tokenizer_key else ())
        key = Chain, step.key, place, chain, around.skips_bad_lines, turn_tokens
        return around.shared(key, lambda: self._make_new(number))

    def _make_new(self, number: int) -> Transform:
        step, vocabs, final = self._steps[number], self._context.vocabs, self.schemes
        context = replace(self._context, schemes=self._schemes_before[number], counts=Counter(), counts_by_example=[])
        if number < self._text_steps:
            context = replace(context, on_text=True)
        if number < self._pair_steps:
            context = replace(context, has_target=self.reads_pairs)
        if self.swaps_from(number):
            vocabs, final = vocabs and vocabs.swapped(), final.swapped()
            # The text to translate is on the target side until it is swapped.
            context = replace(context, has_target=context.has_target or context.mode == "translate")
        context = replace(context, final_schemes=final, vocabs=vocabs)
        try:
            if vocabs is None and step.kind.needs_vocabulary:
                raise ConfigError(
                    'it needs the vocabulary, so it cannot run while that is counted. Use when = "train".'
                )
            return step.kind(step.options, context)
        except OnTheFlyError as error:
            raise type(error)(f'corpus "{self.corpus}", transform {step.name}: {error}') from error

    @property
    def joiner(self) -> Joiner | None:
        first = self.transforms[0][1] if self.transforms else None
        return first if isinstance(first, Joiner) else None

    def join(self, lines: Chunk, offsets: Array, tally: Tally) -> Chunk:
        """One example for each group of lines."""
        assert self.joiner is not None
        label = self.transforms[0][0]
        with tally.timing(label):
            joined = self.joiner.join(lines, offsets)
        self.count(label, self.joiner, lines, joined, tally)
        return joined

    def run(self, chunk: Chunk, tally: Tally) -> Iterator[tuple[str, Chunk]]:
        """The chunk after each transform but a joiner."""
        for label, transform in self.transforms[self.joiner is not None :]:
            if len(chunk):
                chunk = self.step(label, transform, chunk, tally)
            yield label, chunk
        self._location.place = self.corpus, ""

    def step(self, label: str, transform: Transform, chunk: Chunk, tally: Tally) -> Chunk:
        self._location.place = self.corpus, label
        started = time.perf_counter()
        try:
            result = self.apply(label, transform, chunk)
        except Exception as error:
            raise self._blame(label, transform, chunk, error) from error
        tally.seconds[label] += time.perf_counter() - started
        tally.add(_dropped(chunk, result), self.corpus, "dropped", label)
        self.count(label, transform, chunk, result, tally)
        return result

    def apply(self, label: str, transform: Transform, chunk: Chunk) -> Chunk:
        """A `step` without the timing, counting and blaming."""
        random, on_text = chunk.random.fork(label), transform.context.on_text
        transform.context.forget_counts()  # those of a call that failed
        if on_text and not transform.takes_text:
            return on_words(transform, chunk, random)
        result = transform(chunk, random)
        if transform.fills_template and not self.keeps_whitespace:
            return result.with_sides(to_words(result.src, transform.symbols, masked=True))
        if self.masked and not on_text and result.src.origin is None:
            raise ConfigError(
                "it lost the loss mask. Change sides only by the methods of Ragged, which carry it along."
            )
        return result

    def count(self, label: str, transform: Transform, before: Chunk, after: Chunk, tally: Tally) -> None:
        """Add the tokens, and move the transform's own counts to the tally."""
        context = transform.context
        if before.corpus is None:
            for name, amount in {"tokens_in": before.tokens, "tokens_out": after.tokens, **context.counts}.items():
                tally.add(amount, self.corpus, "transforms", label, name)
        else:
            for name, chunk in ("tokens_in", before), ("tokens_out", after):
                tokens = chunk.src.lengths + chunk.tgt.lengths
                tally.add_each(tokens, chunk.owners(self.corpus), "transforms", label, name)
            for name, amounts in context.counts_by_example:
                tally.add_each(amounts, before.corpus, "transforms", label, name)
        context.forget_counts()

    def _blame(self, label: str, transform: Transform, chunk: Chunk, error: Exception) -> TransformError:
        """A transform treats each example on its own, so halving the chunk finds one that fails."""
        line, self._location.line = self._location.line, 0
        while not line and len(chunk) > 1:
            for half in map(chunk.select, np.array_split(np.arange(len(chunk)), 2)):
                try:
                    self.apply(label, transform, half)
                except Exception as again:
                    chunk, error = half, again
                    break
            else:
                break
        line = line or (int(chunk.line[0]) if len(chunk) == 1 else 0)
        place = f'corpus "{self.corpus}"' + (f", line {line:,}" if line else "")
        return TransformError(f"{place}: the transform {label} failed: {_describe(error)}")


def finished(chunks: Iterable[tuple[str, Chunk]]) -> Chunk:
    """The last of the chunks. The others are let go as they come."""
    return deque(chunks, maxlen=1)[0][1]


def _dropped(before: Chunk, after: Chunk) -> int:
    """How many examples left no trace. One may have become several."""
    if after.source is before.source:
        return 0
    if len(after.text.src) != len(before.text.src):  # a function has set the text
        return max(len(before) - len(after), int(np.count_nonzero(~np.isin(before.line, after.line))))
    survives = np.zeros(len(before.text.src), bool)
    survives[after.source] = True
    return max(len(before) - len(after), int(np.count_nonzero(~survives[before.source])))


def _describe(error: Exception) -> str:
    if isinstance(error, OnTheFlyError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    package = str(Path(__file__).parents[1])
    frame = next((frame for frame in frames if not frame.filename.startswith(package)), None)
    return f"{type(error).__name__}: {error}" + (f" (at {frame.filename}:{frame.lineno})" if frame else "")
