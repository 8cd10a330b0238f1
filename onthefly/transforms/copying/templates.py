"""Templates that write hints into a source, such as `__source__ {src} __target__ {trg} __done__`."""

from collections.abc import Mapping
from dataclasses import dataclass
from string import Formatter
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator

from onthefly.tokens.ragged import Ragged
from onthefly.tokens.symbols import Symbols


class TemplateWord(NamedTuple):
    before: str
    slot: str  # empty in a word that is only text
    after: str


def _parsed(word: str) -> TemplateWord:
    parts = list(Formatter().parse(word))
    slots = [number for number, (_, name, _, _) in enumerate(parts) if name is not None]
    if not slots:
        return TemplateWord("".join(text for text, *_ in parts), "", "")
    _, name, layout, conversion = parts[slots[0]]
    if len(slots) > 1 or not name or layout or conversion:
        raise ValueError(
            f"{word} is not a word with one plain slot. Put a space between slots, and double other braces"
        )
    before, after = ("".join(text for text, *_ in half) for half in (parts[: slots[0] + 1], parts[slots[0] + 1 :]))
    return TemplateWord(before, name, after)


def _with_slots(*names: str) -> AfterValidator:
    def check(template: str) -> str:
        if sorted(word.slot for word in map(_parsed, template.split()) if word.slot) != sorted(names):
            raise ValueError(f"it must have {' and '.join(f'{{{name}}}' for name in names)} once, and no other slot")
        return template

    return AfterValidator(check)


TermTemplate = Annotated[str, _with_slots("src", "trg")]
PhraseTemplate = Annotated[str, _with_slots("trg")]


@dataclass(frozen=True)
class HintTemplate:
    text: str

    def own_words(self) -> list[str]:
        words = map(_parsed, self.text.split())
        return [text for word in words for text in (word.before, word.after) if text]

    def filled(self, slots: Mapping[str, Ragged], symbols: Symbols) -> Ragged:
        """A row of words for each row of the slots, none of which is empty. Its own words have no origin."""
        rows, parts = len(slots["trg"]), []
        for before, slot, after in map(_parsed, self.text.split()):
            if slot:
                parts.append(_glued_between(before, slots[slot], after, symbols))
            else:
                parts.append(Ragged.singly(np.repeat(symbols.intern([before]), rows)))
        return Ragged.side_by_side(parts)


def _glued_between(before: str, words: Ragged, after: str, symbols: Symbols) -> Ragged:
    values, firsts, lasts = words.values.copy(), words.offsets[:-1], words.offsets[1:] - 1
    if before:
        values[firsts] = symbols.intern(before + word for word in symbols.strings(values[firsts]))
    if after:
        values[lasts] = symbols.intern(word + after for word in symbols.strings(values[lasts]))
    return words.with_values(values)
