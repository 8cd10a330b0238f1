"""Translation memories and test sets in XML and SGML."""

import html
import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from onthefly.corpus.formats.fields import FormatWithNumbers, as_number, brief
from onthefly.corpus.formats.format import (
    NOT_UTF8,
    BadRecord,
    FileFormat,
    OpenFile,
    Paths,
    Record,
    RecordBlock,
    Records,
    judged,
    most_held,
)
from onthefly.errors import DataError

if TYPE_CHECKING:
    from onthefly.corpus.formats.parsers.xml_units import Unit

_SEGMENT_TAG = re.compile(rb"<(/?)seg(?:\s[^<>]*?)?(/?)>", re.IGNORECASE)
_INLINE_TAG = re.compile(r"""</?([A-Za-z][\w:-]*+)(?:\s++[\w:-]++=(?:"[^"]*+"|'[^']*+'))*+\s*+/?>""")
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")
_SET_TAG = re.compile(rb"<(/?)(?:src|ref|tst)set\b", re.IGNORECASE)


class Xml(FormatWithNumbers, FileFormat):
    key = "path_xml"
    order = 9
    borrowed = ("src_lang", "tgt_lang")

    path_xml: Paths | None = None
    """TMX, XLIFF 1.2 or 2, or WMT's XML. Inline markup gives its text, without native code. `fields` takes a
    unit's attributes, and in TMX also its `prop` elements by their `type`."""
    src_lang: str = ""
    """The source's language, where `path_xml` leaves a choice. `en` matches `en-US`. Transforms get it too."""
    tgt_lang: str = ""
    """The target's language, likewise. Both may be set at the top level."""

    @property
    def parallel(self) -> bool:
        return True

    def records(self, file: OpenFile) -> Records:
        from onthefly.corpus.formats.parsers.languages import LanguageChoice
        from onthefly.corpus.formats.parsers.xml_units import XmlReader

        languages, count, lacking = LanguageChoice(self.src_lang, self.tgt_lang, file), 0, 0
        for batch in XmlReader(file).batches():
            units = batch[: file.most_records and file.most_records - count]
            pairs = list(map(languages.sides, units))
            count, lacking = count + len(units), lacking + pairs.count((None, None))
            file.direction = languages.direction
            if lacking:
                file.warn("sides", f"has units that lack a side, {lacking:,} in all. They count as empty examples.")
            yield self._block(units, pairs, file.longest)
        if lacking == count > 0:
            raise DataError(f"no unit of {file.label} has both sides. {languages.explain()}")

    def _block(self, units: "list[Unit]", pairs: list[tuple[str | None, str | None]], longest: int) -> RecordBlock:
        import numpy as np

        from onthefly.corpus.formats.parsers.blocks import block_of

        def judge(row: int) -> Record:
            (line, attributes, *_), texts = units[row], [text.encode() for text in pairs[row] if text]
            return judged(partial(self._record, texts), line, attributes, longest) if texts else Record(line)

        lines = np.array([unit[0] for unit in units], np.int64)
        numbers = [[unit[1].get(str(name)) for unit in units] for name in self.fields.values()]
        return block_of(lines, list(zip(*pairs, strict=True)), numbers, judge, longest)

    def _record(self, texts: list[bytes], line: int, attributes: dict[str, str]) -> Record:
        names = list(map(str, self.fields.values()))
        if missing := [name for name in names if name not in attributes]:
            raise BadRecord(f"no attribute or property {missing[0]} (only {brief(list(attributes))}). Check `fields`")
        return Record(line, texts, [as_number(attributes[name], name) for name in names])


class Sgml(FileFormat):
    """These files are no XML: their text has a bare < or & wherever it likes."""

    key = "path_sgm"
    order = 10

    path_sgm: Paths | None = None
    """The source side of a test set of WMT or IWSLT: one example for each `<seg>`, without inline tags."""
    path_sgm_tgt: Paths | None = None
    """The references that go with `path_sgm`, in the same order."""

    @property
    def parallel(self) -> bool:
        return self.path_sgm_tgt is not None

    @property
    def sides(self) -> int:
        return 1

    @property
    def paths(self) -> dict[str, list[str]]:
        return self.model_dump(exclude_none=True)

    def records(self, file: OpenFile) -> Records:
        for number, content in _segments(file):
            try:
                text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), _without_tags(content.decode()))
            except UnicodeDecodeError:
                yield Record(number, fault=NOT_UTF8)
            else:
                kept = text.strip(" \t\n").encode()
                yield Record(number, too_long=True) if len(kept) > file.longest else Record(number, [kept])


def _without_tags(text: str) -> str:
    """A tag that is never closed, such as <unk> or <URL>, is text."""
    closed = {tag[1].lower() for tag in _INLINE_TAG.finditer(text) if tag[0].startswith("</")}
    return _INLINE_TAG.sub(lambda tag: "" if tag[0].endswith("/>") or tag[1].lower() in closed else tag[0], text)


def _segments(file: OpenFile) -> Iterator[tuple[int, bytes]]:
    """What stands between each <seg> and its end, with the line where it begins."""
    begun, held, open_sets, found = 0, bytearray(), 0, False
    for number, line in _raw_lines(file):
        at = 0
        for tag in _SEGMENT_TAG.finditer(line):
            if bool(begun) != bool(tag[1]):
                raise DataError(f"{file.label}, line {begun or number:,}: <seg> and </seg> do not pair up. Correct it.")
            if tag[1] or tag[2]:
                yield begun or number, bytes(held + line[at : tag.start()]) if begun else b""
            begun, held, at, found = 0 if tag[1] or tag[2] else number, bytearray(), tag.end(), True
        if begun:
            held += line[at:].removesuffix(b"\r") + b"\n"
            if len(held) > most_held(file.longest):
                raise DataError(
                    f"{file.label}, line {begun:,}: the <seg> does not end. Close it, or raise max_line_bytes."
                )
        elif not at or at < len(line):
            open_sets += sum(-1 if closing else 1 for closing in _SET_TAG.findall(line))
    if begun or open_sets > 0:
        raise DataError(f"{file.label} ends before its last tags are closed. Fetch the whole file.")
    if not found:
        raise DataError(f"{file.label} has no <seg>. Check the key and the path.")


def _raw_lines(file: OpenFile) -> Iterator[tuple[int, bytes]]:
    """Unchecked, since the tags of a line count even if its text is bad."""
    held, first = b"", 1
    for chunk in file.chunks():
        *lines, held = (held + chunk).split(b"\n")
        yield from enumerate(lines, first)
        first += len(lines)
        if len(held) > most_held(file.longest):
            raise DataError(f"{file.label}, line {first:,} has over {len(held):,} bytes. Raise max_line_bytes.")
    yield first, held
