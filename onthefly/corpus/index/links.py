"""Word alignments in the Pharaoh format: `0-0 1-2 2-1`."""

import numpy as np

from onthefly.kernels.kernel import Array, kernel
from onthefly.tokens.ragged import Ragged

_SPACE, _TAB, _HYPHEN, _ZERO = b" \t-0"
_TOO_LARGE = 10**8


def parse_links(text: Ragged) -> tuple[Ragged, Array]:
    """For each row `i` and `j` of its links in turn, and whether it is malformed, which leaves it without links."""
    values = np.empty(len(text.values) // 2 + len(text) + 1, np.int32)
    offsets, malformed = np.zeros(len(text) + 1, np.int64), np.zeros(len(text), bool)
    _parse(text.values, text.offsets, values, offsets, malformed)
    return Ragged(values[: offsets[-1]], offsets), malformed


def misaligned(text: Ragged, src: Ragged, tgt: Ragged) -> Array:
    """For each row, whether its links are malformed or name a word that it does not have."""
    links, wrong = parse_links(text)
    rows = links.rows()[::2]
    beyond = (links.values[::2] >= _word_counts(src)[rows]) | (links.values[1::2] >= _word_counts(tgt)[rows])
    wrong[rows[beyond]] = True
    return wrong


def explain(text: Ragged, src: Ragged, tgt: Ragged) -> str:
    """What is wrong with a single misaligned row, and the remedy."""
    links, malformed = parse_links(text)
    if malformed[0]:
        return f"{text.strings()[0][:60]!r} is not a list of links. Write them as in `0-0 1-2`"
    src_words, tgt_words = _word_counts(src)[0], _word_counts(tgt)[0]
    i, j = next((i, j) for i, j in links.values.reshape(-1, 2) if i >= src_words or j >= tgt_words)
    return (
        f"the link {i}-{j} is beyond the {src_words:,} source and {tgt_words:,} target words. "
        "Count the words between spaces, from 0"
    )


def _word_counts(text: Ragged) -> Array:
    letter = text.values != _SPACE
    begins = letter.copy()
    begins[1:] &= ~letter[:-1]
    firsts = text.offsets[:-1][text.lengths > 0]
    begins[firsts] = letter[firsts]
    return np.diff(np.searchsorted(np.flatnonzero(begins), text.offsets))


@kernel
def _parse(text: Array, text_offsets: Array, values: Array, offsets: Array, malformed: Array) -> None:
    """Read the rows of (`text`, `text_offsets`) into (`values`, `offsets`)."""
    count = 0
    for row in range(len(malformed)):
        end, number, after_hyphen = text_offsets[row + 1], -1, False
        for at in range(text_offsets[row], end + 1):
            byte = text[at] if at < end else _SPACE
            blank = byte in (_SPACE, _TAB)
            if _ZERO <= byte <= _ZERO + 9 and number < _TOO_LARGE:
                number = max(number, 0) * 10 + (byte - _ZERO)
            elif number >= 0 and (blank if after_hyphen else byte == _HYPHEN):
                values[count] = number
                count, number, after_hyphen = count + 1, -1, not after_hyphen
            elif not blank or number >= 0 or after_hyphen:
                malformed[row], count = True, offsets[row]
                break
        offsets[row + 1] = count
