"""Vocabulary files that fix each token's id: `vocab.json`, and Marian's `vocab.yml`."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

import yaml

from onthefly.errors import DataError
from onthefly.files import replacing
from onthefly.tokens.reserved import BOS, EOS, PAD, UNK
from onthefly.tokens.vocabulary import FILLER, Vocabulary

EXTENSIONS = (".json", ".yml", ".yaml")
MOST_UNUSED = 100_000  # ids without a token
OPENING_LINES = 200  # that show a file to be YAML whatever its name
NAMES = {
    UNK: (UNK, "[UNK]", "<UNK>"),
    EOS: (EOS, "<eos>", "<EOS>", "[EOS]", "<|endoftext|>", "<|end_of_text|>", "[SEP]"),
    PAD: (PAD, "<pad>", "<PAD>", "[PAD]", "<|pad|>", "<|padding|>"),
    BOS: (BOS, "<bos>", "<BOS>", "<GO>", "[BOS]", "<|startoftext|>", "<|begin_of_text|>", "[CLS]"),
}
NEMATUS = {EOS: (0, "eos"), UNK: (1, "UNK")}  # Marian takes these ids if they have these names, or none

_COUNTED = re.compile(r"\n*[^\n]*\t-?[0-9]")
_JSON = re.compile(r'\s*(\{\s*"(?:[^"\\\n]|\\.)*"\s*:|\[\s*"(?:[^"\\\n]|\\.)*"\s*,)')
_ENTRY = re.compile(
    r"""[ \t]*("(?:[^"\\]|\\.)*"|'(?:[^']|'')*'|[^ \t]+?) *:\s+['"]?([0-9]{1,18})['"]?(?:[ \t]+#.*|[ \t]*)"""
)
_NO_ENTRY = re.compile(r"[ \t]*(#.*|---|\.\.\.|%YAML.*)?[ \t]*")
_LONG_KEY = re.compile(r"^\? (.*)\n(?=: )", re.MULTILINE)
_ESCAPES = re.compile(r"(?:\\(?:x..|u....|U........|.))+")


def has_id_extension(path: str) -> bool:
    return PurePath(path).suffix.lower() in EXTENSIONS


def holds_ids(text: str, path: str) -> bool:
    """Whether a vocabulary's text gives ids. A file of counts may have any name, so the name alone cannot tell."""
    opening = [line for line in text.split("\n", OPENING_LINES)[:OPENING_LINES] if not _NO_ENTRY.fullmatch(line)]
    if len(opening) > 2 and all(map(_ENTRY.fullmatch, opening)):
        return True
    return not _COUNTED.match(text) and bool(_JSON.match(text) or (has_id_extension(path) and text.strip()))


def parse_ids(text: str, path: str) -> list[str]:
    """The tokens by id, with a filler for each id that the file leaves out."""
    is_json = (text.lstrip().startswith(("{", "[")) and not _ENTRY.match(text)) or _JSON.match(text)
    tokens: dict[int, str] = {}
    ids: dict[str, int] = {}
    for place, token, number in _json_entries(text, path) if is_json else _yaml_entries(text, path):
        if ids.setdefault(token, number) != number:
            raise DataError(f"{place}: {token!r:.60} has both id {ids[token]} and id {number}. Remove one.")
        if tokens.setdefault(number, token) != token:
            raise DataError(
                f"{place}: {tokens[number]!r:.60} and {token!r:.60} both have id {number}. Give each its own. "
                "If the numbers are counts, write the file as `token TAB count` lines."
            )
    if not tokens:
        raise DataError(f"the vocabulary {path} has no tokens. Copy it from its model again.")
    if max(tokens) >= len(tokens) + MOST_UNUSED:
        raise DataError(f"{path} has id {max(tokens):,} but only {len(tokens):,} tokens. Is it a part of a vocabulary?")
    return [tokens.get(number, f"{FILLER}{number}") for number in range(max(tokens) + 1)]


def with_own_ids(listed: Sequence[str]) -> Vocabulary:
    """A missing pad is the end token and a missing start is the pad, so neither needs an id that the model lacks."""
    tokens, found = list(listed), dict[str, int]()
    for role, stand_in in ((UNK, None), (EOS, None), (PAD, EOS), (BOS, PAD)):
        number, name = NEMATUS.get(role, (len(tokens), ""))
        if spelled := [token for token in NAMES[role] if token in tokens]:
            found[role] = tokens.index(spelled[0])
        elif tokens[number : number + 1] in ([name], [f"{FILLER}{number}"]):
            found[role], tokens[number] = number, role
        elif stand_in:
            found[role] = found[stand_in]
        else:
            found[role] = len(tokens)
            tokens.append(role)
    reserved = [role for role in NAMES if tokens[found[role]] == role]
    return Vocabulary(tokens, [0] * len(tokens), reserved, found[UNK], found[PAD], found[BOS], found[EOS])


def write_ids(path: str, vocabulary: Vocabulary) -> None:
    """As JSON or as YAML, by the extension."""
    if PurePath(path).suffix.lower() == ".json":
        text = json.dumps(vocabulary.ids, ensure_ascii=False, indent=0) + "\n"
    else:
        text = "".join(_yaml_line(token, number) for token, number in vocabulary.ids.items())
    with replacing(path) as file:
        file.write(text.encode())


def _yaml_line(token: str, number: int) -> str:
    """Always in quotes, or `null` would be no token. Marian misreads YAML's short escapes, such as `\\_`."""
    quoted = json.dumps(token, ensure_ascii=False)
    key = re.sub("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda match: f"\\u{ord(match[0]):04x}", quoted)
    return f"{key}: {number}\n" if len(key.encode()) < 1000 else f"? {key}\n: {number}\n"  # YAML limits a simple key


def _json_entries(text: str, path: str) -> Iterator[tuple[str, str, int]]:
    """An object of ids, or a list of tokens as CTranslate2 has it."""
    try:
        value = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON ({error}). Copy it from its model again.") from error
    pairs = value if isinstance(value, tuple) else [(token, number) for number, token in enumerate(value)]
    for token, number in pairs:
        if not isinstance(token, str) or type(number) is not int or number < 0:
            raise DataError(
                f"{path}: expected each token with its id, but {token!r:.60} has {number!r:.60}. "
                "A tokenizer.json belongs in src_subword_model, with the transform huggingface."
            )
        yield path, _whole(token, path), number


def _yaml_entries(text: str, path: str) -> Iterator[tuple[str, str, int]]:
    """Line by line, because Marian leaves tokens unquoted that YAML libraries refuse or take for something else."""
    for number, line in enumerate(_LONG_KEY.sub("\n\\1", text).split("\n"), 1):
        place = f"{path}, line {number:,}"
        if entry := _ENTRY.fullmatch(line):
            yield place, _unquoted(entry[1], place), int(entry[2])
        elif not _NO_ENTRY.fullmatch(line):
            raise DataError(f"{place}: expected `token: id`, not {line!r:.80}. Correct or remove it.")


def _unquoted(key: str, place: str) -> str:
    if len(key) < 2 or key[0] != key[-1] or key[0] not in "'\"":
        return key
    if key[0] == "'":
        return key[1:-1].replace("''", "'")
    try:
        return _whole(_ESCAPES.sub(lambda run: str(yaml.safe_load(f'"{run[0]}"')), key[1:-1]), place)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise DataError(f"{place}: {key:.80} has an escape that YAML lacks. Double the backslash.") from error


def _whole(token: str, place: str) -> str:
    """With each pair of surrogates as one character."""
    try:
        return token if token.isascii() else token.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError as error:
        raise DataError(f"{place}: {token!r:.60} has half of a character. Correct or remove it.") from error
