"""Small byte-level tokenizers with each family's pattern, and the library's answers."""

import json
import os
import sysconfig
from functools import cache
from pathlib import Path

from hypothesis import strategies as st
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from onthefly.subwords.bytelevel.encoder import open_byte_level
from onthefly.subwords.bytelevel.file import read_byte_level
from onthefly.tokens.ragged import Ragged

EVERYTHING = bool(os.environ.get("ONTHEFLY_TEST_EVERYTHING"))  # all texts and code points, in some minutes
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = {"llama3": LLAMA3, "qwen2": LLAMA3.replace("{1,3}", ""), "o200k": O200K}
FAMILIES = ["gpt2", "smollm2", *PATTERNS]
PLAIN = [
    *"abstdmSTAB1239  \n\n\r\t\v''/.-<>\0\x1c\x7f",
    "'ll",
    "'RE",
    "'ve",
    "    ",
    "the",
    "12345",
    "x" * 40,
    " " * 33,
]
FOREIGN = [*"éÉſǅʰ中한ก٣½Ⅷ’😀ﬁÅ\u0301\u0323\u0345\u093c\u0958\u1112\u1161\u11ab\x85\xa0\u2000\u2028\u3000\U00011de0"]


def opened(spec):
    """The encoder of a parsed file, or the reason why it has none."""
    file = read_byte_level(spec)
    if isinstance(file, str):
        return file
    return open_byte_level(file, {token["content"] for token in spec["added_tokens"] if token["special"]})


def texts(extra=()):
    parts = st.sampled_from([*PLAIN, *FOREIGN, *extra]) | st.characters(codec="utf-8")
    return st.lists(st.lists(parts, max_size=30).map("".join), max_size=6)


def jumbles(random, count, extra=()):
    """Far more texts than Hypothesis makes in the time, from few parts each. Half are ASCII, for the bit masks."""
    pools = [random.sample([*PLAIN, *FOREIGN * (i % 2), *extra], random.randint(2, 12)) for i in range(count)]
    return ["".join(random.choices(pool, k=random.randrange(60))) for pool in pools]


def code():
    return [path.read_text("utf-8") for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))]


def pre_tokenizer(family):
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=family not in PATTERNS)]
    if family == "gpt2":
        return steps[0]
    first = pre_tokenizers.Split(Regex(PATTERNS[family]), "isolated") if family in PATTERNS else None
    return pre_tokenizers.Sequence([first or pre_tokenizers.Digits(individual_digits=True), *steps])


@cache
def _learned():
    """Merges learned without a pattern, so that they cross any boundary that is missed."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    parts = [*PLAIN, *FOREIGN]
    lines = [one + two for one in parts for two in parts] + "".join(code()[:8]).splitlines()[:2000]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        lines, trainers.BpeTrainer(vocab_size=3000, initial_alphabet=alphabet, show_progress=False)
    )
    return tokenizer.to_str()


def small(family):
    """The parsed file of a small tokenizer that is set up like the family's."""
    tokenizer = Tokenizer.from_str(_learned())
    tokenizer.pre_tokenizer = pre_tokenizer(family)
    if family == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    file = json.loads(tokenizer.to_str())
    file["model"]["ignore_merges"] = family in ("llama3", "o200k")
    return file


class Twins:
    """Our encoder and the library's, for one file."""

    def __init__(self, file):
        content = file if isinstance(file, bytes) else json.dumps(file).encode()
        self.ours, self.library = opened(json.loads(content)), Tokenizer.from_buffer(content)
        assert not isinstance(self.ours, str), self.ours
        self.library.encode_special_tokens = True

    def check(self, rows):
        found = self.ours.encode(Ragged.from_strings(rows)).lists()
        for row, ids in zip(rows, found, strict=True):
            assert ids == self.library.encode(row, add_special_tokens=False).ids, ascii(row[:300])
