"""A plain function as a transform."""

import html
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar, get_args, get_type_hints

import numpy as np
from pydantic import PydanticUserError, create_model

from onthefly.chain.chunk import Chunk
from onthefly.chain.editing import UNSET, with_new_texts
from onthefly.chain.spacing import respaced
from onthefly.chain.text import to_words
from onthefly.chain.transform import Transform, When
from onthefly.chain.words import origins
from onthefly.errors import ConfigError
from onthefly.kernels.kernel import Array
from onthefly.options import Options
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.reserved import BOS, EOS, PAD
from onthefly.tokens.scheme import Pair
from onthefly.tokens.vocabulary import Vocabulary

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class Example:
    """What a function transform takes and returns. Change it in place, or make others with `replace`."""

    src: list[str]
    tgt: list[str]  # empty in a language model, and not yet known in translation
    align: list[tuple[int, int]] | None = None  # (source position, target position), if the corpus has them
    fields: dict[str, float] = field(default_factory=dict)
    src_text: str = UNSET  # the line as it was read. Before the tokenizer, a new one replaces the side
    tgt_text: str = UNSET
    line: int = 0
    epoch: int = 0
    vocabs: Pair[Vocabulary] | None = field(default=None, repr=False)  # None while `build_vocab` counts

    def replace(self, **changes: Any) -> "Example":
        return replace(self, **changes)


def transform(
    function: Function | None = None, /, *, when: When = "always", reserves: Sequence[str] = ()
) -> Function | Callable[[Function], Function]:
    """Mark a function transform. `when="train"` makes it noise; `reserves` lists the tags that it adds."""
    if when not in get_args(When):
        raise ConfigError(f"when must be one of {', '.join(get_args(When))}, not {when!r}.")

    def mark(marked: Any) -> Any:
        marked.onthefly_marks = (when, (reserves,) if isinstance(reserves, str) else tuple(reserves))
        return marked

    return mark if function is None else mark(function)


def as_transform(function: Callable[..., Any]) -> type[Transform]:
    when, tags = getattr(function, "onthefly_marks", ("always", ()))
    attributes = {"function": staticmethod(function), "when": when, "tags": tags, "Options": _options_of(function)}
    return type(getattr(function, "__name__", "function"), (_Function,), attributes | {"__doc__": function.__doc__})


def _options_of(function: Callable[..., Any]) -> type[Options]:
    """The keyword parameters as options, typed by their annotations or else by their defaults."""
    name = getattr(function, "__name__", "the function")
    try:
        signature = inspect.signature(function)
        signature.bind_partial(None, None)
        fields: dict[str, Any] = {}
        for key, parameter in list(signature.parameters.items())[2:]:
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[key] = (_type_of(parameter, function), default)
        options = create_model("Options", __base__=Options, **fields)
        options.model_rebuild(force=True)
    except (TypeError, ValueError, NameError, PydanticUserError) as error:
        raise ConfigError(
            f"{name} must look like `def {name}(example, rng, ratio: float = 0.1)`, with options of plain types: "
            f"{str(error).splitlines()[0]}"
        ) from error
    return options


def _type_of(parameter: inspect.Parameter, function: Callable[..., Any]) -> Any:
    if parameter.annotation is parameter.empty:
        types = {bool: bool, int: int | float, float: float, str: str}  # `scale=1` must take 0.5 too
        return types.get(type(parameter.default), Any)
    holder = type("Holder", (), {"__annotations__": {"value": parameter.annotation}})
    return get_type_hints(holder, getattr(inspect.unwrap(function), "__globals__", {}), include_extras=True)["value"]


class _Function(Transform):
    function: ClassVar[Callable[..., Any]]
    tags: ClassVar[tuple[str, ...]]
    takes_text = True

    @classmethod
    def reserves(cls, options: Any) -> Iterable[str]:
        return cls.tags

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        words = chunk.with_sides(to_words(chunk.src, self.symbols), to_words(chunk.tgt, self.symbols))
        counts, results = self._results(words, random)
        parents = np.repeat(np.arange(len(chunk)), counts)
        texts, given = (Pair(each.src.select(parents), each.tgt.select(parents)) for each in (chunk, words))
        made = self._chunk(words, given, counts, results)
        if self.context.on_text:
            made = respaced(made, texts, given, self.symbols, self.tags)
        elif self.context.templated:
            made = made.with_sides(_with_mask(made.src, given.src))
        new = Pair([example.src_text for example in results], [example.tgt_text for example in results])
        return with_new_texts(made, new, texts, self.context)

    def _results(self, chunk: Chunk, random: Random) -> tuple[Array, list[Example]]:
        """How many examples the function makes of each, and all of them."""
        options, function = dict(self.options), type(self).function
        bits = np.random.Philox(key=0)
        rng, state = np.random.Generator(bits), bits.state  # setting the key is ten times as fast as a new generator
        results: list[Example] = []
        counts = np.zeros(len(chunk), np.int64)
        for row, (example, key) in enumerate(zip(self._examples(chunk), random.keys.tolist(), strict=True)):
            state["state"]["key"][0] = key
            bits.state = state
            self.context.location.line = example.line
            before = len(example.src), len(example.tgt), None if example.align is None else list(example.align)
            had = self._delimiters.intersection(example.src + example.tgt)
            made = _as_examples(function(example, rng, **options))
            if before[2] is not None:
                _check_alignments(made, *before)
            for one in made:
                _check_fields(one)
                self._check_delimiters(one, had, example)
            results += made
            counts[row] = len(made)
        self.context.location.line = 0
        return counts, results

    @cached_property
    def _delimiters(self) -> set[str]:
        """The tokens that pad and delimit, in our spelling and the vocabularies', unless the function reserves them."""
        theirs = [v.tokens[n] for v in self.context.vocabs or () for n in (v.pad, v.bos, v.eos) if n != v.unk]
        return {PAD, BOS, EOS, *theirs} - set(self.tags)

    def _check_delimiters(self, made: Example, had: set[str], given: Example) -> None:
        """Such a token is text if it comes from the line. One that the function adds would become `<unk>`."""
        for token in self._delimiters.intersection([*made.src, *made.tgt]) - had:
            if token.lower() not in html.unescape(f"{given.src_text} {given.tgt_text}").lower():
                raise ValueError(
                    f'it added "{token}", which would be taken for text. Add it with the transform suffix or prefix, '
                    f'or mark the function with @onthefly.transform(reserves=["{token}"])'
                )

    def _examples(self, chunk: Chunk) -> Iterable[Example]:
        src, tgt = self.symbols.tokens(chunk.src), self.symbols.tokens(chunk.tgt)
        src_text, tgt_text = (text.select(chunk.source).strings() for text in chunk.text)
        links = None if chunk.links is None else chunk.alignment().lists()
        fields = {name: values.tolist() for name, values in chunk.fields.items()}
        for i, (line, epoch) in enumerate(zip(chunk.line.tolist(), chunk.epoch.tolist(), strict=True)):
            align = None if links is None else list(zip(links[i][::2], links[i][1::2], strict=True))
            numbers = {name: values[i] for name, values in fields.items() if not math.isnan(values[i])}
            yield Example(src[i], tgt[i], align, numbers, src_text[i], tgt_text[i], line, epoch, self.context.vocabs)

    def _chunk(self, before: Chunk, given: Pair[Ragged], counts: Array, results: list[Example]) -> Chunk:
        src = self._side([example.src for example in results], given.src, given.tgt)
        tgt = self._side([example.tgt for example in results], given.tgt, given.src)
        chunk = before.children(counts, src, tgt)
        fields, unset = {}, np.full(len(chunk), np.nan)
        for name in dict.fromkeys([*chunk.fields, *(name for example in results for name in example.fields)]):
            olds = chunk.fields.get(name, unset)  # an example that the function made anew has its parent's
            fields[name] = np.array([ex.fields.get(name, old) for ex, old in zip(results, olds, strict=True)], float)
        if before.links is None:
            return replace(chunk, fields=fields)
        links = Ragged.from_lists([[end for link in example.align or () for end in link] for example in results])
        return replace(chunk, fields=fields).with_links(links)

    def _side(self, rows: list[list[str]], parents: Ragged, opposite: Ragged) -> Ragged:
        """Symbols for tokens. `</s>` is the reserved token if the function reserves it or was given it as such."""
        flat = [token for row in rows for token in row]
        distinct = dict.fromkeys(flat)
        for token in distinct:
            if not isinstance(token, str):
                raise TypeError(f"a token must be a string, not {token!r}")
        numbers = dict(zip(distinct, self.symbols.intern(distinct).tolist(), strict=True))
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        side = Ragged.from_lengths(np.fromiter(map(numbers.__getitem__, flat), np.int32, len(flat)), lengths)
        for token, reserved in self.symbols.reserved.items():
            if numbers.get(token, reserved) != reserved:
                own = np.full(len(side), token in self.tags)
                if token in self._delimiters:  # it may have been copied, or moved to the other side
                    own |= parents.sum(parents.values == reserved) + opposite.sum(opposite.values == reserved) > 0
                _restore_reserved(side, parents, numbers[token], reserved, own)
        return side


def _with_mask(side: Ragged, parents: Ragged) -> Ragged:
    """Each token is learned if the one is that it replaces."""
    assert parents.origin is not None
    places = Ragged.from_lists(list(map(origins, parents.lists(), side.lists())))
    mask = np.append(parents.origin, -1)[np.where(places.values < 0, -1, parents.offsets[side.rows()] + places.values)]
    return replace(side, origin=mask.astype(np.int32))


def _restore_reserved(side: Ragged, parents: Ragged, text: int, reserved: int, own: Array) -> None:
    """Strings do not tell a prefix's `to` from the corpus's: the n-th in a row is what the n-th was before."""
    for row in np.unique(side.rows()[side.values == text]):
        places = side.offsets[row] + np.flatnonzero(side[row] == text)
        were = parents[row][np.isin(parents[row], (text, reserved))][: len(places)]
        side.values[places[: len(were)]] = were
        side.values[places[len(were) :]] = reserved if own[row] else text


def _as_examples(result: Any) -> list[Example]:
    made = [] if result is None else [result] if isinstance(result, Example) else result
    made = list(made) if inspect.isgenerator(made) else made
    if not isinstance(made, list | tuple) or not all(isinstance(example, Example) for example in made):
        raise TypeError(f"it must return the example, a list of examples or None, not {result!r:.80}")
    if not all(isinstance(side, list | tuple) for example in made for side in (example.src, example.tgt)):
        raise TypeError("example.src and example.tgt must be lists of strings")
    return list(made)


def _check_fields(example: Example) -> None:
    for name, value in example.fields.items():
        try:
            float(value)
        except (TypeError, ValueError):
            raise TypeError(f"example.fields[{name!r}] must be a number, not {value!r:.80}") from None


def _check_alignments(made: list[Example], src_length: int, tgt_length: int, align: Any) -> None:
    for example in made:
        if align and example.align is not None and example.align == align:
            stale = (len(example.src), len(example.tgt)) != (src_length, tgt_length)
        else:
            stale = not all(0 <= i < len(example.src) and 0 <= j < len(example.tgt) for i, j in example.align or ())
        if stale:
            raise ValueError("it changed the tokens but not example.align to match. Update that, or remove path_align")
