"""Drives onthefly on documents and chats."""

import tempfile
import threading
import time
from statistics import median
from typing import Any

import torch  # noqa: F401  (a training script has imported it before any clock here starts)

import onthefly
from harness.drivers.epoch import ROW, ROWS, counted
from harness.drivers.timing import Settings, serve
from harness.processes import private_megabytes, producers


def _settings(corpus: Settings, model: str, **keys: Any) -> Settings:
    transforms = ["chat"] * ("messages_field" in corpus) + ["huggingface"]
    rows = {"pack": ROW, "pack_mode": "concat", "batch_type": "tokens", "batch_size": ROW * ROWS}
    return (
        {"data": {"text": corpus}, "model_task": "lm", "transforms": transforms, "src_subword_model": model}
        | rows
        | keys
    )


def epoch(path: str, model: str, specials: list[int], chat: bool, dropout: float, repeats: int, **keys: Any) -> Any:
    """The median of the first epochs of new loaders, which have seen no word. One before them loads the kernels."""
    corpus = {"path_jsonl": path} | ({"messages_field": "messages"} if chat else {"src_field": "text"})
    settings = _settings(corpus, model, epochs=1, num_workers=0, src_subword_alpha=dropout, **keys)

    def first_epoch() -> dict[str, Any]:
        with onthefly.Loader(settings) as loader:
            work = counted(((batch.tgt, batch.loss_mask) for batch in loader), specials)
            return work | {"padding": loader.stats()["padding"]}

    first_epoch()
    work = sorted((first_epoch() for _ in range(repeats)), key=lambda work: work["seconds"])[repeats // 2]
    return work | {"indexing": median(_indexing(settings) for _ in range(repeats))}


def _indexing(settings: Settings) -> float:
    """CPU seconds by which making a loader takes longer when its cache is empty."""
    seconds = []
    with tempfile.TemporaryDirectory() as empty:
        for _ in range(2):
            began = time.process_time()
            onthefly.Loader(settings | {"cache_dir": empty}).close()
            seconds.append(time.process_time() - began)
    return seconds[0] - seconds[1]


def load_tokenizer(model: str) -> float:
    """CPU seconds from its files to the ids of a first text. That includes importing Numba and loading the kernels."""
    from onthefly.chain.assets import Assets
    from onthefly.subwords.huggingface.encoder import open_encoder
    from onthefly.subwords.huggingface.file import TokenizerFile
    from onthefly.tokens.ragged import Ragged

    began = time.process_time()
    file = TokenizerFile.of(Assets(), model)
    open_encoder(file, file.delimiters).encode(Ragged.from_strings(["Hello, world"]))
    return time.process_time() - began


def peak_memory(path: str, model: str, bucket: int, **keys: Any) -> float:
    """A producer's private megabytes, looked at every two milliseconds until that bucket is made."""
    peak, done = 0.0, threading.Event()

    def watch() -> None:
        nonlocal peak
        [producer] = producers()
        while not done.wait(0.002):
            peak = max(peak, private_megabytes(producer))

    with onthefly.Loader(_settings({"path_jsonl": path, "src_field": "text"}, model, num_workers=1, **keys)) as loader:
        (watcher := threading.Thread(target=watch, daemon=True)).start()
        next(loader)
        while loader.state_dict()["bucket"] < bucket:
            next(loader)
        done.set()
        watcher.join()
    return peak


if __name__ == "__main__":
    serve(epoch, load_tokenizer, peak_memory)
