"""Loaders of documents and chats, and their rows by line."""

import json
from pathlib import Path

import numpy as np
from streams import config

from onthefly import Loader

TINY = str(Path(__file__).parent / "compatibility" / "release1" / "tokenizer.json")  # byte-level BPE
CODE = "def f(x):\n    if x:\n\t\treturn 1\n    return  2\n"
TEXTS = [CODE, " leading", "trailing \n\n", "a\r\nb\rc", "naïve  ☃\u00a0猫\n\n\n😀", "one word", "x"]


def language_model(corpus, **keys):
    keys = {"model_task": "lm", "epochs": 1, "transforms": ["huggingface"], "src_subword_model": TINY} | keys
    keys = {key: value for key, value in keys.items() if value is not None}
    return config({"a": {"src": corpus} if isinstance(corpus, list) else corpus}, **keys)


def rows_of(settings, field="tgt", **arguments):
    """The examples of an epoch without padding, in the order of their lines."""
    found = []
    for batch in Loader(settings, **arguments):
        side = "src" if field == "src" else "tgt"
        values = getattr(batch, field)
        if batch.members is None:
            lengths = getattr(batch, f"{side}_lengths")
            found += [(line, values[row, : lengths[row]].tolist()) for row, line in enumerate(batch.line)]
        else:
            rows = batch.members[:, 0]
            segments = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
            for (row, _, line, _), segment in zip(batch.members, segments, strict=True):
                found.append((line, values[row][batch.tgt_segments[row] == segment].tolist()))
    return [row for _, row in sorted(found, key=lambda entry: entry[0])]


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)
