"""Asks the `tokenizers` library what it knows of each character. Run it to write `bytelevel/unicode.json` anew."""

import json

import numpy as np
from tokenizers import Regex, normalizers, pre_tokenizers

from onthefly.subwords.bytelevel.unicode import TABLE

CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]
CLASSES = {
    "upper": r"\p{Lu}\p{Lt}",
    "lower": r"\p{Ll}",
    "caseless": r"\p{Lm}\p{Lo}",
    "mark": r"\p{M}",
    "number": r"\p{N}",
    "space": r"\s",
}
LAST_MARK = "\u0345"  # every other combining character is sorted before it


def edges(characters):
    member = np.zeros(0x110001, bool)
    member[[ord(character) for character in characters]] = True
    return np.flatnonzero(np.diff(member, prepend=False)).tolist()


def digits(text):
    parts = [part for part, _ in pre_tokenizers.Digits().pre_tokenize_str(text)]
    return "".join(parts[1::2])  # the text starts with something else


def normalizable():
    """The characters that decompose, that others decompose into, or that are reordered."""
    others = [character for character in CHARACTERS if character != "\n"]
    images = normalizers.NFKD().normalize_str("\n".join(LAST_MARK + character for character in others)).split("\n")
    pairs = zip(others, images, strict=True)
    return {part for character, image in pairs if image != LAST_MARK + character for part in character + image}


def ask():
    text = "".join(CHARACTERS)
    found = {name: normalizers.Replace(Regex(f"[^{of}]+"), "").normalize_str(text) for name, of in CLASSES.items()}
    found |= {"digit": digits(text), "normalizable": normalizable()}
    return {name: edges(characters) for name, characters in found.items()}


if __name__ == "__main__":
    lines = [f'"{name}":{json.dumps(found, separators=(",", ":"))}' for name, found in ask().items()]
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
