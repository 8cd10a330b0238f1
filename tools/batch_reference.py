"""Print the reference page of batch fields, from their table."""

import inspect

import numpy as np

from onthefly.batch import Batch
from onthefly.buckets.rows.fields import FIELDS, BatchField

PACKING = {
    "join": "The examples end to end",
    "segments": "Made by it",
    "positions": "Made by it",
    "first": "That of the row's first example",
    "sum": "The sum over the row; a cut example adds to that of its beginning",
    "length": "The sum over the row",
    "list": "Every example is listed, in each row that has a part of it",
    "refuse": "Refused",
}


def shape(field: BatchField) -> str:
    width = f"width of `{field.side}`"
    return {"token": f"rows, {width}", "row": "rows", "example": "segments", "table": f"any, {field.width}"}[
        field.layout
    ]


print("""# Batch fields

Generated from the source by `make docs`.

Beside these arrays, `index` is the batch's position in the stream of all ranks, from 0, and `filler` marks a copy that
evens out the ranks at the end of a finite stream and must carry no loss. A field that is off is `None` or `{}`.

| `batch.` | Shape | Type | Meaning | With `pack` |
|---|---|---|---|---|""")
for field in FIELDS.values():
    print(f"| `{field.name}` | {shape(field)} | {np.dtype(field.dtype)} | {field.about} | {PACKING[field.packing]} |")
for method, arguments in ((Batch.model_inputs, "model=None"), (Batch.token_corpus, 'side="tgt"')):
    print(f"\n## `batch.{method.__name__}({arguments})`\n\n{inspect.getdoc(method)}")
