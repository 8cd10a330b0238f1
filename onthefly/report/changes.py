"""A trace as rows of marked tokens, which the terminal and the page each show in their own way."""

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Literal

from onthefly.report.trace import Encoded, Example, Snapshot, Trace
from onthefly.wording import counted

Mark = Literal["same", "new", "gone", "unknown", "id", "note", "dropped"]
Token = tuple[Mark, str]
REASONS = {
    "empty": "a side is empty",
    "bad line": "the line cannot be read (bad_lines: skip)",
    "long line": "the line has more bytes than max_line_bytes",
    "dedup": "the line repeats an earlier one (dedup)",
    "decontaminate": "a side is in a validation or test set (decontaminate)",
    "longer than batch_size": "it is wider than batch_size",
    "longer than pack": "it is longer than pack",
}


@dataclass(frozen=True)
class Row:
    label: str  # the step, in its first row only
    side: str
    tokens: list[Token]


def rows_of(trace: Trace) -> list[Row]:
    blocks = [("read", list(_changed(trace.steps[0].examples, [])))]
    for before, step in pairwise(trace.steps):
        if step.examples:
            blocks.append((step.after, _step(before, step)))
    for reason, count in trace.dropped.items():
        several = f"{counted(count, 'example')}, " if count > 1 or trace.final else ""
        blocks.append(("dropped", [("", [("dropped", several + why_dropped(reason))])]))
    for example in trace.final:
        blocks += _final(example)
    return [Row("" if n else label, *row) for label, rows in blocks for n, row in enumerate(rows)]


def why_dropped(reason: str) -> str:
    return f"because {REASONS[reason]}" if reason in REASONS else f"by {reason}"


def marked(before: list[str], after: list[str]) -> list[Token]:
    """The tokens of `after`, and among them those that went without moving or being replaced."""
    edits = SequenceMatcher(None, before, after, autojunk=len(after) > 2000).get_opcodes()
    arrived = {token for kind, _, _, start, stop in edits if kind != "equal" for token in after[start:stop]}
    tokens: list[Token] = []
    for kind, first, last, start, stop in edits:
        if kind == "delete":
            tokens += [("gone", token) for token in before[first:last] if token not in arrived]
        tokens += [("same" if kind == "equal" else "new", token) for token in after[start:stop]]
    return tokens


def _step(before: Snapshot, step: Snapshot) -> list[tuple[str, list[Token]]]:
    if step.examples == before.examples:
        return [("", [("note", "no change")])]
    if [[*example.values()] for example in step.examples] == [[*old.values()][::-1] for old in before.examples]:
        return list(_changed(step.examples, []))  # the sides were only swapped
    return list(_changed(step.examples, before.examples))


def _changed(examples: list[Example], before: list[Example]) -> Iterator[tuple[str, list[Token]]]:
    """The sides that differ. Where lines were joined or cut there is nothing to compare with, so all of them."""
    comparable = len(before) == len(examples)
    for number, example in enumerate(examples):
        for side, tokens in example.items():
            name = f"{side} {number + 1}" if len(examples) > 1 else side
            if not comparable:
                yield name, [("same", token) for token in tokens] or [("note", "(empty)")]
            elif tokens != before[number][side]:
                yield name, marked(before[number][side], tokens) + ([] if tokens else [("note", "(empty)")])


def _final(example: Encoded) -> list[tuple[str, list[tuple[str, list[Token]]]]]:
    tokens: list[tuple[str, list[Token]]] = []
    for side, row in example.tokens.items():
        unknown = set(example.unknown[side])
        tokens.append((side, [("unknown" if n in unknown else "same", token) for n, token in enumerate(row)]))
    ids: list[tuple[str, list[Token]]] = [(side, [("id", str(n)) for n in row]) for side, row in example.ids.items()]
    links: list[Token] = [("id", f"{i}-{j}") for i, j in example.align or ()]
    return [("final", tokens), ("ids", ids), ("align", [("", links)] if links else [])]
