"""A loss mask from outside the package, for the tests of what honours one."""

import numpy as np

from onthefly.buckets.rows.fields import FIELDS, BatchField


def mask_by_id(monkeypatch, learned):
    """Batches get a `loss_mask` that is `learned(ids)`."""

    def compute(part):
        tgt = part.ids["tgt"]
        return tgt.with_values(learned(tgt.values).astype(np.int8))

    monkeypatch.setitem(FIELDS, "loss_mask", BatchField("loss_mask", "token", "join", compute, ""))
