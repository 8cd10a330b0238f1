"""Lists of strings in the config itself."""

from collections.abc import Iterator
from typing import Self

from pydantic import Field, model_validator

from onthefly.corpus.formats.format import BadRecord, InlineFormat, Record, encoded
from onthefly.wording import counted


class StringLists(InlineFormat):
    key = "src"
    order = 5
    label = "the list"

    src: list[str] | None = Field(default=None, repr=False)
    """The source lines themselves, in place of a file."""
    tgt: list[str] | None = Field(default=None, repr=False)
    """The target lines that go with `src`."""

    @property
    def parallel(self) -> bool:
        return self.tgt is not None

    def records(self, longest: int) -> Iterator[Record]:
        sides = [side for side in (self.src, self.tgt) if side is not None]
        for number, strings in enumerate(zip(*sides, strict=True), 1):
            try:
                texts = [encoded(string) for string in strings]
            except BadRecord as fault:
                yield Record(number, fault=str(fault))
            else:
                too_long = any(len(text.replace(b"\r\n", b"\n").rstrip(b"\n")) > longest for text in texts)
                yield Record(number, too_long=True) if too_long else Record(number, texts)

    def about(self, most_records: int | None) -> str:
        return f"a list of {counted(len((self.src or [])[:most_records]), 'line')}"

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.src is not None and self.tgt is not None and len(self.src) != len(self.tgt):
            raise ValueError(
                f"src has {counted(len(self.src), 'line')} but tgt has {len(self.tgt):,}. They must be equally long"
            )
        return self
