"""Reading a `tokenizer.json`, and refusing whatever the kernels would not reproduce exactly."""

from dataclasses import dataclass
from itertools import chain, repeat
from operator import add
from typing import Any

import numpy as np

from onthefly.kernels.kernel import Array
from onthefly.subwords.bytelevel.normalizing import FORMS, Form, normalized
from onthefly.subwords.bytelevel.patterns import GPT2, PATTERNS, SMOLLM2
from onthefly.subwords.bytelevel.ranks import NO_ID, NO_RANK
from onthefly.tokens.ragged import Ragged

Json = dict[str, Any]
# The character that stands for each byte in a token: itself if it is printable, else the next one from 256.
_PRINTABLE = {*range(33, 127), *range(161, 173), *range(174, 256)}
_UNPRINTABLE = iter(range(256, 512))
ALPHABET = [byte if byte in _PRINTABLE else next(_UNPRINTABLE) for byte in range(256)]


class Unsupported(Exception):
    """Why a tokenizer must go through the library."""


@dataclass(frozen=True)
class AddedToken:
    id: int
    name: str
    content: str  # as it is matched, so normalized if it is to be found in normalized text
    normalized: bool
    lstrip: bool
    rstrip: bool
    single_word: bool


@dataclass(frozen=True, eq=False)
class ByteLevelFile:
    """What a file says. `left`, `right` and `wholes` are the ids of each merge's parts and of its result."""

    spellings: Ragged  # the bytes of each token of the model; none if no text can spell it
    byte_ids: Array
    left: Array
    right: Array
    wholes: Array
    ignore_merges: bool
    pattern: int
    prefix_space: bool
    form: Form | None
    added: list[AddedToken]


def read_byte_level(settings: Json) -> ByteLevelFile | str:
    """What a parsed `tokenizer.json` says, or why it must go through the library, such as "its model is not BPE"."""
    try:
        return _read(settings)
    except Unsupported as reason:
        return str(reason)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        return f"it is not laid out as expected ({type(error).__name__}: {error})"  # the library will say more


def _read(settings: Json) -> ByteLevelFile:
    model = settings["model"]
    if model.get("type", "BPE") != "BPE" or "merges" not in model:
        raise Unsupported("its model is not BPE")
    pattern, prefix_space = _pattern(settings.get("pre_tokenizer"))
    form = _form(settings.get("normalizer"))
    vocab, merges = model["vocab"], model["merges"]
    if len(vocab) >= NO_ID or len(merges) >= NO_RANK:
        raise Unsupported("it has millions of tokens or merges")
    byte_ids = np.array([vocab.get(chr(code), NO_ID) for code in ALPHABET], np.uint32)
    _check_options(model, every_byte=NO_ID not in byte_ids)
    spellings = _spellings(_tokens(vocab))
    added = _added_tokens(settings.get("added_tokens", []), vocab, form)
    left, right, wholes = _merges(merges, vocab)
    whole_words = bool(model.get("ignore_merges"))
    return ByteLevelFile(spellings, byte_ids, left, right, wholes, whole_words, pattern, prefix_space, form, added)


def _steps(step: Json | None, key: str) -> list[Json]:
    if step is None:
        return []
    return [part for inner in step[key] for part in _steps(inner, key)] if step["type"] == "Sequence" else [step]


def _pattern(pre_tokenizer: Json | None) -> tuple[int, bool]:
    """The pattern, and whether a space is put before the text."""
    steps = _steps(pre_tokenizer, "pretokenizers")
    if not steps or steps[-1]["type"] != "ByteLevel":
        raise Unsupported("its pre-tokenizer does not end with ByteLevel")
    match steps[:-1], steps[-1].get("use_regex", True), steps[-1]["add_prefix_space"]:
        case [], True, prefix_space:
            return GPT2, prefix_space
        case [{"type": "Digits", "individual_digits": True}], True, False:
            return SMOLLM2, False
        case [{"type": "Split", "pattern": {"Regex": pattern}} as split], False, False if pattern in PATTERNS:
            if (split["behavior"], split["invert"]) in {("Isolated", False), ("Isolated", True), ("Removed", True)}:
                return PATTERNS[pattern], False  # alike, since these patterns match all of a text
    raise Unsupported("it does not split text as GPT-2, SmolLM2, Llama 3, Qwen 2 or o200k do")


def _form(normalizer: Json | None) -> Form | None:
    names = [step["type"] for step in _steps(normalizer, "normalizers")]
    if len(names) > 1 or not set(names) <= set(FORMS):
        raise Unsupported(f"its normalizer is {' and '.join(names)}")
    return names[0] if names else None


def _check_options(model: Json, every_byte: bool) -> None:
    for option in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(option):
            raise Unsupported(f"its model sets {option}")
    if not every_byte and (model.get("unk_token") is not None or model.get("byte_fallback")):
        raise Unsupported("it has a stand-in for bytes that have no token")
    if not every_byte and model.get("ignore_merges"):
        raise Unsupported("it sets ignore_merges, and some bytes have no token")


def _tokens(vocab: dict[str, int]) -> list[str]:
    tokens = sorted(vocab, key=vocab.__getitem__)
    if sorted(vocab.values()) != list(range(len(vocab))):
        raise Unsupported("the ids of its vocabulary have gaps or repeats")
    return tokens


def _spellings(tokens: list[str]) -> Ragged:
    bytes_of = np.full(513, -1, np.int16)
    bytes_of[ALPHABET] = range(256)
    codes = bytes_of[np.frombuffer("".join(tokens).encode("utf-32-le"), np.uint32).clip(max=512)]
    spellings = Ragged.from_lengths(codes.astype(np.uint8), np.fromiter(map(len, tokens), np.int64, len(tokens)))
    foreign = spellings.sum(codes < 0) > 0
    return spellings.delete(np.flatnonzero(foreign.repeat(spellings.lengths)))


def _merges(merges: list[Any], vocab: dict[str, int]) -> tuple[Array, Array, Array]:
    """The ids of each merge's parts and result. A merge is a list of two, or in older files a string with a space."""
    if merges and isinstance(merges[0], str):
        lines = [line for line in merges if line[:8] != "#version"]
        sizes, parts = set(map(str.count, lines, repeat(" "))), " ".join(lines).split(" ") if lines else []
    else:
        sizes, parts = {size - 1 for size in set(map(len, merges))}, list(chain.from_iterable(merges))
    if sizes - {1} or "" in parts:
        raise Unsupported("one of its merges does not have two parts")
    left, right = parts[::2], parts[1::2]
    ids = [np.fromiter(map(vocab.__getitem__, of), np.uint32, len(left)) for of in (left, right, map(add, left, right))]
    return ids[0], ids[1], ids[2]


def _added_tokens(listed: list[Json], vocab: dict[str, int], form: Form | None) -> list[AddedToken]:
    added, unused_id = [], len(vocab)
    for token in listed:
        name = token["content"]
        if token["id"] != vocab.get(name, unused_id) or not name:  # the library would renumber it
            raise Unsupported(f"its added token {name!r} does not have the id that its place implies")
        unused_id += name not in vocab
        matched = normalized(name, form) if form and token["normalized"] else name
        flags = (token[key] for key in ("normalized", "lstrip", "rstrip", "single_word"))
        added.append(AddedToken(token["id"], name, matched, *flags))
    if min(len({token.content for token in added}), len({token.name for token in added})) < len(added):
        raise Unsupported("two of its added tokens are alike")
    return added
