"""From text to the ids of a `tokenizer.json`. This is the only file that runs the `tokenizers` library."""

import json
import logging
import secrets
from collections.abc import Collection, Iterator
from functools import cache
from itertools import chain, pairwise
from typing import Any, Protocol

import numpy as np

from onthefly.errors import import_extra
from onthefly.kernels.kernel import Array
from onthefly.subwords.bytelevel.encoder import open_byte_level
from onthefly.subwords.huggingface.fetching import PURPOSE
from onthefly.subwords.huggingface.file import TokenizerFile, unusable
from onthefly.tokens.ragged import Ragged, character_edges
from onthefly.tokens.random import Random

log = logging.getLogger(__name__)
BYTES_AT_ONCE = 1 << 18  # the library needs some hundred bytes of memory for each


class Encoder(Protocol):
    """Adds no tokens to a text, and takes the `special` tokens in it for text."""

    def encode(self, text: Ragged, dropout: float = 0, random: Random | None = None) -> Ragged:
        """The ids of rows of UTF-8. `random` has a key for each row."""

    def encode_with_ends(self, text: Ragged, dropout: float = 0, random: Random | None = None) -> tuple[Ragged, Array]:
        """The ids, and for each the byte offset in its row at which it ends."""


def open_encoder(file: TokenizerFile, as_text: Collection[str]) -> Encoder:
    """Our own kernels where they give the library's ids, and otherwise the library."""
    own = file.byte_level if isinstance(file.byte_level, str) else open_byte_level(file.byte_level, as_text)
    if not isinstance(own, str):
        return own
    _say_once(file.name, own)
    return LibraryEncoder(file.for_library(as_text), file.name)


@cache
def _say_once(name: str, reason: str) -> None:
    """Each split has an encoder of its own. Producers say nothing, as they have no log."""
    log.info("%s goes through the tokenizers library, not onthefly's byte-level BPE, because %s.", name, reason)


class LibraryEncoder:
    """Hides the differences between the library's versions 0.x and 1.x. It has no dropout, which takes no seed."""

    def __init__(self, spec: dict[str, Any], name: str) -> None:
        module = import_extra("tokenizers", "huggingface", PURPOSE)
        self._secret = f"\n{secrets.token_hex(8)}"
        try:
            library = module.Tokenizer.from_str(json.dumps(self._hiding_specials(spec)))
            self._library = library.compile() if hasattr(library, "compile") else library
        except Exception as error:  # the library raises plain Exception
            raise unusable(name, error) from error

    def encode(self, text: Ragged, dropout: float = 0, random: Random | None = None) -> Ragged:
        encode = getattr(self._library, "encode_batch_fast", self._library.encode_batch)
        return Ragged.concatenate(
            [
                Ragged.from_lists([encoding.ids for encoding in encode(part.strings(), add_special_tokens=False)])
                for part in _parts(text)
            ]
        )

    def encode_with_ends(self, text: Ragged, dropout: float = 0, random: Random | None = None) -> tuple[Ragged, Array]:
        ids, ends = [], []
        for part in _parts(text):
            encodings = self._library.encode_batch(part.strings(), add_special_tokens=False)
            ids.append(Ragged.from_lists([encoding.ids for encoding in encodings]))
            spans = np.fromiter(chain.from_iterable(chain.from_iterable(each.offsets for each in encodings)), np.int64)
            edges, starts = character_edges(part.values), np.repeat(part.offsets[:-1], ids[-1].lengths)
            ends.append(edges[np.searchsorted(edges, starts) + spans[1::2]] - starts)
        return Ragged.concatenate(ids), np.concatenate(ends)

    def decode(self, ids: list[int]) -> str:
        return str(self._library.decode(ids, skip_special_tokens=False)).replace(self._secret, "")

    def _hiding_specials(self, spec: dict[str, Any]) -> dict[str, Any]:
        """Special tokens get names that no text has, in the model too, which could otherwise spell them."""
        model, added = spec["model"] | {"dropout": None}, spec.get("added_tokens") or ()
        new = {token["content"]: token["content"] + self._secret for token in added if token.get("special")}
        if isinstance(model["vocab"], dict):
            model["vocab"] = {new.get(token, token): number for token, number in model["vocab"].items()}
        else:
            model["vocab"] = [[new.get(token, token), score] for token, score in model["vocab"]]
        if model.get("unk_token") in new:
            model["unk_token"] = new[model["unk_token"]]
        added = [token | {"content": new.get(token["content"], token["content"])} for token in added]
        return (
            spec | {"model": model, "added_tokens": added} | dict.fromkeys(("post_processor", "truncation", "padding"))
        )


def _parts(text: Ragged) -> Iterator[Ragged]:
    cuts = np.flatnonzero(np.diff(text.offsets[:-1] // BYTES_AT_ONCE)) + 1
    return (text.select(np.arange(start, stop)) for start, stop in pairwise([0, *cuts.tolist(), len(text)]))
