"""Columns without quoting."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from onthefly.corpus.formats.fields import brief
from onthefly.corpus.formats.format import LineBlock, OpenFile, Paths, Record, RecordBlock, Records, parse_lines
from onthefly.corpus.formats.parsers.columns import LINES_TO_COUNT_COLUMNS, ChosenColumns, ColumnFormat, Row
from onthefly.errors import DataError

_BLOCKS_SEARCHED_FOR_QUOTES = 16
_QUOTED = re.compile(rb'"[^"]*+(?:""[^"]*+)++"')


class Tsv(ColumnFormat):
    key = "path_tsv"
    order = 2
    usual_delimiter = "\t"

    path_tsv: Paths | None = None
    """Tab-separated text without quoting, one example a line."""

    def records(self, file: OpenFile) -> Records:
        header = self.has_header
        blocks = file.line_blocks(
            file.most_records and file.most_records + header
        )  # later ones have no say in the width
        held, start = self._start(blocks)
        if not held:
            return
        if header:
            first = held[0]
            line, _, rest = first.text.partition(b"\n")
            if not line:
                raise DataError(f"{file.label}, line 1: the header is empty, too long or not valid UTF-8. Correct it.")
            held[0] = LineBlock(2, rest, first.invalid[1:], first.too_long[1:])
        chosen, quoted = self.choose(start, file), False
        for number, lines in enumerate(chain(held, blocks)):
            quoted = quoted or (number < _BLOCKS_SEARCHED_FOR_QUOTES and self._warn_of_quotes(lines, file))
            if lines.text:
                yield self._in_bulk(lines, chosen)

    def _start(self, blocks: Iterator[LineBlock]) -> tuple[list[LineBlock], list[Row]]:
        """The blocks that hold the first lines, and the cells of those lines."""
        held, wanted = [], 6 if self.has_header else LINES_TO_COUNT_COLUMNS
        for lines in blocks:
            held.append(lines)
            if lines.first + len(lines.invalid) > wanted:
                break
        first = islice(chain.from_iterable(lines.lines() for lines in held), wanted)
        return held, [
            (line.number, line.text.decode().split(self.between_cells))
            for line in first
            if line.text.strip() or (self.has_header and line.number == 1)
        ]

    def _warn_of_quotes(self, lines: LineBlock, file: OpenFile) -> bool:
        """Doubled quotes within a quoted cell are the mark of a CSV writer, and so are quotes around every cell."""
        if b'""' not in lines.text and not lines.text.startswith(b'"'):
            return False
        cells = list(filter(None, lines.text.replace(self.between_cells.encode(), b"\n").split(b"\n")))
        all_quoted = len(cells) > 3 and all(cell[:1] == cell[-1:] == b'"' for cell in cells)
        if cell := cells[0] if all_quoted else next(filter(_QUOTED.fullmatch, cells), None):
            delimiter = self.between_cells.replace("\t", r"\t")
            advice = f'path_tsv keeps quotes as text. To remove them, use path_csv and `delimiter: "{delimiter}"`'
            file.warn("quotes", f"has cells that are quoted as in CSV, such as {brief(cell.decode(), 60)}. {advice}.")
        return cell is not None

    def _in_bulk(self, lines: LineBlock, chosen: ChosenColumns) -> RecordBlock:
        import numpy as np

        from onthefly.corpus.formats.parsers.blocks import block_of_arrays, floats
        from onthefly.tokens.ragged import Ragged

        def cells(place: int) -> Ragged:
            before = np.where(doubtful, 0, lasts[:-1] + place)
            return whole.slices(cuts[before] + 1, cuts[before + 1] - cuts[before] - 1)

        def judge(row: int) -> Record:
            line = lines.line(row, text[ends[row] + 1 : ends[row + 1]].replace(mark, delimiter))
            return next(parse_lines([line], lambda number, text: chosen.record_of(number, text.split(delimiter))))

        delimiter = self.between_cells.encode()
        mark = delimiter if len(delimiter) == 1 else b"\xff"  # which UTF-8 never holds
        text = lines.text if mark is delimiter else lines.text.replace(delimiter, mark)
        content = np.frombuffer(text, np.uint8)
        whole = Ragged(content, np.array([0, len(content)]))
        # The places of all delimiters and line ends, after -1 for the last line end, which so stands before the text.
        cuts = np.append(-1, np.flatnonzero((content == mark[0]) | (content == ord("\n"))))
        lasts = np.flatnonzero(content[cuts] == ord("\n"))
        ends = cuts[lasts]
        edges = content[np.stack([ends[:-1] + 1, ends[1:] - 1])]
        doubtful = (np.diff(lasts) != chosen.width) | ((edges <= ord(" ")) | (edges == 0xFF)).all(0)  # perhaps blank
        numbers = [floats(cells(place).strings()) for place in chosen.numbers]
        places = lines.first + np.arange(len(doubtful))
        return block_of_arrays(places, [cells(place) for place in chosen.texts], numbers, doubtful, judge)
