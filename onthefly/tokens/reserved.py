"""The special tokens, and which reserved tokens corpus text can spell."""

from collections.abc import Iterable

UNK, PAD, BOS, EOS = SPECIALS = ("<unk>", "<blank>", "<s>", "</s>")
MASK = "<mask>"
GLUE = "｟glue｠"  # between a tag and the text that it touched


def is_marker(token: str) -> bool:
    """Whether a word of a corpus that is spelled like this reserved token is that token.

    That is so for `<2de>`, `__fi__` or `[BT]`. It is not for the tokens that pad and delimit, nor for the plain words
    of a prefix such as "translate to German:", which must not change how "to" is segmented everywhere else.
    """
    return token not in (PAD, BOS, EOS) and len(token) > 2 and not token[0].isalnum()


def inline_tags(reserved: Iterable[str]) -> list[str]:
    """The reserved tokens that may stand inside a word, longest first."""
    tags = (token for token in reserved if is_marker(token) and token not in (UNK, GLUE))
    return sorted(tags, key=lambda tag: (-len(tag), tag))
