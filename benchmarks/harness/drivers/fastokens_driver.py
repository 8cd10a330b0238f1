"""Drives fastokens by its fastest call. It gets parsed texts, and makes no rows."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from fastokens import Tokenizer

from harness.drivers.epoch import counted
from harness.drivers.timing import serve

TEXTS_AT_ONCE, REPEATS = 100, 5


def epoch(path: str, model: str, specials: list[int], chat: bool, dropout: float) -> dict[str, Any]:
    """The median of new tokenizers, which have seen no word."""
    assert not chat and not dropout
    texts = [json.loads(line)["text"] for line in Path(path).read_bytes().splitlines()]
    groups = [texts[at : at + TEXTS_AT_ONCE] for at in range(0, len(texts), TEXTS_AT_ONCE)]

    def first_epoch() -> dict[str, Any]:
        encode = Tokenizer.from_file(f"{model}/tokenizer.json").encode_batch_flat
        return counted(((np.frombuffer(encode(group)[0], np.uint32), None) for group in groups), specials)

    return sorted((first_epoch() for _ in range(REPEATS)), key=lambda work: work["seconds"])[REPEATS // 2]


if __name__ == "__main__":
    serve(epoch)
