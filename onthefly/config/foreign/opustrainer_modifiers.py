"""OpusTrainer's modifiers, with their options as it names them, and the transforms that they become."""

import os
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import AfterValidator, Field, PositiveInt, ValidationError, model_validator

from onthefly.chain import registry
from onthefly.config.problems import KeyPath, Problems, suggest
from onthefly.options import Options, Probability

RETOKENIZE = (
    "onthefly does not have this modifier. `Tags: 0` does the same for SentencePiece, with custom_detok_src, "
    "custom_detok_trg, spm_vocab_src and spm_vocab_trg."
)
Size = Annotated[int, Field(ge=1, le=1000)]


class Wish(NamedTuple):
    """A transform that a stage asks for."""

    name: str
    options: dict[str, Any]


class Modifier(Options):
    """The options of a modifier. In the file, its name is the key of `probability`."""

    transform: ClassVar[str]
    prefix: ClassVar[str] = ""  # which the transform has before the name of each option
    ordered: ClassVar[tuple[str, ...]] = ()  # a lower and an upper bound

    probability: Probability

    def wishes(self) -> Iterator[Wish]:
        options = {self.prefix + key: value for key, value in self.model_dump(exclude={"probability"}).items()}
        yield Wish(self.transform, {"prob": self.probability} | options)

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.ordered and getattr(self, self.ordered[0]) > getattr(self, self.ordered[1]):
            low, high = (f"{key}, {getattr(self, key)}" for key in self.ordered)
            raise ValueError(f"{low}, is above {high}. Lower it, or raise that")
        return self


def _valid_as(transform: str, option: str) -> AfterValidator:
    """The transform's own check of an option, so that its complaint gets the place of the modifier's."""

    def check(value: str) -> str:
        try:
            registry.find(transform).Options(**{option: value})
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from error
        return value

    return AfterValidator(check)


class UpperCaseModifier(Modifier):
    def wishes(self) -> Iterator[Wish]:
        yield Wish("uppercase", {"prob": self.probability, "keep_accents": True})


class TitleCaseModifier(Modifier):
    transform = "titlecase"


class RemoveEndPunctModifier(Modifier):
    transform = "remove_end_punct"


class MergeModifier(Modifier):
    transform = "merge"
    prefix = "merge_"
    ordered = ("min_lines", "max_lines")

    min_lines: PositiveInt = 2
    max_lines: PositiveInt = 4


class NoiseModifier(Modifier):
    transform = "noise_pair"
    prefix = "noise_"
    ordered = ("min_word_length", "max_word_length")

    min_word_length: Size = 2
    max_word_length: Size = 5
    max_words: Size = 6


class PrefixModifier(Modifier):
    transform = "target_phrase"
    prefix = "phrase_"
    ordered = ("min_words", "max_words")

    min_words: PositiveInt = 2
    max_words: PositiveInt = 5
    template: Annotated[str, _valid_as("target_phrase", "phrase_template")] = "__start__ {trg} __end__ "

    @model_validator(mode="after")
    def _check_space(self) -> Self:
        if not self.template.endswith(" "):
            raise ValueError(
                "template would run into the source's first word, which onthefly cannot do. End it in a space"
            )
        return self


class TyposModifier(Modifier):
    char_swap: Probability = 0.1
    missing_char: Probability = 0.1
    extra_char: Probability = 0.1
    nearby_char: Probability = 0.1
    similar_char: Probability = 0.1
    skipped_space: Probability = 0.1
    random_space: Probability = 0.1
    repeated_char: Probability = 0.1
    unichar: Probability = 0.1

    def wishes(self) -> Iterator[Wish]:
        """Once any kind is named, the others are off."""
        rates = self.model_dump(exclude={"probability"}, exclude_unset=len(self.model_fields_set) > 1)
        yield Wish("typos", {"prob": self.probability, "typo_rates": rates})


def _detokenizer(name: str) -> str:
    """Our name for it. A bare language means Moses."""
    family, colon, language = name.partition(":")
    if not name or family == "spaces":
        return "none"
    if (colon and family not in ("icu", "moses")) or not (language if colon else name).replace("-", "_").isidentifier():
        raise ValueError(f"{name!r:.40} is no detokenizer. Use null, a language such as zh, moses:zh or icu:zh")
    return "spacers" if family == "icu" else f"moses:{language or name}"


Detokenization = Annotated[str, AfterValidator(_detokenizer)]


class TagsModifier(Modifier):
    template: Annotated[str, _valid_as("terminology", "term_template")] = "__source__ {src} __target__ {trg} __done__"
    augment: Probability = 0.0
    replace: Probability = 0.0
    tag: Probability = 1.0
    custom_detok_src: Detokenization = "none"
    custom_detok_trg: Detokenization = "none"
    spm_vocab_src: str = ""
    spm_vocab_trg: str = ""
    spm_vocab: str = ""  # for both sides, in older releases

    @model_validator(mode="after")
    def _check_tags(self) -> Self:
        if round(self.augment + self.replace, 9) > 1:
            raise ValueError("augment and replace add up to more than 1. Lower one")
        if self.probability and not (self.augment or self.replace or self.tag):
            raise ValueError("tag, augment and replace are all 0, which leaves nothing to do. Raise one")
        if not self.spm_vocab and bool(self.spm_vocab_src) != bool(self.spm_vocab_trg):
            raise ValueError("spm_vocab_src and spm_vocab_trg go together. Give both, or neither")
        return self

    def models(self, folder: str) -> dict[str, str]:
        given = {"src": self.spm_vocab_src or self.spm_vocab, "tgt": self.spm_vocab_trg or self.spm_vocab}
        return {f"{side}_subword_model": os.path.join(folder, path) for side, path in given.items() if path}

    @property
    def detokenizers(self) -> dict[str, str]:
        return {"src_detokenizer": self.custom_detok_src, "tgt_detokenizer": self.custom_detok_trg}

    def wishes(self) -> Iterator[Wish]:
        """Hints get what the other two ways leave. If `tag` is less than that, the three share the rest."""
        total = min(1.0, self.augment + self.replace + self.tag) or 1.0
        shares = {"term_augment": min(1.0, self.augment / total), "term_replace": min(1.0, self.replace / total)}
        spacers = [key[:3] for key, name in self.detokenizers.items() if name == "spacers"]
        options = {"prob": self.probability, "term_template": self.template, "term_spacers": spacers}
        yield Wish("terminology", options | shares)
        if not self.models("") and set(self.detokenizers.values()) != {"none"}:
            yield Wish("detokenize", self.detokenizers)


MODIFIERS = {kind.__name__.removesuffix("Modifier"): kind for kind in Modifier.__subclasses__()}


def read_modifiers(listed: Any, path: KeyPath, problems: Problems) -> dict[KeyPath, Modifier]:
    """The valid modifiers of a list, in order and by their places. A list among them is flattened."""
    if not listed:
        return {}
    if not isinstance(listed, list):
        problems.add(path, "it must be a list, with entries such as `- UpperCase: 0.05`.")
        return {}
    found: dict[KeyPath, Modifier] = {}
    for number, entry in enumerate(listed):
        if isinstance(entry, list):
            found |= read_modifiers(entry, (*path, number), problems)
        elif not entry or not isinstance(entry, dict):
            problems.add(
                (*path, number), f"{entry!r:.60} is no modifier with a probability, such as `UpperCase: 0.05`."
            )
        elif modifier := _read_modifier(entry, (*path, number), problems):
            found[(*path, number, next(iter(entry)))] = modifier
    return found


def _read_modifier(entry: dict[str, Any], path: KeyPath, problems: Problems) -> Modifier | None:
    (name, probability), *given = entry.items()
    if name not in MODIFIERS:
        advice = suggest(name, MODIFIERS) or f" An entry begins with one of {', '.join(MODIFIERS)}."
        problems.add((*path, name), RETOKENIZE if name == "Retokenize" else f"unknown modifier.{advice}")
        return None
    kind, options = MODIFIERS[name], {key: value for key, value in given if value is not None}
    known = [key for key in kind.model_fields if key != "probability"]
    for key in [key for key in options if key not in known or unfilled(options[key])]:
        advice = "Begin each modifier with a dash." if key in MODIFIERS else f"It has {', '.join(known) or 'none'}."
        unknown = f"{name} has no such option.{suggest(key, known)} {advice}"
        problems.add((*path, key), (key in known and unfilled(options[key])) or unknown)
        del options[key]
    try:
        return kind.model_validate(options | {"probability": probability})
    except ValidationError as error:
        for detail in error.errors():
            key = name if detail["loc"] in ((), ("probability",)) else str(detail["loc"][0])
            problems.add((*path, key), complaint(detail))
        return None


def complaint(detail: Any) -> str:
    message = detail["msg"].removeprefix("Value error, ").rstrip(".")
    if detail["type"] == "value_error":
        return f"{message}."
    return f"{message[0].lower()}{message[1:]}, not {detail['input']!r:.80}."


def unfilled(value: Any) -> str:
    """What to say if the value is a template's blank, such as `{dataset0}`, which YAML reads as a mapping."""
    if isinstance(value, dict) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}} is a blank in a template. Fill it in."
    return ""
