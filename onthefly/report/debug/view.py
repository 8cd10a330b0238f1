"""Traces and batches on a terminal."""

import os
from typing import TextIO

from onthefly.report.changes import Row, Token, rows_of
from onthefly.report.debug.replay import Member, Replayed
from onthefly.report.trace import Trace
from onthefly.terminal import printable
from onthefly.tokens.reserved import UNK
from onthefly.wording import counted

STYLES = {
    "title": "1",
    "label": "36",
    "new": "1;32",
    "gone": "9;31",
    "unknown": "1;35",
    "dropped": "1;31",
    "warning": "1;33",
    "id": "2",
    "note": "2",
}


def origin(example: Trace | Member) -> str:
    where = f" ({example.where})" if example.where else ""
    return f'corpus "{example.corpus}", line {example.line}, epoch {example.epoch}{where}'


class View:
    """Writes text that is safe for a terminal, in colour if it is one."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def line(self, text: str = "", style: str = "") -> None:
        self._write(self._styled(style, text))

    def trace(self, trace: Trace) -> None:
        self.line(origin(trace), "title")
        self.rows(rows_of(trace), max(len(step.after) for step in trace.steps))
        self.line()

    def batch(self, batch: Replayed) -> None:
        filler = ", a filler that carries no loss" * batch.filler
        self.line(
            f"update {batch.update}, batch {batch.index}, rank {batch.rank}, stage {batch.stage}: "
            f"{counted(batch.rows, 'row')}{filler}",
            "title",
        )
        rows = []
        for example in batch.examples:
            rows.append(Row(f"row {example.row}", "", [("note", origin(example))]))
            for side, tokens in example.tokens.items():
                rows.append(Row("", side, [("unknown" if token == UNK else "same", token) for token in tokens]))
        self.rows(rows)
        self.line()

    def rows(self, rows: list[Row], least_width: int = 0) -> None:
        labels = max([least_width, *(len(row.label) for row in rows)])
        sides = max((len(row.side) for row in rows), default=0)
        for row in rows:
            label, side = self._styled("label", row.label.ljust(labels)), self._styled("note", row.side.ljust(sides))
            # Without colour, a token that has gone would look like one that is there.
            tokens = " ".join(self._token(token) for token in row.tokens if self._colour or token[0] != "gone")
            self._write(f"  {label}  {side}  {tokens}")

    def _token(self, token: Token) -> str:
        mark, text = token
        return self._styled(mark, f"<unk:{text}>" if mark == "unknown" and text != UNK else text)

    def _styled(self, style: str, text: str) -> str:
        text = printable(text)
        return f"\x1b[{STYLES[style]}m{text}\x1b[0m" if self._colour and style in STYLES and text.strip() else text

    def _write(self, text: str) -> None:
        encoding = self._stream.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=self._stream)
