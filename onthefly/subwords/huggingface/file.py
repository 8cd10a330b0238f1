"""A Hugging Face `tokenizer.json`: finding it, running it, and choosing its special tokens."""

import json
import re
from itertools import chain
from typing import Any

from onthefly.chain.assets import Assets
from onthefly.errors import DataError, import_extra
from onthefly.files import decode, expand, read_bytes
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.reserved import BOS, EOS, PAD, UNK
from onthefly.tokens.vocabulary import FILLER, Vocabulary

FILE_NAME = "tokenizer.json"
PURPOSE = "the transform huggingface"
USUAL = {
    UNK: ["<unk>", "[UNK]"],
    PAD: ["<pad>", "[PAD]", "<|pad|>", "<|padding|>", "<blank>"],
    BOS: ["<s>", "<bos>", "[BOS]", "<|begin_of_text|>", "<|startoftext|>", "[CLS]"],
    EOS: ["</s>", "<eos>", "[EOS]", "<|end_of_text|>", "<|endoftext|>", "[SEP]"],
}
UNSPELLABLE = "\n#delimiter"  # no line has a line feed in it


class TokenizerFile:
    """Hides the differences between the library's versions 0.x and 1.x."""

    def __init__(self, assets: Assets, name: str) -> None:
        self._module = import_extra("tokenizers", "huggingface", PURPOSE)
        text = decode(assets.read(name, _fetch), name)
        try:
            self.spec: dict[str, Any] = json.loads(text)
            self.spec["model"]["dropout"] = self.spec["truncation"] = None
            padding, self.spec["padding"] = self.spec.get("padding"), None
            self.added = {token["content"]: token for token in self.spec.get("added_tokens") or ()}
            self._library = self._compile(self.spec)
            self.vocabulary = self._vocabulary(padding["pad_token"] if padding else "")
        except Exception as error:  # the library raises plain Exception
            raise DataError(f"{name} is not a usable {FILE_NAME} ({error}). Save the tokenizer anew.") from error

    def keep_delimiters_out(self) -> None:
        """From now on, text such as `</s>` is split like any other, because the tokens that delimit are renamed."""
        vocabulary, model = self.vocabulary, self.spec["model"]
        names = {vocabulary.tokens[number] for number in (vocabulary.pad, vocabulary.bos, vocabulary.eos)}
        names -= {vocabulary.tokens[vocabulary.unk]} & {model.get("unk_token")}
        new = {name: name + UNSPELLABLE for name in names & self.added.keys()}
        if isinstance(model["vocab"], dict):
            renamed: Any = {new.get(token, token): number for token, number in model["vocab"].items()}
        else:
            renamed = [[new.get(token, token), score] for token, score in model["vocab"]]
        added = [token | {"content": new.get(name, name)} for name, token in self.added.items()]
        changes = {"model": model | {"vocab": renamed}, "added_tokens": added, "post_processor": None}
        self._library = self._compile(self.spec | changes)

    def encode(self, texts: list[str]) -> Ragged:
        """The ids of each text, without added special tokens."""
        encode = getattr(self._library, "encode_batch_fast", self._library.encode_batch)
        return Ragged.from_lists([encoding.ids for encoding in encode(texts, add_special_tokens=False)])

    def decode(self, ids: list[int]) -> str:
        return str(self._library.decode(ids, skip_special_tokens=False)).replace(UNSPELLABLE, "")

    def _compile(self, spec: dict[str, Any]) -> Any:
        library = self._module.Tokenizer.from_str(json.dumps(spec))
        return library.compile() if hasattr(library, "compile") else library

    def _vocabulary(self, padding: str) -> Vocabulary:
        """A missing pad or unknown token is the end token, and a missing start is the pad, as T5 and GPT-2 have it."""
        ids = self._library.get_vocab()
        names = {number: token for token, number in ids.items()}
        tokens = [names.get(number, f"{FILLER}{number}") for number in range(max(names) + 1)]
        model = self.spec["model"]
        unknown = model.get("unk_token") if model.get("unk_id") is None else tokens[model["unk_id"]]
        before, after = self._frame()
        hints = {UNK: [unknown], PAD: [padding], BOS: [], EOS: []}
        framing = {BOS: [tokens[number] for number in before], EOS: [tokens[number] for number in after]}
        found: dict[str, int] = {}
        for role, stand_in in ((EOS, None), (PAD, EOS), (BOS, PAD), (UNK, EOS)):
            candidates = chain(hints[role], USUAL[role], framing.get(role, ()))
            if (token := next(filter(ids.__contains__, candidates), None)) is not None:
                found[role] = ids[token]
            elif stand_in and found[stand_in] in names:
                found[role] = found[stand_in]
            else:
                found[role] = len(tokens)
                tokens.append(role)
        specials = [name for name, token in self.added.items() if token.get("special") and name in ids]
        reserved = list(dict.fromkeys([*(tokens[number] for number in found.values()), *specials]))
        return Vocabulary(tokens, [0] * len(tokens), reserved, found[UNK], found[PAD], found[BOS], found[EOS])

    def _frame(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer puts before and after a text."""
        framed, frame = self._library.encode("a").ids, self._library.encode("").ids
        before = next(
            (at for at, (one, other) in enumerate(zip(framed, frame, strict=False)) if one != other), len(frame)
        )
        return frame[:before], frame[before:]


def _fetch(name: str) -> bytes:
    """A file, a folder with one in it, or else the name of a model on the hub."""
    path = expand(name)
    if path.is_dir():
        return read_bytes(path / FILE_NAME, "Save the tokenizer there with save_pretrained.")
    if path.exists() or name.endswith(".json") or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name):
        return read_bytes(name)
    hub = import_extra("huggingface_hub", "huggingface", PURPOSE)
    try:
        return read_bytes(hub.hf_hub_download(name, FILE_NAME))
    except Exception as error:  # which kinds depends on the hub's HTTP library
        raise DataError(
            f"{name} is no file, and its {FILE_NAME} cannot be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name, or download the file and give its path."
        ) from error
