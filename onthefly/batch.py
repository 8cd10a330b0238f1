"""What a loader hands out."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onthefly.errors import OnTheFlyError

Tensor = Any  # a torch tensor, or a NumPy array with `output: numpy`


@dataclass(eq=False)
class Batch:
    """Rows of ids, padded on the right. docs/reference/batch.md describes each field; one that is off is None."""

    index: int  # the position in the stream of all ranks, from 0
    tgt: Tensor
    tgt_lengths: Tensor
    corpus: Tensor
    line: Tensor
    epoch: Tensor
    src: Tensor = None
    src_lengths: Tensor = None
    filler: bool = False  # a copy that completes the last round of a finite stream, and must carry no loss
    extra: dict[str, Tensor] = field(default_factory=dict)
    align: Tensor = None
    src_copy: Tensor = None
    tgt_copy: Tensor = None
    src_segments: Tensor = None
    tgt_segments: Tensor = None
    src_positions: Tensor = None
    tgt_positions: Tensor = None
    members: Tensor = None
    member_extra: dict[str, Tensor] = field(default_factory=dict)
    loss_mask: Tensor = None  # like `tgt`: 1 where that token is to be learned

    def to(self, device: Any, non_blocking: bool = False) -> "Batch":
        return self._map("to", lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        return self._map("pin_memory", lambda tensor: tensor.pin_memory())

    def _map(self, method: str, change: Callable[[Tensor], Tensor]) -> "Batch":
        if isinstance(self.tgt, np.ndarray):
            raise OnTheFlyError(
                f"Batch.{method}() works on torch tensors, but this batch holds NumPy arrays. Remove output: numpy."
            )
        changed = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict):
                setattr(changed, name, {key: change(entry) for key, entry in value.items()})
            elif hasattr(value, "shape"):
                setattr(changed, name, change(value))
        return changed


def make_batch(index: int, filler: bool, fields: dict[str, Any]) -> Batch:
    """A batch with these fields as its attributes, also those that the class does not declare."""
    batch = Batch(index, None, None, None, None, None, filler=filler)
    vars(batch).update(fields)
    return batch
