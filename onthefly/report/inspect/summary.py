"""The findings in a few lines, for a terminal and for the top of the page."""

import unicodedata

from onthefly.report.debug.view import View
from onthefly.report.inspect.figures import number, percent
from onthefly.report.inspect.findings import Findings
from onthefly.terminal import printable

COLUMNS = ("corpus", "lines", "of lines", "of tokens", "epochs", "length", "pieces/word", "unknown", "dropped")


def table(findings: Findings) -> list[list[str]]:
    """A row for each corpus. A cell with two figures has the source's and the target's."""
    rows = []
    for name, survey in findings.surveys.items():
        mix, sides = ["–"] * 3, survey.sides.values()
        if name in findings.epochs:
            shares = findings.line_shares[name], findings.token_shares[name]
            mix = [*map(percent, shares), number(findings.epochs[name])]
        length = " / ".join(number(sum(side.after) / len(side.after)) if side.after else "–" for side in sides)
        pieces = " / ".join(f"{side.pieces_per_word:.2f}" if side.words else "–" for side in sides)
        rates = map(percent, (survey.unknown_rate, survey.dropped_share))
        rows.append([name, f"{survey.lines:,}", *mix, length, pieces, *rates])
    return rows


def headlines(findings: Findings) -> list[tuple[str, str, str]]:
    """A name, a figure and a remark."""
    config, planned, vocabs = findings.config, findings.forecast, findings.plan.vocabs
    lines, tokens = (sum(planned.total(amounts).values()) for amounts in (planned.lines, planned.tokens))
    sizes = f"{len(vocabs.src):,}" + ("" if config.has_one_vocabulary else f" / {len(vocabs.tgt):,}")
    found = [
        ("Updates", f"{planned.updates[-1]:,}", planned.ending),
        ("Lines drawn", _rounded(lines), f"{_rounded(tokens)} tokens"),
        ("Vocabulary", sizes, "tokens" if config.has_one_vocabulary else "source / target"),
    ]
    if built := [batching for batching in planned.batching if batching.batches]:
        padding = sum(batching.padding for batching in built) / len(built)
        examples = sum(batching.examples / batching.batches for batching in built) / len(built)
        found.append(("Padding", percent(padding), f"{number(examples)} examples in a batch"))
    if seconds := findings.seconds_per_line:
        (step, spent), *_ = seconds.items()
        found.append(("Slowest step", step, f"{percent(spent / sum(seconds.values()))} of the time for a line"))
    return found


def print_summary(findings: Findings, warnings: list[str], view: View) -> None:
    rows = [list(COLUMNS), *([printable(cell) for cell in row] for row in table(findings))]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [row[0] + gaps[0], *(gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))]
        view.line("  ".join(cells), "title" if row is rows[0] else "")
    view.line()
    for name, figure, remark in headlines(findings):
        view.line(f"{name + ':':<14}{figure} ({remark})")
    view.line()
    for warning in warnings:
        view.line(f"Warning: {warning}", "warning")
    if not warnings:
        view.line("No warnings.")


def _rounded(amount: float) -> str:
    for size, name in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if amount >= size:
            return f"{number(amount / size)} {name}"
    return f"{float(f'{amount:.3g}'):,.0f}"


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text if not unicodedata.combining(char))
