"""What a loader hands out."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

Tensor = Any  # a torch tensor, or a NumPy array with `output: numpy`


@dataclass(eq=False)
class Batch:
    """Rows of ids, padded on the right. Everything is int64, but for `extra`."""

    index: int  # the position in the stream of all ranks, from 0
    tgt: Tensor  # [rows, width]: <s> ... </s>
    tgt_lengths: Tensor  # [rows]
    corpus: Tensor  # [rows]: an index into `loader.corpus_names`
    line: Tensor  # [rows], from 1
    epoch: Tensor  # [rows], from 0
    src: Tensor = None  # [rows, width]; None with `model_task: lm`
    src_lengths: Tensor = None
    filler: bool = False  # a copy that completes the last round of a finite stream, and must carry no loss
    extra: dict[str, Tensor] = field(default_factory=dict)  # float64 [rows] for each of the corpora's `fields`
    align: Tensor = None  # [links, 3] with `path_align`: row, position in tgt, position in src
    # With `dynamic_dict`, shaped like src and tgt: 0 is not in the source, 1 is padding, 2 the first source token.
    src_copy: Tensor = None
    tgt_copy: Tensor = None
    # With `pack`, shaped like src and tgt: each token's example in its row, from 1 (0 is padding), and position in it.
    src_segments: Tensor = None
    tgt_segments: Tensor = None
    src_positions: Tensor = None
    tgt_positions: Tensor = None
    members: Tensor = None  # [examples, 4] with `pack`: row, corpus, line, epoch

    def to(self, device: Any, non_blocking: bool = False) -> "Batch":
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        return self._map(lambda tensor: tensor.pin_memory())

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        tensors = {name: change(value) for name, value in vars(self).items() if hasattr(value, "shape")}
        return replace(self, **tensors, extra={name: change(value) for name, value in self.extra.items()})
