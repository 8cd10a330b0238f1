"""What a Hugging Face tokenizer's files say: its tokens, which of them are special, and its chat template."""

import json
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

from onthefly.chain.assets import Assets
from onthefly.errors import DataError
from onthefly.files import decode
from onthefly.importing import without_collection
from onthefly.subwords.bytelevel.file import read_byte_level
from onthefly.subwords.huggingface.fetching import CONFIG_NAME, FILE_NAME, TEMPLATE_NAME, read_files
from onthefly.subwords.huggingface.templates import compiled
from onthefly.subwords.huggingface.turns import tokens_between_turns
from onthefly.tokens.reserved import BOS, EOS, PAD, UNK
from onthefly.tokens.vocabulary import FILLER, Vocabulary

USUAL = {
    UNK: ["<unk>", "[UNK]"],
    PAD: ["<pad>", "[PAD]", "<|pad|>", "<|padding|>", "<blank>"],
    BOS: ["<s>", "<bos>", "[BOS]", "<|begin_of_text|>", "<|startoftext|>", "[CLS]"],
    EOS: ["</s>", "<eos>", "[EOS]", "<|end_of_text|>", "<|endoftext|>", "[SEP]"],
}
CONFIG_KEYS = {UNK: "unk_token", PAD: "pad_token", BOS: "bos_token", EOS: "eos_token"}


class TokenizerFile:
    """It is shared within a process, so nothing may change it."""

    def __init__(self, name: str, content: bytes, config: bytes | None, template: bytes | None) -> None:
        self.name, self._content = name, content
        self.named, self.templates = _read_config(config or b"{}", f"{CONFIG_NAME} of {name}")
        if template is not None:
            self.templates["default"] = decode(template, f"{TEMPLATE_NAME} of {name}")
        try:
            with without_collection():
                self.spec: dict[str, Any] = json.loads(decode(content, name))
                self.byte_level = read_byte_level(self.spec)  # or the reason why it is not
                self.spec["model"].pop("merges", None)  # which are large
            self.added = {token["content"]: token for token in self.spec.get("added_tokens") or ()}
            self._tokens = self._all_tokens()
            self.vocabulary = self._vocabulary(self.named)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise unusable(name, error) from error
        self.specials = [token for token, entry in self.added.items() if entry.get("special")]

    @staticmethod
    def of(assets: Assets, name: str) -> "TokenizerFile":
        return _opened(name, *read_files(assets, name))

    @cached_property
    def by_usual_names(self) -> Vocabulary:
        """The vocabulary that `tokenizer.json` alone gives."""
        return self._vocabulary({})

    @cached_property
    def delimiters(self) -> set[str]:
        """The added tokens that start, end and pad."""
        vocabularies = self.vocabulary, self.by_usual_names
        names = {each.tokens[number] for each in vocabularies for number in (each.pad, each.bos, each.eos)}
        return (names - {self.spec["model"].get("unk_token")}) & self.added.keys()

    @property
    def variables(self) -> dict[str, str]:
        """What a chat template may use."""
        tokens = self.vocabulary.tokens
        return {"bos_token": tokens[self.vocabulary.bos], "eos_token": tokens[self.vocabulary.eos]} | self.named

    @cached_property
    def turn_tokens(self) -> set[str]:
        """The added tokens with which its own chat templates open and close turns."""
        written = "".join(self.templates.values())
        plain = [token for token in self.added.keys() - self.specials if token.strip() and token in written]
        found = {token for token in self.specials if token in written}
        if plain and "default" in self.templates:  # which may as well be those that messages use, such as <think>
            found |= tokens_between_turns(compiled(self.templates["default"], self.variables), plain)
        return found

    @cached_property
    def marks_only_the_start(self) -> bool:
        """Whether the text after a special token is split otherwise than one that stands alone."""
        return any(part.get("prepend_scheme") == "first" for part in _pre_tokenizers(self.spec))

    def for_library(self, as_text: Collection[str], after_token: bool = False) -> dict[str, Any]:
        """The whole file, with just these added tokens special, so that an encoder takes them for text."""
        spec: dict[str, Any] = json.loads(decode(self._content, self.name))
        for token in spec.get("added_tokens") or ():
            token["special"] = token["content"] in as_text
        for part in _pre_tokenizers(spec):
            if after_token and part.get("prepend_scheme") == "first":
                part["prepend_scheme"] = "never"
        return spec

    def _all_tokens(self) -> list[str]:
        """By id. As in the library, added tokens that the model lacks are numbered on from its own."""
        vocab = self.spec["model"]["vocab"]
        ids = dict(vocab) if isinstance(vocab, dict) else {piece: number for number, (piece, _) in enumerate(vocab)}
        new = [token for token in self.added if token not in ids]
        ids.update(zip(new, range(len(vocab), len(vocab) + len(new)), strict=True))
        names = dict(zip(ids.values(), ids, strict=True))
        return [token or f"{FILLER}{number}" for number, token in enumerate(map(names.get, range(max(names) + 1)))]

    def _vocabulary(self, named: Mapping[str, str]) -> Vocabulary:
        """A missing pad or unknown token is the end token, and a missing start is the pad, as T5 and GPT-2 have it."""
        tokens, model, padding = self._tokens.copy(), self.spec["model"], self.spec.get("padding")
        unknown = model.get("unk_token") if model.get("unk_id") is None else tokens[model["unk_id"]]
        hints = {role: [named.get(key)] for role, key in CONFIG_KEYS.items()}
        hints[UNK] = [unknown, *USUAL[UNK], *hints[UNK]]
        hints[PAD].append(padding and padding["pad_token"])
        framing = dict(zip((BOS, EOS), frame(self.spec.get("post_processor")), strict=True))
        found: dict[str, int] = {}
        for role, stand_in in ((EOS, None), (PAD, EOS), (BOS, PAD), (UNK, EOS)):
            candidates = filter(None, chain(hints[role], USUAL[role], framing.get(role, ())))
            if (token := next(filter(self._tokens.__contains__, candidates), None)) is not None:
                found[role] = tokens.index(token)
            elif stand_in and found[stand_in] < len(self._tokens):
                found[role] = found[stand_in]
            else:
                found[role] = len(tokens)
                tokens.append(role)
        specials = [name for name, token in self.added.items() if token.get("special")]
        reserved = list(dict.fromkeys([*(tokens[number] for number in found.values()), *specials]))
        return Vocabulary(tokens, [0] * len(tokens), reserved, found[UNK], found[PAD], found[BOS], found[EOS])


_opened = lru_cache(maxsize=8)(TokenizerFile)


def unusable(name: str, error: Exception) -> DataError:
    return DataError(f"{name} is not a usable {FILE_NAME} ({error}). Save the tokenizer anew.")


def _read_config(content: bytes, label: str) -> tuple[dict[str, str], dict[str, str]]:
    """The tokens that it names, by keys such as `eos_token`, and its chat templates by name."""
    try:
        config = json.loads(decode(content, label))
        named = {key: value.get("content") if isinstance(value, dict) else value for key, value in config.items()}
        given = config.get("chat_template") or []
        templates = {"default": given} if isinstance(given, str) else {each["name"]: each["template"] for each in given}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(f"{label} cannot be used ({error}). Save the tokenizer anew.") from error
    return {key: value for key, value in named.items() if key.endswith("_token") and isinstance(value, str)}, templates


def _pre_tokenizers(spec: dict[str, Any]) -> Iterator[dict[str, Any]]:
    first = spec.get("pre_tokenizer") or {}
    yield first
    yield from first.get("pretokenizers", ())


def frame(processor: dict[str, Any] | None) -> tuple[list[str], list[str]]:
    """The tokens that a post-processor puts before and after a text."""
    before: list[str] = []
    after: list[str] = []
    for part in (processor or {}).get("processors", [processor or {}]):
        if "cls" in part:
            before, after = [part["cls"][0], *before], [*after, part["sep"][0]]
        if items := part.get("single"):
            at = next(number for number, item in enumerate(items) if "Sequence" in item)
            head, tail = (
                [token for item in some for token in part["special_tokens"][item["SpecialToken"]["id"]]["tokens"]]
                for some in (items[:at], items[at + 1 :])
            )
            before, after = head + before, after + tail
    return before, after
