"""Small corpora and configs for the tests of the stream, and ways to compare batches."""

import hashlib
from importlib.resources import files
from itertools import islice
from pathlib import Path

import numpy as np

import onthefly

TOY = Path(str(files("onthefly") / "starter"))


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(path)


def numbered(name, size, **keys):
    """A corpus in memory whose lines name themselves, and differ in length."""
    src = [f"{name} {line} " + "x " * (line % 5) for line in range(1, size + 1)]
    return {"src": src, "tgt": [f"y {line}" for line in range(1, size + 1)], **keys}


def config(data, **keys):
    return onthefly.load_config({"data": data, "num_workers": 0, "output": "numpy", "share_vocab": True} | keys)


def take(loader, count=None):
    return list(islice(loader, count))


def signature(batch):
    """A digest of everything in a batch."""
    arrays = {name: value for name, value in vars(batch).items() if hasattr(value, "shape")} | batch.extra
    content = [(name, np.asarray(value).tolist()) for name, value in sorted(arrays.items())]
    return hashlib.sha256(repr((batch.index, batch.filler, content)).encode()).hexdigest()[:16]


def signatures(loader, count=None):
    return [signature(batch) for batch in islice(loader, count)]


def rows(loader, batches):
    """(corpus, line, epoch) of every row that is not a filler."""
    return [
        (loader.corpus_names[corpus], line, epoch)
        for batch in batches
        if not batch.filler
        for corpus, line, epoch in zip(batch.corpus.tolist(), batch.line.tolist(), batch.epoch.tolist(), strict=True)
    ]


def texts(loader, batches, side="src"):
    """The tokens of every row on one side, by (corpus, line, epoch)."""
    tokens = getattr(loader.vocabs, side).tokens
    found = [
        [tokens[number] for number in row[:length]]
        for batch in batches
        for row, length in zip(getattr(batch, side).tolist(), getattr(batch, f"{side}_lengths").tolist(), strict=True)
    ]
    return dict(zip(rows(loader, batches), found, strict=True))


def without_wait(state):
    return {key: value for key, value in state.items() if key != "waited_seconds"}


def noisy_settings(folder):
    """Two toy corpora with every kind of randomness on. It needs `build_vocab`, which also learns the merges."""
    unigram = {f"{side}_subword_model": str(folder / "unigram.model") for side in ("src", "tgt")}
    noise = ["switchout", "tokendrop", "tokenmask"]
    return {
        "data": {
            "parallel": {"path_src": str(TOY / "train.en"), "path_tgt": str(TOY / "train.toy"), "max_lines": 700},
            "mono": {
                "path_src": str(TOY / "mono.toy"),
                "weight": 0.37,
                "transforms": ["reorder", {"sentencepiece": unigram | {"src_subword_nbest": -1}}, *noise],
            },
        },
        "transforms": ["reorder", "bpe", {"prefix": {"src_prefix": "<2toy>"}}, *noise, "filtertoolong"],
        "src_subword_model": str(folder / "merges.bpe"),
        "src_subword_alpha": 0.2,
        "tgt_subword_alpha": 0.1,
        "src_vocab": str(folder / "vocab.txt"),
        "share_vocab": True,
        "batch_type": "tokens",
        "batch_size": 512,
        "bucket_size": 300,
        "num_workers": 0,
        "output": "numpy",
    }
