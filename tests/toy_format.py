"""A format from outside the package. Its records span lines: a source, a target and a score, each on its own line.

A bar stands for a line break in the text.
"""

from itertools import groupby

from pydantic import Field

from onthefly.corpus.formats.fields import FormatWithNumbers
from onthefly.corpus.formats.format import FileFormat, Paths, Record


class Cards(FormatWithNumbers, FileFormat):
    key = "path_cards"
    unit = "card"

    path_cards: Paths | None = None
    """Cards of three lines."""
    card_rule: str = Field(default="--", min_length=1)
    """The line between two cards."""

    @property
    def parallel(self):
        return True

    def records(self, file):
        groups = groupby((line.text for line in file.lines()), key=self.card_rule.encode().__eq__)
        cards = (list(lines) for is_rule, lines in groups if not is_rule)
        for number, card in enumerate(cards, 1):
            if len(card) == 3:
                texts = [text.replace(b"|", b"\n") for text in card[:2]]
                yield Record(number, texts, [float(card[2])] * len(self.fields))
            else:
                yield Record(number, fault=f"{len(card)} lines instead of 3. Complete it")
