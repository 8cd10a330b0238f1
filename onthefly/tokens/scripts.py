"""Scripts that are written without spaces, where what lies between two spaces is many words."""

from functools import cache
from typing import Any

# The characters that say as much as an English word, roughly, as in the translations of NTREX.
CHARACTERS_PER_WORD = {
    "Han Yi": 1.7,
    "Hiragana Katakana Bopomofo": 3.2,
    "Thai Lao Tai_Tham Tai_Le New_Tai_Lue Tai_Viet": 5.8,
    "Khmer Myanmar Tibetan Javanese Balinese": 7.0,
}
UNSPACED = " ".join(CHARACTERS_PER_WORD)


@cache
def letters_of(scripts: str) -> Any:
    """A pattern for one character, other than a digit, of these Unicode scripts."""
    import regex  # unlike `re`, it knows Unicode's scripts

    return regex.compile("[" + "".join(rf"\p{{Script={script}}}" for script in scripts.split()) + r"](?<!\d)")


def unspaced(text: str) -> tuple[int, float]:
    """The characters of `text` in scripts without spaces, and about how many words they make."""
    if text.isascii() or not letters_of(UNSPACED).search(text):
        return 0, 0.0
    counts = [(len(letters_of(scripts).findall(text)), size) for scripts, size in CHARACTERS_PER_WORD.items()]
    return sum(count for count, _ in counts), sum(count / size for count, size in counts)


def is_unspaced(text: str) -> bool:
    """Whether most words of `text` are in scripts without spaces. So they are even if spaces were put between them."""
    words = unspaced(text)[1]
    return bool(words) and words > sum(not unspaced(word)[0] and any(map(str.isalpha, word)) for word in text.split())
