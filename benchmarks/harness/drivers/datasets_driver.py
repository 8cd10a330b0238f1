"""Drives `datasets` in streaming mode, with Transformers' tokenizer and packing by `map`."""

from itertools import chain
from typing import Any

import numpy as np
from datasets import load_dataset
from transformers import AutoTokenizer

from harness.drivers.epoch import ROW, ROWS, counted
from harness.drivers.timing import serve

# SmolLM2's template, with the blocks without which Transformers makes no loss mask.
TEMPLATE = (
    "{% if messages[0].role != 'system' %}{{ '<|im_start|>system\nYou are a helpful AI assistant named SmolLM, "
    "trained by Hugging Face<|im_end|>\n' }}{% endif %}{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\n' }}"
    "{% if m['role'] == 'assistant' %}{% generation %}{{ m['content'] + '<|im_end|>' }}{% endgeneration %}"
    "{% else %}{{ m['content'] + '<|im_end|>' }}{% endif %}{{ '\n' }}{% endfor %}"
)


def _packed(columns: dict[str, list[list[int]]]) -> dict[str, list[list[int]]]:
    """What does not fill a row is dropped, as is usual."""
    joined = {name: list(chain.from_iterable(rows)) for name, rows in columns.items()}
    return {name: [flat[at : at + ROW] for at in range(0, len(flat) - ROW + 1, ROW)] for name, flat in joined.items()}


def epoch(path: str, model: str, specials: list[int], chat: bool, dropout: float) -> dict[str, Any]:
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.backend_tokenizer.model.dropout = dropout or None

    def of_texts(records: dict[str, Any]) -> dict[str, Any]:
        rows = tokenizer(records["text"], return_attention_mask=False)["input_ids"]
        return {"ids": [[*row, tokenizer.eos_token_id] for row in rows]}

    def of_chats(records: dict[str, Any]) -> dict[str, Any]:
        rows = tokenizer.apply_chat_template(
            records["messages"], chat_template=TEMPLATE, return_dict=True, return_assistant_tokens_mask=True
        )
        return {"ids": rows["input_ids"], "mask": rows["assistant_masks"]}

    stream = load_dataset("json", data_files=path, split="train", streaming=True)
    stream = stream.map(of_chats if chat else of_texts, batched=True, remove_columns=["messages" if chat else "text"])
    batches = stream.map(_packed, batched=True).iter(ROWS)
    return counted(((np.array(each["ids"]), np.array(each["mask"]) if chat else None) for each in batches), specials)


if __name__ == "__main__":
    serve(epoch)
