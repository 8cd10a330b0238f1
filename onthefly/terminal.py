"""Users' text stays text on a terminal."""

import re

# Control characters, the marks that reorder a line, line separators, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, keep_lines: bool = False) -> str:
    """With each character that a terminal would act on spelled out, as in `\\x1b`."""

    def spelled(match: re.Match[str]) -> str:
        return match[0] if keep_lines and match[0] == "\n" else ascii(match[0])[1:-1]

    return _UNSAFE.sub(spelled, text)
