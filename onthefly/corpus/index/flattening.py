"""A record's text on one line, as chains that work on words get it."""

import numpy as np

from onthefly.corpus.index.scan import CR, LF
from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged

SPACE = ord(" ")


def flattened(texts: Ragged, running: bool) -> Ragged:
    """Drop the line breaks at the end of each text, and turn the others into spaces.

    Blocks of `running` text lose the spaces at both ends too, and a CR in them is text.
    """
    out, offsets = np.empty_like(texts.values), np.zeros_like(texts.offsets)
    _flatten(texts.values, texts.offsets, running, out, offsets)
    return Ragged(out[: offsets[-1]], offsets)


@kernel
def _flatten(values: Array, offsets: Array, running: bool, out: Array, out_offsets: Array) -> None:
    size = 0
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        while running and start < end and (values[start] == LF or values[start] == SPACE):
            start += 1
        while start < end and (values[end - 1] == LF or (running and values[end - 1] == SPACE)):
            end -= 2 if not running and end - start > 1 and values[end - 2] == CR else 1
        source, target, returns = values[start:end], out[size:], False
        for i in range(len(source)):  # on vector registers, unlike the loop that drops the CR of each CRLF
            target[i] = SPACE if source[i] == LF else source[i]
            returns |= source[i] == CR
        if returns and not running:
            for at in range(start, end):
                out[size] = SPACE if values[at] == LF else values[at]
                size += values[at] != CR or at + 1 == end or values[at + 1] != LF
        else:
            size += end - start
        out_offsets[row + 1] = size
