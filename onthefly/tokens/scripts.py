"""Scripts that are written without spaces, where what lies between two spaces is many words."""

from functools import cache
from typing import Any

# The characters that say as much as an English word, roughly.
CHARACTERS_PER_WORD = {
    "Han Yi": 1.7,
    "Hiragana Katakana Bopomofo": 3.2,
    "Thai Lao Tai_Tham Tai_Le New_Tai_Lue Tai_Viet": 5.5,
    "Khmer Myanmar Tibetan Javanese Balinese": 6.5,
}


@cache
def letters_of(scripts: str) -> Any:
    """A pattern for one character, other than a digit, of these Unicode scripts."""
    import regex  # unlike `re`, it knows Unicode's scripts

    return regex.compile(r"(?!\d)[" + "".join(rf"\p{{Script={script}}}" for script in scripts.split()) + "]")


def unspaced(text: str) -> tuple[int, float]:
    """The characters of `text` in scripts without spaces, and about how many words they make."""
    if text.isascii() or max(text) < "\u0e00":
        return 0, 0.0
    counts = [(len(letters_of(scripts).findall(text)), size) for scripts, size in CHARACTERS_PER_WORD.items()]
    return sum(count for count, _ in counts), sum(count / size for count, size in counts)


def is_unspaced(text: str) -> bool:
    """Whether most words of `text` are in scripts without spaces. So they are even if spaces were put between them."""
    others = sum(not unspaced(word)[0] and any(map(str.isalpha, word)) for word in text.split())
    return unspaced(text)[1] > others
