"""Telling from the start of a file that it was given under the wrong key. This only ever words a message."""

import csv
import io
import json
import re
from itertools import islice
from typing import NamedTuple

HEAD_BYTES = 1 << 14
_ROWS = 50
_PROLOG = r"\s*+(?><\?xml.*?\?>\s*|<!--.*?-->\s*|<!DOCTYPE[^\[>]*(?:\[.*?\])?\s*>\s*)*+"
_EXTRACT = "Extract its text first"
# The name, how such a file begins, and its key or else what to do.
_BEGINNINGS = (
    ("TMX", _PROLOG + r"<tmx[\s>]", "path_xml"),
    ("XLIFF", _PROLOG + r"<(\w+:)?xliff[\s>]", "path_xml"),
    ("WMT's XML", _PROLOG + r"<dataset[\s>]", "path_xml"),
    ("WMT's SGML", _PROLOG + r"<(srcset|refset|tstset|mteval|seg id|doc [^>]*docid)\b", "path_sgm"),
    ("HTML", r"\s*<(!doctype html|html[\s>])", _EXTRACT),
    ("XML", r"\s*<\?xml\s", _EXTRACT),
    ("a gettext catalogue", r'(#[^\n]*\n|\s)*+msgid "', "Convert it to XLIFF or CSV"),
    ("subtitles", r"WEBVTT\b|\s*\d+\r?\n\d\d:\d\d:\d\d[,.]\d+ --> ", _EXTRACT),
)
_DELIMITERS = {"\t": "tabs", " ||| ": "three bars", ";": "semicolons", ",": "commas", "|": "bars"}


class OtherFormat(NamedTuple):
    name: str
    remedy: str  # a key, with any options, or a sentence
    sure: bool = True  # enough to warn about a file that could be read

    @property
    def advice(self) -> str:
        remedy = f"Read it with {self.remedy}" if self.remedy.startswith("path_") else self.remedy
        return f"looks like {self.name}. {remedy}."


def other_format(head: bytes, key: str, delimiter: str | None = None) -> OtherFormat | None:
    """What a file that begins like this seems to be, unless that suits its key and delimiter."""
    if b"\0" in head:
        return None
    text = head.decode(errors="replace").removeprefix("\ufeff")
    found = _markup(text) or _json(text)
    if found and found.name == "XML" and key in ("path_xml", "path_sgm"):
        return None
    whole_lines = text if len(head) < HEAD_BYTES else text.rpartition("\n")[0]
    found = found or _columns(whole_lines, delimiter)
    if not found and whole_lines.strip() and not any(sign in text for sign in ("{", "[", "<", delimiter or "\t")):
        found = None if delimiter else OtherFormat("plain text", "path_src", sure=False)
    return None if found and found.remedy == key else found


def _markup(text: str) -> OtherFormat | None:
    matches = (OtherFormat(name, key) for name, start, key in _BEGINNINGS if re.match(start, text, re.I | re.S))
    return next(matches, None)


def _json(text: str) -> OtherFormat | None:
    first, _, rest = text.strip().partition("\n")
    if re.match(r'\s*\[\s*[{\[]\s*"', text) and not (rest and _is_json(first)):
        return OtherFormat("one JSON array", "path_json")
    if re.match(r'\s*\[\s*\n\s*"', text):
        return OtherFormat("a JSON list of strings", "Save one string a line for path_src, or pass the list as `src`")
    if re.match(r'\[?\s*\{\s*"[^"]*"\s*:', first) and (not rest or _is_json(first)):
        return OtherFormat("JSON lines", "path_jsonl")
    if re.match(r'\s*\{\s*\n\s*"[^"]*"\s*:', text):
        return OtherFormat("an indented JSON object", "Save its records as one array for path_json")
    return None


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _columns(text: str, own: str | None) -> OtherFormat | None:
    fits = own is not None and bool(_rows(text, own) or (own != "," and text.count(own) > 0.9 * text.count("\n") > 9))
    if fits and own != ",":  # commas may fit by chance, as decimal ones do
        return None
    for delimiter, name in _DELIMITERS.items():
        if delimiter not in (own or "") and len(rows := _rows(text, delimiter)) > fits:
            unquoted = delimiter in ("\t", " ||| ")
            key = "path_tsv" if unquoted else "path_csv"
            option = "" if delimiter in "\t," else f' and `delimiter: "{delimiter}"`'
            header = all(re.fullmatch(r"[\w.-]*", cell) for cell in rows[0])
            sure = len(rows) > 2 and (unquoted or header or own == ",")
            return OtherFormat(f"columns with {name} between them", key + option, sure)
    return None


def _rows(text: str, delimiter: str) -> list[list[str]]:
    """The first rows, if all have the same number of several cells."""
    if delimiter not in text:
        return []
    splits = [[line.split(delimiter) for line in text.split("\n", _ROWS)[:_ROWS] if line.strip()]]
    if len(delimiter) == 1:
        quoted = list(filter(None, islice(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter), _ROWS)))
        splits.append(quoted[:-1] if len(quoted) > 3 else quoted)  # the last may have been cut
    for rows in splits:
        if len({len(row) for row in rows}) == 1 and len(rows[0]) > 1:
            return rows
    return []
