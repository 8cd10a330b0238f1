"""`path_sco`: a number for each line of a corpus, in a file of its own."""

import numpy as np

from onthefly.corpus.formats.fields import as_number
from onthefly.corpus.formats.format import (
    NOT_UTF8,
    BadRecord,
    FileFormat,
    LineBlock,
    OpenFile,
    Record,
    RecordBlock,
    Records,
)
from onthefly.corpus.formats.parsers.blocks import block_of_arrays, floats
from onthefly.tokens.ragged import Ragged


class ScoreFile(FileFormat):
    """Its records have one number and an empty text. It goes beside a corpus's format, so it is not in their table."""

    key = "path_sco"

    @property
    def parallel(self) -> bool:
        return False

    @property
    def paths(self) -> dict[str, list[str]]:
        return {}

    @property
    def between_cells(self) -> str:
        return "\t"

    def records(self, file: OpenFile) -> Records:
        return map(_block, file.line_blocks(file.most_records))


def _block(lines: LineBlock) -> RecordBlock:
    def judge(row: int) -> Record:
        try:
            if lines.invalid[row]:
                raise BadRecord(NOT_UTF8)
            return Record(lines.first + row, [b""], [as_number(cells[row].decode(), "the score")])
        except BadRecord as fault:
            return Record(lines.first + row, fault=str(fault))

    cells = [line.partition(b"\t")[0] for line in lines.text.split(b"\n")[:-1]]
    rows = np.arange(len(cells))
    nothing = Ragged.from_lengths(np.empty(0, np.uint8), np.zeros_like(rows))
    return block_of_arrays(lines.first + rows, [nothing], [floats(cells)], np.zeros(len(rows), bool), judge)
