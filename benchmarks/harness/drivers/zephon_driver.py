"""Drives Zephon, in the calling thread, since there is one core."""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer
from zephon import Pipeline
from zephon.io import Dataset
from zephon.work import StaticMixtureWorkSource

from harness.drivers.epoch import ROW, ROWS, counted
from harness.drivers.timing import serve


def epoch(path: str, model: str, specials: list[int], chat: bool, dropout: float) -> dict[str, Any]:
    assert not chat and not dropout
    tokenizer, documents = AutoTokenizer.from_pretrained(model), Dataset.from_path("text", str(Path(path).parent))
    size = len(Path(path).read_bytes().splitlines())  # it drops a last chunk that is not full
    pipeline = (
        Pipeline(StaticMixtureWorkSource([documents], {"text": 1.0}, chunk_size=size))
        .tokenize(tokenizer, field="text", add_attention_mask=False)
        .pack_flat(ROW, algorithm="wrap")
        .batch(ROWS, drop_last=False)
        .options(runner="inline", auto_validation="off")
    )
    return counted(((batch.to_training()["input_ids"], None) for batch in pipeline), specials)


if __name__ == "__main__":
    serve(epoch)
