"""Vocabulary files: ours, `token TAB count`, and those that other tools write."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from onthefly.errors import DataError
from onthefly.files import decode, expand, read_bytes, replacing, split_lines
from onthefly.tokens.id_file import has_id_extension, holds_ids, parse_ids

LINE_FEED = "｟0x0A｠"  # how a file spells one inside a token
_COUNT = r"(?P<count>[0-9]{1,30})"
_NUMBER = r"[0-9]{1,30}(?:\.[0-9]*)?(?:[eE][-+]?[0-9]{1,2})?"
_SENTENCEPIECE = re.compile(rb"\n.\n.{2,20}\x15\0\0\0\0", re.DOTALL)  # its first piece, with the score 0
# In the order of preference. A token may hold a tab, so a line splits at its last one.
LAYOUTS = {
    "token TAB count": re.compile(rf"(?P<token>.*)\t{_COUNT}(?:\.0+)?[ \t]*", re.DOTALL),
    "piece TAB score": re.compile(rf"(?P<token>.*)\t(?:0|-{_NUMBER})", re.DOTALL),
    "token count": re.compile(rf"(?P<token>[^ ]+) +{_COUNT}(?: +#fairseq:overwrite)? *"),
    "count token": re.compile(rf" *(?P<count>{_NUMBER})[ \t](?P<token>[^ ]+)"),
    "token": re.compile(r"(?P<token>[^ \t]+|\t) *"),
}


class Listed(NamedTuple):
    counts: dict[str, int]  # in the order of the file
    has_counts: bool
    has_ids: bool = False  # whether each token's place in `counts` is its id


def read_vocabulary(path: str) -> Listed:
    text = _text_of(path)
    if holds_ids(text, path):
        return Listed(dict.fromkeys(parse_ids(text, path), 0), has_counts=False, has_ids=True)
    lines = [(number, line) for number, line in enumerate(split_lines(text), 1) if line.strip(" ")]
    if not lines:
        raise DataError(f"the vocabulary {path} is empty. Run `onthefly build_vocab -overwrite` to make it again.")
    layout = _layout_of(lines)
    pattern = LAYOUTS[layout]
    has_counts = "count" in pattern.groupindex
    counts: dict[str, int] = {}
    for number, line in _entries(lines, layout):
        match = pattern.fullmatch(line)
        if match is None:
            raise DataError(f"{path}, line {number:,}: expected `{layout}`, not {line!r:.80}. Correct or remove it.")
        if token := match["token"].replace(LINE_FEED, "\n"):
            counts[token] = counts.get(token, 0) + (_count(match["count"]) if has_counts else 0)
    return Listed(counts, has_counts)


def fixes_ids(path: str) -> bool:
    """Whether there is a file at `path` that gives ids, even a damaged one."""
    if not expand(path).is_file():
        return False
    try:
        return holds_ids(_text_of(path), path)
    except DataError:
        return has_id_extension(path) or bool(_SENTENCEPIECE.match(read_bytes(path)))


def ranked(counts: Mapping[str, int]) -> dict[str, int]:
    """Most frequent first, and ties by code point."""
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def write_vocabulary(path: str, counts: Mapping[str, int]) -> None:
    text = "".join(token.replace("\n", LINE_FEED) + f"\t{count}\n" for token, count in ranked(counts).items())
    with replacing(path) as file:
        file.write(text.encode("utf-8-sig" if text.startswith("\ufeff") else "utf-8"))


def _text_of(path: str) -> str:
    content = read_bytes(path, "Run `onthefly build_vocab` with this config to make it.")
    if _SENTENCEPIECE.match(content):
        raise DataError(
            f"{path} is a SentencePiece model, which belongs in src_subword_model. For the ids that Marian takes from "
            "it, write its pieces, in order, as a JSON list, and name that file here."
        )
    if content.startswith(b"</s>: "):  # Marian writes the character DEL as two bytes that are not UTF-8
        content = content.replace(b"\xc1\xbf", b"\x7f")
    return decode(content, path)


def _layout_of(lines: list[tuple[int, str]]) -> str:
    """The layout that most lines have, judged on lines from all over the file."""

    def matches(layout: str) -> int:
        sample = _entries(lines, layout)[:: max(1, len(lines) // 500)]
        return 100 * sum(bool(LAYOUTS[layout].fullmatch(line)) for _, line in sample) // max(1, len(sample))

    return max(LAYOUTS, key=matches)


def _entries(lines: list[tuple[int, str]], layout: str) -> list[tuple[int, str]]:
    """Only where counts come first can `#` begin a comment."""
    return [entry for entry in lines if not entry[1].startswith("#")] if layout == "count token" else lines


def _count(text: str) -> int:
    """Morfessor's expected counts are fractions, and none may round to nothing."""
    return int(text) if text.isdigit() else math.floor(float(text)) + 1
